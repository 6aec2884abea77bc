"""Exact search under random combinations of targets, costs, constraints and `count`, against enumeration."""

import os

import numpy as np
import pandas as pd
import pytest
from cfbench_exact import Exact
from cfbench_exact.alternatives import find_alternatives
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from tests.plugins.exact import option_cases
from tests.plugins.exact.option_cases import INPUTS, compute_distances, enumerate_counterfactuals, make_case
from tests.plugins.small_problems import small_problem

MODEL_COUNT = int(os.environ.get("CFBENCH_TEST_MODELS", 40))
COUNT = 3
TIE_BREAKING_DISTANCES = ["l0", "chebyshev", "percentile"]
# The enumeration takes these two from the harness, whose own tests check them.
COUPLED_DISTANCES = ["mahalanobis", "cosine"]
DISTANCES = ["manhattan", "euclidean", "mad", "gower", "root", *TIE_BREAKING_DISTANCES, *COUPLED_DISTANCES]
TOLERANCE = 1e-9


class Root(cfbench.Distance):
    """A plugin's own cost per feature, which is concave."""

    name = "root"
    accepts = frozenset({"weights", "derived"})
    geometry = cfbench.Geometry("sum")

    def __call__(self, rows, points):
        return self.compute_feature_costs(rows, points).sum(axis=1)

    def compute_feature_costs(self, rows, points):
        return self.space.weights * np.sqrt(self.feature_changes.compute_sizes(rows, points))


def explain_case(case, distance, **params):
    distance_class = Root if distance == "root" else distance
    problem = cfbench.make_problem(
        case.model, case.rows, train=case.train, distance=distance_class, count=COUNT, **case.options
    )
    candidates = Exact(Exact.Params(**params)).explain(problem)
    result = validate_candidates(problem, candidates)
    assert (np.isfinite(result.alternatives.distance).sum(axis=1) == candidates.found.sum(axis=1)).all()
    return problem, result


def assert_matches_enumeration(case, distance, must_prove=True, is_complete=True, **params):
    """Check each rank against the points that the earlier ranks leave. Return whether each rank is proved.

    Unless `is_complete`, the search may use values that the enumeration lacks.
    """
    problem, result = explain_case(case, distance, **params)
    relative, absolute = problem.distance.proof_tolerance
    proved = []
    for position, index in enumerate(problem.row_indices):
        row, points = case.rows.iloc[index], enumerate_counterfactuals(case, index)
        if distance in COUPLED_DISTANCES and len(points):
            expected = problem.distance(problem.rows[position], problem.model.schema.encode(points))
        else:
            expected = compute_distances(case, index, points, distance)
        tie_distances = compute_distances(case, index, points, "manhattan")
        is_changed, is_left = (points[INPUTS] != row[INPUTS]).to_numpy(), np.ones(len(points), dtype=bool)
        assert result.status[position] != "invalid"
        assert result.status[position] != "infeasible" or len(points) == 0
        assert not must_prove or result.status[position] in ("found", "infeasible")
        for point, actual, bound, rounding in zip(*(array[position] for array in result.alternatives), strict=True):
            optimum = expected[is_left].min(initial=np.inf)
            assert not bound > optimum + TOLERANCE
            if np.isnan(actual):
                assert not must_prove or optimum == np.inf
                break
            assert bound <= actual
            proved.append(actual - bound <= relative * actual + absolute + rounding)
            assert proved[-1] or not must_prove
            frame = problem.model.schema.decode(point[None])
            if is_complete:
                (match,) = np.flatnonzero((points[INPUTS] == frame[INPUTS].iloc[0]).all(axis=1))
                assert is_left[match]
                assert actual == pytest.approx(expected[match], abs=TOLERANCE)
            if must_prove and is_complete and distance in TIE_BREAKING_DISTANCES:
                assert tie_distances[match] <= tie_distances[is_left & (expected <= optimum + TOLERANCE)].min() + 1e-7
            is_left &= ~is_changed[:, (frame[INPUTS].iloc[0] != row[INPUTS]).to_numpy()].all(axis=1)
    return proved


