"""`exact` on small random linear models and networks, against enumeration, sampling and other programs."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from perf.big_m import solve_big_m
from tests.plugins.exact.network_problems import (
    MODEL_FACTOR,
    RandomModel,
    list_counterfactuals,
    make_frame,
    make_random_problem,
    run_exact,
    select_counterfactuals,
)

PROVED_DISTANCES = ["manhattan", "euclidean", "manhattan", "mad", "manhattan", "l0", "chebyshev", "percentile"]


def list_seeds(count, start):
    return range(start * 1_000_000, start * 1_000_000 + count * MODEL_FACTOR)


def enumerate_optima(problem):
    return np.array([list_counterfactuals(problem, row)[1].min(initial=np.inf) for row in range(len(problem.rows))])


def get_distances(result):
    return np.nan_to_num(result.distance, nan=np.inf)


@pytest.mark.parametrize("seed", list_seeds(136, start=0))
def test_discrete_optimum_equals_enumeration(seed):
    problem = make_random_problem(seed, PROVED_DISTANCES[seed % len(PROVED_DISTANCES)])
    result, is_proved = run_exact(problem)
    np.testing.assert_allclose(get_distances(result), enumerate_optima(problem), rtol=1e-7)
    assert is_proved.all()
    if problem.distance.geometry.breaks_ties:
        for row in np.flatnonzero(result.status == "found"):
            points, distances = list_counterfactuals(problem, row)
            tied = np.vstack([result.points[row], points[distances <= result.distance[row] * (1 + 1e-12)]])
            tie_costs = problem.distance.compute_tie_costs(problem.rows[[row]], tied).sum(axis=1)
            assert tie_costs[0] == pytest.approx(tie_costs.min())


# In the last case, an option ties with an earlier one that changes more features.
@pytest.mark.parametrize(("seed", "hidden_sizes"), [*((seed, None) for seed in list_seeds(16, start=1)), (7000072, ())])
def test_each_option_is_nearest_given_the_earlier_ones(seed, hidden_sizes):
    distance_name = PROVED_DISTANCES[seed % len(PROVED_DISTANCES)]
    problem = make_random_problem(seed, distance_name, hidden_sizes=hidden_sizes, count=3)
    options = run_exact(problem)[0].alternatives
    for row in range(len(problem.rows)):
        points, distances = list_counterfactuals(problem, row)
        for option, distance, bound in zip(*(array[row] for array in options[:3]), strict=True):
            if not len(points):
                assert np.isnan(distance)
                continue
            assert distance == pytest.approx(distances.min(), rel=1e-7)
            assert bound == pytest.approx(distance, rel=1e-7)
            is_changed = problem.space.changed(problem.rows[row], points)
            is_new = ~is_changed[:, problem.space.changed(problem.rows[row], option)].all(axis=1)
            points, distances = points[is_new], distances[is_new]


# With seed 9046, a cap of the Chebyshev bisection falls between the boundary and the least margin.
@pytest.mark.parametrize("seed", [*list_seeds(32, start=2), 9046])
def test_no_sampled_point_is_nearer_than_a_continuous_optimum(seed):
    problem = make_random_problem(seed, PROVED_DISTANCES[seed % len(PROVED_DISTANCES)], is_continuous=True)
    result, is_proved = run_exact(problem)
    assert is_proved.all()
    rng = np.random.default_rng(seed)
    for row, point in enumerate(result.points):
        _, distances = list_counterfactuals(problem, row, np.linspace(0, 5, 16))
        if result.status[row] == "found":
            noise = rng.normal(size=(2000, len(point))) * 10 ** rng.uniform(-5, 0, (2000, 1))
            nearby = point + noise * (rng.random(noise.shape) < 0.7) * ~problem.space.is_discrete
            distances = np.append(distances, select_counterfactuals(problem, row, nearby)[1])
        assert result.lower_bound[row] <= distances.min(initial=np.inf)


@pytest.mark.parametrize("seed", list_seeds(28, start=3))
def test_bound_and_distance_enclose_the_optimum_under_any_limit(seed):
    distance = ["manhattan", "euclidean", "mahalanobis", "cosine", "gower", "l0", "chebyshev"][seed % 7]
    problem = make_random_problem(seed, distance, activation=["relu", "relu", "tanh", "logistic"][seed % 4])
    optima = enumerate_optima(problem)
    for max_nodes in (1, 25, 1000):
        result, _ = run_exact(problem, max_nodes=max_nodes)
        assert (result.lower_bound <= optima).all()
        assert (get_distances(result) >= optima * (1 - 1e-9)).all()


@pytest.mark.parametrize("seed", list_seeds(6, start=4))
def test_discrete_mahalanobis_optimum_of_a_linear_model_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    frame = make_frame(rng, ["affine", "missing", "affine", "category"], is_continuous=False)
    model = RandomModel(rng, frame, (), class_count=3)
    options = {"max_changes": [None, 1, 2][seed % 3], "bounds": {"affine0": (2, 4)}, "weights": {"affine2": 2}}
    problem = cfbench.make_problem(model, frame[:3], train=frame, distance="mahalanobis", **options)
    result, is_proved = run_exact(problem)
    np.testing.assert_allclose(get_distances(result), enumerate_optima(problem), rtol=1e-7)
    assert is_proved.all()


@pytest.mark.parametrize("seed", list_seeds(12, start=5))
def test_continuous_optimum_equals_the_big_m_program(seed):
    rng = np.random.default_rng(seed)
    frame = make_frame(rng, ["affine"] * 6, is_continuous=True)
    model = RandomModel(rng, frame, [(12,), (8, 6), (5, 4, 4)][seed % 3], class_count=2)
    max_changes = [None, 1, 2, None][seed % 4]
    problem = cfbench.make_problem(model, frame[:2], train=frame, max_changes=max_changes)
    result, is_proved = run_exact(problem)
    assert is_proved.all()

    # In units of the range [0, 5], and with the other class's lead as the output.
    weights = [model.weights[0] * 5 / 1.5, *model.weights[1:-1]]
    biases = [model.biases[0] - 2.5 / 1.5 * model.weights[0].sum(axis=0), *model.biases[1:-1]]
    for row, predicted, distance in zip(problem.rows / 5, problem.predicted, get_distances(result), strict=True):
        lead = np.array([[-1], [1]]) * (1 - 2 * predicted)
        layers = [*weights, model.weights[-1] @ lead], [*biases, model.biases[-1] @ lead]
        expected, _ = solve_big_m(*layers, row, np.zeros(6), np.ones(6), max_changes=max_changes)
        assert distance == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("distance", ["euclidean", "mahalanobis", "squared_mahalanobis"])
@pytest.mark.parametrize(("class_count", "min_probability"), [(2, 0.8), (4, None), (4, 0.7)])
def test_convex_optimum_equals_slsqp(distance, class_count, min_probability):
    rng = np.random.default_rng(class_count)
    frame = make_frame(rng, ["affine"] * 5, is_continuous=True)
    model = RandomModel(rng, frame, (), class_count)
    options = {"target": 1, "min_probability": min_probability, "distance": distance}
    problem = cfbench.make_problem(model, frame, train=frame, **options).select(slice(2))
    result, is_proved = run_exact(problem)
    assert is_proved.all()

    def compute_margins(point):
        logs = log_softmax((point - 2.5) / 1.5 @ model.weights[0] + model.biases[0])
        return logs[1] - (np.delete(logs, 1) if min_probability is None else np.log(min_probability))

    for row, actual in zip(problem.rows, result.distance, strict=True):
        expected = minimize(
            lambda point, row=row: problem.distance(row, point)[0],
            np.full(5, 2.5),
            bounds=[(0, 5)] * 5,
            constraints={"type": "ineq", "fun": compute_margins},
            tol=1e-10,
        )
        assert actual == pytest.approx(expected.fun, rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("target", [0, 1])
def test_bound_holds_where_min_probability_is_nearly_one(dtype, target):
    """Each row asks for the probability of a known point, so that point's distance bounds its optimum."""
    train = np.linspace(-1, 1, 40, dtype=dtype)[:, None]
    model = LogisticRegression().fit(train, train[:, 0] > 0)
    sign = 1 if target else -1
    model.coef_, model.intercept_ = np.array([[50 * sign]], dtype), np.zeros(1, dtype)
    known = np.linspace(0.1, 0.9, 33, dtype=dtype)[:, None]
    rows, min_probability = np.full_like(known, -0.5), model.predict_proba(known)[:, target].astype(float)
    problem = cfbench.make_problem(model, rows, train=train, continuous=[0], min_probability=min_probability.tolist())
    result = validate_candidates(problem, cfbench.create_explainer("exact").explain(problem))
    known_distances = problem.distance(problem.rows, known.astype(float))
    assert (result.status == "found").all()
    assert (result.lower_bound <= known_distances * (1 + 1e-6)).all()
    assert (result.distance <= known_distances * 1.2).all()
