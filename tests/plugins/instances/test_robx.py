import numpy as np
import pytest
from cfbench_instances import RobX
from scipy.stats import norm
from sklearn.tree import DecisionTreeClassifier

import cfbench
from tests.plugins.small_problems import run_explainer, small_problem

LINE = np.linspace(0, 1, 100)[:, None]
STUMP = DecisionTreeClassifier().fit(LINE, LINE[:, 0] > 0.5)


def compute_stump_stability(values):
    """The probability is a Bernoulli variable, whose mean is the Gaussian mass beyond the threshold."""
    mean = norm.cdf((values - 0.5) / 0.1)
    return mean - np.sqrt(mean * (1 - mean))


def fit_robx(problem, **params):
    explainer = RobX(RobX.Params(**params))
    explainer.fit(problem)
    return explainer


def test_stability_and_threshold_equal_the_closed_form_on_a_stump():
    problem = cfbench.make_problem(STUMP, LINE[:1], train=LINE)
    explainer = fit_robx(problem, samples=10_000, quantile=0.3)
    points = np.array([[0.45], [0.55], [0.7]])
    actual = explainer.compute_stability(problem, points, np.ones(3, dtype=int))
    assert actual == pytest.approx(compute_stump_stability(points[:, 0]), abs=0.02)
    assert explainer.thresholds[1] == pytest.approx(np.quantile(compute_stump_stability(LINE[50:, 0]), 0.3), abs=0.02)
    assert fit_robx(problem, quantile=0).thresholds.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("sample_count", [100, 1000])
def test_equals_a_row_by_row_transcription_of_the_algorithm(sample_count):
    problem = small_problem(rows=10, trees=3)
    explainer = fit_robx(problem, base="feature_tweaking", samples=sample_count, quantile=0.6)
    space, table = problem.space, problem.table

    def is_stable(point, target):
        samples = np.clip(point + explainer.noise, space.minimum, space.maximum)
        probabilities = table.evaluate(samples)[1][:, target] / table.rule.divisor
        stability = probabilities.mean() - probabilities.std()
        return table.evaluate(point[None])[0][0] == target and stability >= explainer.thresholds[target]

    expected = []
    starts = run_explainer("feature_tweaking", problem).points
    for row, start, target in zip(problem.rows, starts, 1 - problem.predicted, strict=True):
        ranked = problem.train[np.argsort((np.abs(problem.train - start) / space.scale).sum(axis=1))]
        ends = []
        for anchor in [point for point in ranked if is_stable(point, target)][:3]:
            point = start
            while not is_stable(np.where(space.is_whole, np.rint(point), point), target):
                point = 0.1 * anchor + 0.9 * point
            ends.append(np.where(space.is_whole, np.rint(point), point))
        expected.append(ends[problem.distance(row, np.array(ends)).argmin()])
    candidates = explainer.explain(problem)
    assert (candidates.points != starts).any()
    np.testing.assert_allclose(candidates.points, expected)


def test_finds_an_anchor_beyond_many_repeated_unstable_rows():
    train = np.vstack([LINE, np.full((3000, 1), 0.51)])
    problem = cfbench.make_problem(STUMP, LINE[40:41], train=train)
    explainer = fit_robx(problem, threshold=0.8)
    queries_before = problem.model.queries.point_count
    assert explainer.explain(problem).found.all()
    assert problem.model.queries.point_count - queries_before < 3000 * 100


def test_stable_base_counterfactual_is_returned_without_its_bounds():
    problem = small_problem()
    candidates = run_explainer("robx", problem, base="exact", threshold=-1, samples=10)
    np.testing.assert_array_equal(candidates.points, run_explainer("exact", problem).points)
    assert candidates.lower_bound is None


def test_unknown_base_is_an_input_error():
    with pytest.raises(cfbench.InputError, match="nice"):
        cfbench.explain(STUMP, LINE[:1], train=LINE, explainer="robx", params={"base": "nise"})
