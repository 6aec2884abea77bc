import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cfbench_dace import heuristic, objective, program, pruning
from cfbench_dace.actions import build_actions
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import LocalOutlierFactor
from sklearn.tree import DecisionTreeClassifier

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from cfbench.registry.plugins import get_installed_registry
from cfbench.trees.traversal import find_leaf
from tests.plugins.small_problems import run_explainer, small_problem


@pytest.fixture
def solver_timeout(monkeypatch):
    """Make HiGHS time out without a solution."""
    monkeypatch.setattr(program.Program, "minimize_cost", lambda *_: program.Solution(None, timed_out=True))


def enumerate_actions(problem, row):
    """Every combination of: no change, or the nearest allowed value across a threshold, or another category."""
    table, space, feature_values = problem.table, problem.space, []
    for feature, (value, low, high) in enumerate(zip(row, *space.limits(row), strict=True)):
        values = np.arange(high + 1)[int(low) :] if space.is_categorical[feature] else []
        if not (space.is_categorical[feature] or np.isnan(value)):
            split_mask = (table.feature == feature) & np.isfinite(table.cut)
            thresholds = table.cut[split_mask]
            is_increase = value <= thresholds
            crossed = np.where(is_increase, table.first_right[split_mask], table.last_left[split_mask])
            crossed = np.clip(np.floor(thresholds) + is_increase if space.is_whole[feature] else crossed, low, high)
            values = crossed[(crossed > thresholds) == is_increase]
        feature_values.append({value, *values})
    points = np.array(list(itertools.product(*feature_values)))
    return points[space.violations(np.tile(row, (len(points), 1)), points) == 0]


def compute_reference_objective(problem, index, points, alpha):
    """With the outlier factor's parts from scikit-learn, and U from the inverse covariance."""
    space, row = problem.space, problem.rows[index]
    members = pd.DataFrame(space.scaled(problem.train[problem.train_predicted == problem.predicted[index]], np.nan))
    covariance = np.cov(members.fillna(members.mean()), rowvar=False, bias=True)
    if np.linalg.matrix_rank(covariance) < len(covariance):
        covariance += 1e-6 * np.eye(len(covariance))
    values, vectors = np.linalg.eigh(np.linalg.inv(covariance))
    costs = np.abs((space.scaled(points) - space.scaled(row[None])) @ vectors * np.sqrt(values)).sum(axis=1)
    classes = problem.predict(points)
    for target in np.unique(classes):
        prototypes = objective.select_prototypes(problem, target, 20).points
        factor = LocalOutlierFactor(1, metric="sqeuclidean", novelty=True).fit(prototypes)
        squared_distances = np.nansum(
            (space.scaled(points[classes == target], np.nan)[:, None] - prototypes) ** 2, axis=2
        )
        nearest = squared_distances.argmin(axis=1)
        reachability = np.maximum(squared_distances.min(axis=1), factor._distances_fit_X_[nearest, 0])
        costs[classes == target] += alpha * factor._lrd[nearest] * reachability
    return costs


