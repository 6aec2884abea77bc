"""`focus` is the published algorithm: runs from the row, with hyperparameters selected once on training rows."""

from dataclasses import replace

import numpy as np
import pytest
from cfbench_focus import Focus, published_schedule

import cfbench
from tests.plugins.focus.examples import FAMILIES, HYPERPARAMETERS, MIXED, fit_example, make_problem, run_focus


def explain_example(family, *example_args, row_slice=slice(None), **options):
    model, train, rows = fit_example(family, *example_args)
    return cfbench.explain(model, rows[row_slice], train=train, explainer="focus", **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_row_is_found(family):
    assert explain_example(family, MIXED).found.all()


def test_all_runs_start_at_the_row_and_only_missed_rows_are_retried(executed_runs):
    problem = make_problem("random_forest")
    result = run_focus(problem, iterations=3)
    runs = list(executed_runs)
    assert len(runs) > 10
    assert {spec.start for spec, _ in runs} == {"row"}
    assert all((spec.hyperparameters == spec.hyperparameters[0]).all() for spec, _ in runs)

    first_values = dict(zip(HYPERPARAMETERS, runs[0][0].hyperparameters[0], strict=True))
    first = run_focus(problem, **first_values, iterations=3)
    is_found = first.status == "found"
    assert 0 < is_found.sum() < (result.status == "found").sum()
    assert not any(row_mask[is_found].any() for _, row_mask in runs[1:])
    np.testing.assert_array_equal(result.points[is_found], first.points[is_found])


@pytest.mark.parametrize(("iterations", "default_is_best"), [(15, True), (200, False)])
def test_fit_selects_the_fewest_missed_rows_then_the_smallest_distance(executed_runs, iterations, default_is_best):
    problem = make_problem("xgboost").select(slice(published_schedule.SAMPLE_SIZE))

    def measure_loss(config):
        published_schedule.run_published(problem, Focus.Params(iterations=iterations), "numba", config)
        return measure_first_run()

    def measure_first_run():
        values = dict(zip(HYPERPARAMETERS, executed_runs[0][0].hyperparameters[0], strict=True))
        distances = run_focus(problem, **values, iterations=iterations).distance
        executed_runs.clear()
        return np.isnan(distances).sum(), np.nansum(distances)

    losses = [measure_loss(config) for config in published_schedule.CONFIG_GRID]
    explainer = Focus(Focus.Params(iterations=iterations))
    explainer.fit(problem)
    executed_runs.clear()
    explainer.explain(problem)
    assert measure_first_run() == min(losses)
    assert (min(losses) == losses[0]) == default_is_best


def test_the_selection_is_reused_and_does_not_depend_on_the_explained_rows(monkeypatch):
    options = {"params": {"iterations": 77}}
    expected = explain_example("lightgbm", **options).counterfactuals[5:8]
    monkeypatch.setattr(published_schedule, "select_config", lambda *_: pytest.fail("selected twice"))
    assert explain_example("lightgbm", row_slice=slice(5, 8), **options).counterfactuals.equals(expected)


@pytest.mark.parametrize("options", [{}, {"max_changes": 0}])
def test_fit_accepts_a_sample_without_feasible_rows(options):
    problem = make_problem("xgboost", **options)
    explainer = Focus()
    explainer.fit(problem if options else problem.select(slice(0)))
    assert (explainer.explain(replace(problem, threads=2)).found == (not options)).all()
