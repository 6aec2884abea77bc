"""FOCUS runs the parameters that the user specifies."""

import numpy as np
import pandas as pd
import pydantic
import pytest
from cfbench_focus import Focus, FocusMultistart, descent, feasibility, hard_forest

import cfbench
from perf.focus_authors import is_within_tolerance, make_paper_problem, measure_cell
from tests.plugins.focus.examples import (
    HYPERPARAMETERS,
    INCOMPLETE,
    make_problem,
    run_focus,
    run_multistart,
    run_reference_focus,
)

FEW_ITERATIONS = HYPERPARAMETERS | {"iterations": 10}


both_explainers = pytest.mark.parametrize("explainer_class", [Focus, FocusMultistart])


@pytest.mark.parametrize(
    ("family", "distance", "optimizer", "leaves"),
    [
        ("decision_tree", "euclidean", "adam", "vote"),
        ("random_forest", "mahalanobis", "adam", "score"),
        ("adaboost", "cosine", "adam", "vote"),
        ("xgboost", "manhattan", "gd", "score"),
    ],
)
def test_one_run_matches_the_reference_implementation(family, distance, optimizer, leaves):
    problem = make_problem(family, distance=distance)
    params = HYPERPARAMETERS | {"iterations": 40, "optimizer": optimizer, "leaves": leaves}
    expected = run_reference_focus(problem, **params)
    assert np.isfinite(expected).sum() >= 10
    np.testing.assert_allclose(run_focus(problem, **params).distance, expected, rtol=5e-3)


@pytest.mark.parametrize(
    ("dataset", "model", "distance", "data_file", "model_file"),
    [
        ("compas", "ab", "manhattan", "compas_num", "ada_cf_compas_num_iter100_depth2_lr0.1"),
        ("wine", "dt", "cosine", "wine", "dt_cf_wine_depth2"),
        ("shopping", "dt", "squared_mahalanobis", "shop2", "dt_cf_shop2_depth4"),
    ],
)
def test_the_authors_results_are_matched(shared, dataset, model, distance, data_file, model_file):
    cells = pd.read_csv(shared / "expected" / "authors_code.csv", index_col=["dataset", "model", "distance"])
    directory, cell = shared / "focus-paper", cells.loc[dataset, model, distance]
    train, test = (
        pd.read_csv(directory / "data" / f"cf_{data_file}_data_{part}.tsv", sep="\t", index_col=0)
        for part in ("train", "test")
    )
    saved = {f"paper_{model}": (directory / "models" / f"model_{model_file}").read_bytes()}
    assert is_within_tolerance(
        cell, *measure_cell(make_paper_problem(f"paper_{model}", train, test, distance, attachments=saved), cell)
    )


@both_explainers
def test_four_hyperparameters_run_once_even_if_rows_are_missed(executed_runs, explainer_class):
    assert (run_focus(make_problem("random_forest"), explainer_class, **FEW_ITERATIONS).status == "not_found").any()
    ((spec, _),) = executed_runs
    assert (spec.hyperparameters == list(HYPERPARAMETERS.values())).all()
    assert spec.leaves == "vote"


def test_a_single_tree_ignores_temperature(executed_runs):
    problem = make_problem("decision_tree")
    results = [run_focus(problem, **FEW_ITERATIONS | {"temperature": temperature}).points for temperature in (None, 50)]
    np.testing.assert_array_equal(*results)
    assert len(executed_runs) == 2


@both_explainers
def test_specified_values_hold_in_every_retry(executed_runs, explainer_class):
    run_focus(
        make_problem("random_forest"),
        explainer_class,
        distance_weight=0.7,
        leaves="vote",
        optimizer="gd",
        iterations=20,
    )
    assert len(executed_runs) > 5
    for spec, _ in executed_runs:
        assert (spec.hyperparameters[:, 2] == 0.7).all()
        assert (spec.leaves, spec.options.uses_adam, spec.options.iterations) == ("vote", False, 20)


