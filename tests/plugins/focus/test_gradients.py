"""Both engines, and the compiled distances, against the equations."""

import numpy as np
import pytest
from cfbench_focus.descent import Descent, LoopOptions, get_soft_forest
from cfbench_focus.simd import LANE_COUNT, unpack_tiles
from cfbench_focus.soft_gradient import MAX_SINGLE_RUNS

from tests.plugins.focus.examples import (
    FAMILIES,
    INCOMPLETE,
    MIXED,
    NUMERIC,
    estimate_soft_gradient,
    make_problem,
    needs_tensorflow,
)


def run_first_iteration(problem, starts, sigma=6.0, leaves="score", engine="numba"):
    """Return the `RunState` after one iteration from `starts`."""
    hyperparameters = np.tile([sigma, 2.0, 0.0, 0.0], (len(starts), 1))
    descent = Descent(problem, leaves, hyperparameters, starts)
    descent.run_loop(LoopOptions(iterations=1, uses_adam=True, uses_numba=engine == "numba"))
    return descent.block.state


def compute_model_gradient(problem, starts, *arguments, **options):
    return unpack_tiles(run_first_iteration(problem, starts, *arguments, **options).model_gradient, len(starts))


def assert_close(actual, expected):
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_numba_matches_finite_differences(family, classes):
    problem = make_problem(family, classes=classes)
    for leaves in ("vote", "score"):
        assert_close(
            compute_model_gradient(problem, problem.rows, 6, leaves),
            estimate_soft_gradient(problem, problem.rows, 6, 2, leaves),
        )


@pytest.mark.parametrize("sigma", [0.5, 100, 2000])
def test_a_large_sigma_does_not_overflow(sigma):
    problem = make_problem("extra_trees")
    assert_close(
        compute_model_gradient(problem, problem.rows, sigma),
        estimate_soft_gradient(problem, problem.rows, sigma, 2, "score"),
    )


@pytest.mark.parametrize(
    ("family", "columns", "classes"),
    [("decision_tree", MIXED, 2), ("extra_trees", NUMERIC, 3), ("lightgbm", INCOMPLETE, 2)],
)
def test_a_single_run_has_the_same_gradient_as_in_a_tile(family, columns, classes):
    problem = make_problem(family, columns, classes, increase_only=["share"]).select(slice(LANE_COUNT))
    expected = compute_model_gradient(problem, problem.rows)
    assert np.abs(expected).max() > 0.01
    for start in range(0, LANE_COUNT, MAX_SINGLE_RUNS):
        rows = slice(start, start + MAX_SINGLE_RUNS)
        np.testing.assert_array_equal(compute_model_gradient(problem.select(rows), problem.rows[rows]), expected[rows])


def test_a_target_class_excludes_all_other_classes():
    problem = make_problem("xgboost", classes=3, target=2)
    assert_close(
        compute_model_gradient(problem, problem.rows), estimate_soft_gradient(problem, problem.rows, 6, 2, "score")
    )


@pytest.mark.parametrize(("family", "classes"), [("decision_tree", 2), ("random_forest", 3)])
@needs_tensorflow
def test_tensorflow_matches_finite_differences(family, classes):
    problem = make_problem(family, classes=classes)
    actual = compute_model_gradient(problem, problem.rows, engine="tensorflow")
    assert_close(actual, estimate_soft_gradient(problem, problem.rows, 6, 2, "score"))


@needs_tensorflow
def test_the_engines_agree_on_categories_missing_values_and_constraints():
    problem = make_problem("lightgbm", INCOMPLETE, immutable=["share"], increase_only=["age"])
    assert len(get_soft_forest(problem, "score").gates.right_categories) > 0
    numba, tensorflow = (
        compute_model_gradient(problem, problem.rows, engine=engine) for engine in ("numba", "tensorflow")
    )
    has_job = ~np.isnan(problem.rows[:, -1])
    assert_close(numba[has_job], tensorflow[has_job])
    assert_close(numba[:, :4], tensorflow[:, :4])


def test_a_categorical_split_sums_the_weights_of_its_categories():
    problem = make_problem("decision_tree", MIXED, immutable=["share", "income", "rate", "age"])
    table, rows = problem.table, problem.rows

    def compute_loss(probabilities, node=0):
        if table.left[node] < 0:
            return ~problem.targets @ table.scores[node]
        if table.category_set[node] < 0:
            right = rows[:, table.feature[node]] > table.cut[node]
        else:
            right = probabilities @ ~table.left_categories[table.category_set[node], :5]
        return (1 - right) * compute_loss(probabilities, table.left[node]) + right * compute_loss(
            probabilities, table.right[node]
        )

    one_hot = np.eye(5)[rows[:, -1].astype(int)]
    expected = np.transpose(
        [(compute_loss(one_hot + step) - compute_loss(one_hot - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    )
    gradients = compute_model_gradient(problem, rows)
    assert_close(gradients[:, 4:], expected)
    assert not gradients[:, :4].any()


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", "mahalanobis", "squared_mahalanobis"])
def test_compiled_distances_match_the_plugin(distance):
    problem = make_problem("decision_tree", distance=distance)
    points = problem.train[: len(problem.rows)]
    state = run_first_iteration(problem, points)
    expected = problem.distance.gradient(problem.space.scaled(problem.rows), problem.space.scaled(points))
    assert_close(unpack_tiles(state.distance_gradient, len(points)), expected)
    np.testing.assert_allclose(
        unpack_tiles(state.candidate_distance, len(points)), problem.distance(problem.rows, points), rtol=1e-4
    )