def iter_cases(distance, stream, model_count):
    for number in range(model_count):
        seed = (DISTANCES.index(distance), stream, number)
        print("seed", seed)
        yield make_case(seed, is_regression=number % 3 == 1, has_weights=distance != "cosine")


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.usefixtures("search_stage")
def test_it_proves_each_of_three_counterfactuals(distance):
    proved = []
    for case in iter_cases(distance, 0, MODEL_COUNT // len(DISTANCES)):
        proved += assert_matches_enumeration(case, distance, case.formula not in option_cases.GENERAL_FORMULAS)
    assert any(proved)


@pytest.mark.parametrize("distance", DISTANCES)
def test_at_any_node_limit_the_optimum_lies_between_bound_and_distance(distance):
    for number, case in enumerate(iter_cases(distance, 1, max(2, MODEL_COUNT // len(DISTANCES) // 4))):
        assert_matches_enumeration(case, distance, must_prove=False, max_nodes=[3, 12, 1, 40][number % 4])


@pytest.mark.parametrize("distance", ["manhattan", "euclidean", "mad", "l0", "chebyshev"])
def test_with_continuous_features_no_enumerated_point_is_below_the_bound(distance):
    proved = []
    for case in iter_cases(distance, 2, max(3, MODEL_COUNT // len(DISTANCES) // 2)):
        case.options |= {"integer": [], "steps": {}, "continuous": option_cases.NUMERIC}
        is_proved = assert_matches_enumeration(case, distance, must_prove=False, is_complete=False)
        proved += [] if case.formula in option_cases.GENERAL_FORMULAS else is_proved
    print("proved", np.mean(proved), len(proved))
    # A maximum is known only at its knots.
    assert np.mean(proved) > (0 if distance == "chebyshev" else 0.9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("distance", ["manhattan", "euclidean"])
def test_a_continuous_ratio_and_rules_are_proved_beside_missing_values(distance, dtype):
    frame, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    frame = frame.iloc[:, :6].set_axis(list("abcdef"), axis=1).astype(dtype)
    frame = frame.assign(ratio=frame.d / frame.c, e=frame.e.mask(frame.index % 2 == 0))
    model = LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(frame, labels)
    rows, rules = frame[15:27], ["b - old.b >= a - old.a", "e - old.e >= f - old.f"]
    options = {"distance": distance, "continuous": list("abcdef"), "derived": {"ratio": "d / c"}, "rules": rules}
    result = cfbench.explain(model, rows, train=frame, threads=2, **options)
    points = result.counterfactuals
    assert result.proved.all()
    assert (points.ratio != rows.ratio).any()
    assert (points.b - rows.b >= points.a - rows.a - 1e-5).all()
    assert not (points.e - rows.e < points.f - rows.f - 1e-7).any()
    assert (model.predict(points.assign(ratio=points.d / points.c)) != model.predict(rows)).all()


def test_a_later_and_nearer_counterfactual_takes_the_earlier_bound():
    problem = small_problem(rows=1, count=3)
    moves = pd.DataFrame(0.0, range(4), range(len(problem.space)))
    moves.loc[0, [0, 1]], moves.loc[1, 0], moves.loc[2, 2], moves.loc[3, 1] = 0.2, 0.3, 0.6, 0.7
    points = problem.rows + moves.to_numpy() * problem.space.scale

    def solve(problem, excluded_sets, known_bounds):
        rank, flags = excluded_sets.shape[1], np.array([False])
        return cfbench.Candidates(points[[rank]], ~flags, flags, flags, np.array([[0.1, 0.25, 0.6, 0.7][rank]]))

    candidates = find_alternatives(problem, solve)
    # The first point changes all features of the second, which is nearer, so it is dropped and replaced.
    np.testing.assert_array_equal(candidates.points[candidates.found], points[1:])
    np.testing.assert_array_equal(candidates.lower_bound[candidates.found], [0.1, 0.6, 0.7])