def test_plain_gradient_descent_gets_a_rescaled_learning_rate():
    problem = make_problem("xgboost", distance="euclidean")
    assert run_multistart(problem, optimizer="gd").distance.sum() < 1.2 * run_multistart(problem).distance.sum()


def test_warming_up_leaves_nothing_to_compile(monkeypatch):
    monkeypatch.setattr("cfbench_focus._FocusBase._warm_specializations", set())
    kernels = (descent._run_iterations, hard_forest.decode_points, feasibility._bound_margins)
    for options in ({}, {"min_probability": 0.6}):
        Focus().warm_up(make_problem("decision_tree", **options))
    assert [len(kernel.signatures) for kernel in kernels] == [2, 1, 1]
    for options in ({}, {"max_changes": 1}):
        problem = make_problem("lightgbm", INCOMPLETE, 3, distance="mahalanobis", immutable=["share"], **options)
        Focus().fit(problem)
        run_multistart(problem)
    assert [len(kernel.signatures) for kernel in kernels] == [2, 1, 1]


def test_fallbacks_run_in_turn_on_missed_rows_only():
    problem = make_problem("random_forest")
    fallbacks = [{"learning_rate": 0.03}, {"learning_rate": 0.2, "iterations": 50}]
    first, second, third = (run_focus(problem, **FEW_ITERATIONS | change).distance for change in ({}, *fallbacks))
    assert np.isnan(first).sum() > np.isnan(second).sum() > np.isnan(third).sum()
    expected = np.where(np.isnan(first), np.where(np.isnan(second), third, second), first)
    np.testing.assert_array_equal(run_focus(problem, **FEW_ITERATIONS, fallbacks=fallbacks).distance, expected)


def test_alternatives_keep_the_nearest_result_per_row():
    problem = make_problem("random_forest")
    alternatives = [{"sigma": 30}, {"leaves": "score"}]
    separate = np.array([run_focus(problem, **HYPERPARAMETERS | change).distance for change in ({}, *alternatives)])
    assert len(set(np.nan_to_num(separate, nan=np.inf).argmin(axis=0))) == 3
    np.testing.assert_array_equal(
        run_focus(problem, **HYPERPARAMETERS, alternatives=alternatives).distance, np.fmin.reduce(separate)
    )


def test_parameters_survive_serialization():
    problem, params = make_problem("random_forest"), FEW_ITERATIONS | {"fallbacks": [{"learning_rate": 0.02}]}
    serialized = Focus.Params(**params).model_dump()
    np.testing.assert_array_equal(run_focus(problem, **params).points, run_focus(problem, **serialized).points)


@pytest.mark.parametrize(
    "params", [{"sigma": 0}, {"learning_rate": -1}, {"sigma": 1e40}, {"iterations": 0}, {"fallbacks": [{"sigm": 1}]}]
)
def test_invalid_parameters_are_rejected(params):
    with pytest.raises(pydantic.ValidationError):
        Focus.Params(**params)


def test_votes_are_declined_for_boosted_trees():
    with pytest.raises(cfbench.Unsupported, match="no votes"):
        run_focus(make_problem("xgboost"), leaves="vote")


def test_search_spaces():
    forest, tree = make_problem("random_forest"), make_problem("decision_tree")
    paper, default = (Focus().search_space(forest, name) for name in ("paper", "default"))
    assert paper["sigma"] == cfbench.Range(1, 20, step=1)
    assert list(paper) == list(default) == list(HYPERPARAMETERS)
    assert all(default[name].low < paper[name].low and default[name].high > paper[name].high for name in paper)
    assert list(Focus().search_space(tree, "paper")) == ["sigma", "distance_weight", "learning_rate"]
    with pytest.raises(cfbench.InputError, match="Did you mean 'paper'"):
        Focus().search_space(tree, "papers")