@pytest.mark.parametrize(("alpha", "heuristic_stages"), [(0.01, "all"), (1.0, "segments"), (0.1, "none")])
@pytest.mark.parametrize(
    "options",
    [
        {"family": "decision_tree", "depth": 4},
        {"family": "random_forest", "trees": 4, "cutoff": 0.7},
        {"family": "adaboost", "depth": 1, "trees": 8, "max_changes": 1},
        {"family": "xgboost", "immutable": ["visits"], "increase_only": ["share"], "bounds": {"income": (4e4, 6e4)}},
        {"family": "lightgbm", "mixed": True},
        {"family": "xgboost", "classes": 3, "trees": 2, "depth": 2, "mixed": True},
        {"family": "random_forest", "classes": 3, "trees": 3, "target": 0},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_equals_enumeration_of_its_objective(options, alpha, heuristic_stages, monkeypatch):
    # The whole heuristic usually finds the optimum itself, which would hide a fault of the program or the pruning.
    if heuristic_stages == "segments":
        monkeypatch.setattr(heuristic, "MAX_MOVE_COUNT", 0)
    elif heuristic_stages == "none":
        monkeypatch.setattr("cfbench_dace.solving.search_incumbent", lambda *_: None)
    problem = small_problem(rows=5, **options)
    candidates = run_explainer("dace", problem, alpha=alpha, time_limit=600)
    assert candidates.found.any()
    assert (validate_candidates(problem, candidates).status != "invalid").all()
    for index, row in enumerate(problem.rows):
        points = enumerate_actions(problem, row)
        points = points[problem.targets[index, problem.predict(points)]]
        assert candidates.found[index] == bool(len(points))
        if len(points):
            actual = compute_reference_objective(problem, index, candidates.points[[index]], alpha)[0]
            assert actual == pytest.approx(compute_reference_objective(problem, index, points, alpha).min(), rel=1e-5)


@pytest.mark.parametrize("block_values", [6, 100])
def test_blocked_covariance_equals_pandas(block_values, monkeypatch):
    monkeypatch.setattr(objective, "MAX_BLOCK_VALUES", block_values)
    problem = small_problem("xgboost", mixed=True)
    scaled = pd.DataFrame(problem.space.scaled(problem.train, np.nan))
    expected = scaled.fillna(scaled.mean()).cov(ddof=0)
    np.testing.assert_allclose(objective._compute_covariance(problem.space, problem.train), expected, atol=1e-12)


def test_each_prototype_minimises_the_maximum_mean_discrepancy():
    problem = small_problem()
    members = problem.space.scaled(problem.train[problem.train_predicted == 1])
    kernel, selected = rbf_kernel(members), []
    for point in objective.select_prototypes(problem, 1, 6).points:
        subsets = [[*selected, index] for index in range(len(members)) if index not in selected]
        selected = min(subsets, key=lambda rows: kernel[np.ix_(rows, rows)].mean() - 2 * kernel[rows].mean())
        assert cdist([point], members).argmin() == selected[-1]


def test_a_tie_counts_for_the_class_that_wins_it():
    train = np.array([[0.0], [0.0], [1.0], [1.0], [2.0], [2.0]]) + 0.25
    tree = DecisionTreeClassifier().fit(train, [1, 1, 0, 1, 0, 0])
    candidates = run_explainer("dace", cfbench.make_problem(tree, train[[0, -1]], train=train))
    assert candidates.found.all()
    assert candidates.points[:, 0] == pytest.approx([0.75, 0.75], abs=1e-6)


def test_status_is_timeout_without_an_incumbent():
    problem = small_problem(trees=30, rows=2)
    assert (
        validate_candidates(problem, run_explainer("dace", problem, time_limit=1e-9)).status.tolist() == ["timeout"] * 2
    )


@pytest.mark.parametrize(
    "options",
    [
        {"family": "random_forest", "trees": 100, "depth": 4},
        {"family": "xgboost", "trees": 100, "depth": 4, "mixed": True, "max_changes": 2},
        {"family": "lightgbm", "trees": 100, "classes": 3, "immutable": ["visits"]},
        {"family": "xgboost", "trees": 100, "min_probability": 0.9},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_finds_every_row_of_a_large_ensemble_if_the_solver_times_out(options, solver_timeout):
    problem = small_problem(rows=3, **options)
    assert (validate_candidates(problem, run_explainer("dace", problem, time_limit=600)).status == "found").all()


@pytest.mark.parametrize("options", [{"family": "random_forest"}, {"family": "lightgbm", "mixed": True}])
def test_the_heuristic_alone_is_near_the_enumerated_optimum(options, solver_timeout):
    problem = small_problem(rows=5, **options)
    points = run_explainer("dace", problem, time_limit=600).points
    for index, row in enumerate(problem.rows):
        actions = enumerate_actions(problem, row)
        actions = actions[problem.targets[index, problem.predict(actions)]]
        optimum = compute_reference_objective(problem, index, actions, 0.01).min()
        assert 1 - 1e-6 <= compute_reference_objective(problem, index, points[[index]], 0.01)[0] / optimum <= 1.05


@pytest.mark.parametrize("options", [{"family": "random_forest"}, {"family": "xgboost", "mixed": True}])
def test_pruning_keeps_the_actions_and_leaves_of_every_point_within_the_budget(options):
    problem = small_problem(**options).select([0])
    table, space = problem.table, problem.space
    whitening = objective.compute_whitening(problem, problem.predicted[0])
    points = enumerate_actions(problem, problem.rows[0])
    costs = np.abs((space.scaled(points) - space.scaled(problem.rows)) @ whitening.T).sum(axis=1)
    budget = np.quantile(costs, 0.02)
    all_actions = build_actions(problem)
    actions = pruning.prune_actions(all_actions, np.linalg.inv(whitening), budget * 1.0001)
    reachable = pruning.find_reachable_nodes(problem, actions, np.linalg.inv(whitening), budget * 1.0001)
    assert len(actions.value) < len(all_actions.value)
    assert len(reachable.node) < len(table.left)
    for point in points[costs <= budget]:
        assert np.isclose(actions.value, point[actions.feature], equal_nan=True).sum() >= len(space)
        assert {find_leaf(table.nodes, root, point) for root in table.roots} <= set(reachable.node)


@pytest.mark.parametrize(
    ("data", "model"),
    [("wine", "dt"), ("heloc", "dt"), ("compas_num", "dt"), ("shop2", "dt"), ("compas_num", "ada"), ("shop2", "ada")],
)
def test_runs_on_the_cells_of_table_3(shared, data, model):
    directory, name = shared / "focus-paper", {"dt": "paper_dt", "ada": "paper_ab"}[model]
    train, test = (
        pd.read_csv(directory / "data" / f"cf_{data}_data_{part}.tsv", sep="\t", index_col=0)
        for part in ("train", "test")
    )
    content = next((directory / "models").glob(f"model_{model}_cf_{data}_*")).read_bytes()
    training = cfbench.Training(train.iloc[:, :-1], train.iloc[:, -1].to_numpy(), {}, 0, {name: content})
    fitted_model = get_installed_registry().models[name]().fit(training)
    problem = cfbench.make_problem(fitted_model, test.iloc[: 10 if model == "dt" else 1, :-1], train=training.features)
    problem = replace(problem, threads=2)
    assert (validate_candidates(problem, run_explainer("dace", problem, time_limit=600)).status == "found").all()
