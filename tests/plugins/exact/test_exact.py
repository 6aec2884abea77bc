"""Exact search on real models, at ties, at node limits and across threads."""

import _thread
import itertools
import signal
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cfbench_exact import Exact
from cfbench_exact.limits import SearchLimits
from cfbench_exact.trees import driver, variants
from cfbench_exact.trees.driver import RowOptions, run_search
from cfbench_exact.trees.search import advance_search
from cfbench_exact.trees.variants import Variant
from cfbench_exact.trees.workers import Worker
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from xgboost import XGBClassifier

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from cfbench.core.context import build_problem_context
from cfbench.features.inference import encode_data
from cfbench.features.options import Options
from cfbench.models.predictor import Predictor
from cfbench.registry.plugins import get_installed_registry
from cfbench.testing.rules import generate_sample
from tests.plugins.exact.brute_force import DISTANCES, TableModel, build_problem, make_table
from tests.plugins.small_problems import Chebyshev, small_problem

FAMILIES = [
    "decision_tree", "random_forest", "extra_trees", "adaboost", "gradient_boosting", "hist_gradient_boosting",
    "xgboost", "lightgbm",
]  # fmt: skip
ONE_FEATURE_SPACE = cfbench.FeatureSpace((cfbench.Feature("x", maximum=10.0),))


def explain_and_validate(problem, **params):
    return validate_candidates(problem, Exact(Exact.Params(**params)).explain(problem))


def is_proved(problem, result):
    relative, absolute = problem.distance.proof_tolerance
    gap = result.distance - result.lower_bound
    return (gap >= 0) & (gap <= relative * result.distance + absolute)


def build_one_feature_problem(model, distance="manhattan"):
    return build_problem(model, ONE_FEATURE_SPACE, [[0.0]], [[0.0], [10.0]], distance)


@pytest.fixture(scope="module")
def hard_problem():
    """Fully grown trees on 40 features, whose rows take very many nodes to prove."""
    features, labels = make_classification(600, 40, n_informative=40, n_redundant=0, class_sep=3, random_state=0)
    model = ExtraTreesClassifier(60, random_state=0).fit(features, labels)
    return cfbench.make_problem(model, features[:4], train=features, distance="mahalanobis")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_proved_in_every_distance(family, classes):
    trees = {} if family == "decision_tree" else {"max_iter" if family.startswith("hist") else "n_estimators": 8}
    frame, labels = generate_sample(classes, True)
    frame = frame.dropna()
    model = get_installed_registry().models[family]().fit(cfbench.Training(frame, labels[frame.index], trees, 0))
    for distance in DISTANCES:
        problem = cfbench.make_problem(model, frame[:8], train=frame, distance=distance)
        result = explain_and_validate(problem)
        assert is_proved(problem, result).all(), distance
        # No training row of another class is nearer.
        for row, bound in enumerate(result.lower_bound):
            target_rows = problem.train[problem.targets[row, problem.train_predicted]]
            target_rows = target_rows[problem.space.violations(problem.rows[row : row + 1], target_rows) == 0]
            assert (problem.distance(problem.rows[row], target_rows) >= bound).all()


@pytest.mark.parametrize(
    ("dataset", "model", "prefix"), [("wine", "dt", "dt"), ("compas", "rf", "rf"), ("compas", "ab", "ada")]
)
def test_it_reproduces_the_known_optima(shared, dataset, model, prefix):
    train, test = (
        pd.read_csv(next((shared / "focus-paper/data").glob(f"cf_{dataset}*{part}.tsv")), sep="\t", index_col=0).iloc[
            :, :-1
        ]
        for part in ("train", "test")
    )
    attachments = {
        f"paper_{model}": next((shared / "focus-paper/models").glob(f"model_{prefix}_cf_{dataset}*")).read_bytes()
    }
    fitted = (
        get_installed_registry()
        .models[f"paper_{model}"]()
        .fit(cfbench.Training(train, np.empty(0), {}, 0, attachments))
    )
    data = encode_data(train, test, Options(continuous=list(train)), fitted, (0, 1))
    context = build_problem_context(Predictor(fitted, data.schema), data, Options())
    expected = pd.read_csv(shared / "expected/optima.csv").query("dataset == @dataset and model == @model")
    assert len(expected) >= 2
    for cell in expected.itertuples():
        problem = context.build_problem(get_installed_registry().distances[cell.distance], 0, 1)
        result = explain_and_validate(problem)
        assert is_proved(problem, result).all()
        assert result.distance.mean() == pytest.approx(cell.mean_distance, abs=2e-5)


@pytest.mark.parametrize(("tie_class", "expected"), [(0, 0.2), (1, 0.1)])
def test_a_tie_follows_the_decision_rule(tie_class, expected):
    trees = [(0, threshold, [1.0, 0.0], [0.0, 1.0]) for threshold in (1.0, 2.0)]
    problem = build_one_feature_problem(
        TableModel(make_table(trees, cfbench.DecisionRule("fractions", 2, tie_class=tie_class), 1))
    )
    result = explain_and_validate(problem)
    assert result.distance == pytest.approx([expected])
    assert is_proved(problem, result).all()


@pytest.mark.parametrize(("scores", "expected"), [((0.1, 0.2, -0.3), 0.1), ((-0.1, -0.2, 0.3), 0.5)])
def test_rounding_decides_a_near_tie_as_in_the_model(scores, expected):
    # Both sums are 0 in exact arithmetic; in float64 the first is 6e-17 and the second -6e-17.
    trees = [(0, 1.0, [0.0, -1.0], [0.0, score]) for score in scores] + [(0, 5.0, [0.0, 0.0], [0.0, 1.0])]
    problem = build_one_feature_problem(TableModel(make_table(trees, cfbench.DecisionRule("margins"), 1)))
    result = explain_and_validate(problem)
    assert result.distance == pytest.approx([expected])
    assert is_proved(problem, result).all()


def test_it_retries_when_the_native_model_rejects_a_near_tie():
    class StricterModel(TableModel):
        def predict(self, points):
            return (self.sum_scores(points)[:, 1] > 1e-15).astype(int)

    trees = [(0, 1.0, [0.0, -1.0], [0.0, 1e-16]), (0, 5.0, [0.0, 0.0], [0.0, 1.0])]
    result = explain_and_validate(
        build_one_feature_problem(StricterModel(make_table(trees, cfbench.DecisionRule("margins"), 1)))
    )
    assert result.distance == pytest.approx([0.5])
    assert result.lower_bound == pytest.approx([0.1])


def test_a_row_between_a_threshold_and_its_landing_value_is_unchanged():
    space = cfbench.FeatureSpace((cfbench.Feature("x", maximum=10.0), cfbench.Feature("y", maximum=10.0)))
    tree = (0, 1.0, [0.0, -1.0], (1, 5.0, [0.0, -1.0], [0.0, 1.0]))
    model, row = TableModel(make_table([tree], cfbench.DecisionRule("margins"), 2)), [np.nextafter(1.0, 2.0), 0.0]
    points = explain_and_validate(build_problem(model, space, [row], [row], "euclidean")).points
    assert points[0, 0] == row[0]
    assert points[0, 1] == pytest.approx(5)


@pytest.mark.parametrize("distance", DISTANCES)
def test_float32_columns_get_float32_counterfactuals(distance):
    features, labels = make_classification(200, 4, n_redundant=0, random_state=0)
    features = (features + 1000).astype(np.float32)
    model = (
        get_installed_registry()
        .models["lightgbm"]()
        .fit(cfbench.Training(pd.DataFrame(features), labels, {"n_estimators": 10}, 0))
    )
    problem = cfbench.make_problem(model, features[:20], train=features, distance=distance)
    candidates = Exact().explain(problem)
    assert (candidates.points == candidates.points.astype(np.float32)).all()
    assert is_proved(problem, validate_candidates(problem, candidates)).all()


def test_it_finds_the_one_category_in_150_that_flips():
    codes = np.arange(3000) % 150
    frame = pd.DataFrame({"kind": pd.Categorical([f"k{code}" for code in codes]), "size": np.linspace(0, 1, 3000)})
    labels = (codes == 149).astype(int)
    # At this base rate, the category's 20 rows have a hessian sum below the default `min_child_weight`.
    training = cfbench.Training(frame, labels, {"n_estimators": 20, "min_child_weight": 0}, 0)
    model = get_installed_registry().models["xgboost"]().fit(training)
    np.testing.assert_array_equal(model.predict(frame), labels)
    result = cfbench.explain(model, frame[:2], train=frame)
    assert result.counterfactuals["kind"].tolist() == ["k149", "k149"]
    assert result.lower_bound == pytest.approx([2, 2])


@pytest.mark.parametrize("max_nodes", [1, 300, 3000])
def test_a_low_node_limit_still_gives_valid_counterfactuals_and_bounds(hard_problem, max_nodes):
    result = explain_and_validate(hard_problem, max_nodes=max_nodes)
    assert (result.status == "found").all()
    assert (result.lower_bound <= result.distance).all()
    assert not is_proved(hard_problem, result).all()
    assert max_nodes == 1 or (result.lower_bound > 0).all()


def test_a_time_limit_ends_the_search(hard_problem):
    result = explain_and_validate(hard_problem, max_nodes=10**12, time_limit=0.05)
    assert (result.status == "found").all()


@pytest.fixture
def interrupt_handler():
    """A shell starts a background job with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interrupt_handler")
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_search(hard_problem, threads):
    Exact().warm_up(hard_problem)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        explain_and_validate(replace(hard_problem, threads=threads), max_nodes=10**12)
    timer.join()


@pytest.mark.parametrize("max_nodes", [40, 100_000])
@pytest.mark.parametrize("distance", DISTANCES)
def test_a_row_does_not_depend_on_its_batch_or_the_threads(distance, max_nodes):
    problem = small_problem("lightgbm", classes=3, mixed=True, trees=20, distance=distance)
    explainer = Exact(Exact.Params(max_nodes=max_nodes))
    sequential, order = explainer.explain(problem), np.arange(len(problem.rows))[::-1]
    threaded = explainer.explain(replace(problem.select(order), threads=5))
    np.testing.assert_array_equal(threaded.points, sequential.points[order])
    np.testing.assert_array_equal(threaded.lower_bound, sequential.lower_bound[order])


def test_a_hard_row_uses_every_thread_and_does_not_depend_on_their_number(hard_problem, monkeypatch):
    problem, explainer = hard_problem.select([0]), Exact(Exact.Params(max_nodes=30_000))
    sequential, thread_ids, search_round = explainer.explain(problem), set(), Worker.search_round

    def record_thread(worker, node_quota):
        thread_ids.add(threading.get_ident())
        search_round(worker, node_quota)

    monkeypatch.setattr(Worker, "search_round", record_thread)
    threaded = explainer.explain(replace(problem, threads=3))
    assert len(thread_ids - {threading.get_ident()}) == 3
    np.testing.assert_array_equal(threaded.points, sequential.points)
    np.testing.assert_array_equal(threaded.lower_bound, sequential.lower_bound)


def test_the_decomposition_proves_rows_that_need_most_trees_to_change():
    features, labels = load_breast_cancer(return_X_y=True)
    model = RandomForestClassifier(40, random_state=0).fit(features, labels)
    problem = cfbench.make_problem(model, features[5:9], train=features, min_probability=0.9)
    result = explain_and_validate(problem)
    assert is_proved(problem, result).all()
    assert (model.predict_proba(result.points)[:, 1] >= 0.9).all()


@pytest.mark.parametrize(("value", "expected"), [(0.0, 2.0), (1.3, 2.0), (1.5, 2.0), (1.7, 1.0), (2.0, 1.0)])
def test_thresholds_between_two_integers_still_apply_to_a_row_with_a_fraction(value, expected):
    space = cfbench.FeatureSpace((cfbench.Feature("x", kind="integer", maximum=10.0),))
    trees = [(0, threshold, [1.0, 0.0], [0.0, 1.0]) for threshold in (1.2, 1.4, 1.6, 1.65, 1.8)]
    model = TableModel(make_table(trees, cfbench.DecisionRule("fractions", 5), 1))
    problem = build_problem(model, space, [[value], [5.0]], [[0.0], [10.0]], "manhattan")
    result = explain_and_validate(problem)
    assert result.points[:, 0].tolist() == [expected, 1.0]
    assert is_proved(problem, result).all()


def enumerate_distances(model, rows, train, list_values):
    """Return each row's least Manhattan distance to another class, over the product of `list_values(row)`."""
    distances = []
    for row, predicted in zip(rows.to_numpy(), model.predict(rows), strict=True):
        points = pd.DataFrame(itertools.product(*list_values(row)), columns=rows.columns)
        distances.append(
            (abs(points - row) / np.ptp(train, axis=0)).sum(axis=1)[model.predict(points) != predicted].min()
        )
    return distances


@pytest.mark.parametrize("min_price", [0, 23])
def test_thresholds_between_two_inferred_steps_still_apply_to_a_row_off_the_grid(min_price):
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"price": rng.integers(0, 8, 600) * 10, "count": rng.integers(0, 10, 600)})
    labels = train["price"] / 70 + train["count"] / 9 + rng.normal(0, 0.3, 600) > 1
    model = ExtraTreesClassifier(10, max_depth=5, random_state=0).fit(train, labels)
    rows = pd.concat([train[:20], train[:20].add([3, 0])]).query("23 <= price <= 70")
    result = cfbench.explain(model, rows, train=train, bounds={"price": (min_price, 70)})
    prices = [price for price in range(0, 80, 10) if price >= min_price]
    assert result.proved.all()
    assert result.distance == pytest.approx(
        enumerate_distances(model, rows, train, lambda row: ([row[0], *prices], range(10)))
    )


@pytest.mark.parametrize("options", [{}, {"steps": {"level": 1}}, {"distance": "mahalanobis"}], ids=str)
@pytest.mark.parametrize("min_level", [0, 2])
def test_no_change_leads_to_the_number_that_the_model_reads_as_missing(min_level, options):
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"level": rng.integers(0, 9, 600), "size": rng.integers(1, 6, 600)})
    labels = (train["level"] + train["size"] + rng.normal(size=600) > 5) | (train["level"] == 0)
    model = XGBClassifier(n_estimators=20, missing=2).fit(train, labels)
    rows = train[(train != 2).all(axis=1)][:40]
    result = cfbench.explain(model, rows, train=train, rules=[f"level >= {min_level}"], **options)
    assert result.proved.all()
    assert (result.counterfactuals != 2).all(axis=None)
    if "distance" not in options:
        values = [level for level in range(min_level, 9) if level != 2], [1, 3, 4, 5]
        assert result.distance == pytest.approx(enumerate_distances(model, rows, train, lambda row: values))


def test_it_declines_a_distance_without_a_geometry():
    with pytest.raises(cfbench.Unsupported, match=r"geometry.*chebyshev"):
        Exact().explain(small_problem(distance=Chebyshev))


def test_all_problems_share_the_compiled_variants():
    for distance in DISTANCES:
        for problem in (small_problem(distance=distance, rows=1), small_problem("xgboost", 3, True, distance=distance)):
            Exact().explain(problem)
    assert len(advance_search.signatures) <= len(Variant)


def test_a_plain_problem_loads_only_the_variants_that_it_needs_and_gets_the_same_result(monkeypatch):
    problem, loaded_variants = small_problem("lightgbm", classes=3, mixed=True, trees=20), set()
    monkeypatch.setattr(variants, "_loaded_variants", loaded_variants)
    Exact().explain(problem)
    assert loaded_variants == {Variant.PLAIN}

    monkeypatch.setattr(driver, "SHORT_SEARCH_NODES", 3.0)
    plain = Exact().explain(problem)
    assert loaded_variants == {Variant.PLAIN, Variant.PLAIN_WITH_HARD_ROWS}

    loaded_variants.clear()
    Exact().warm_up(problem)
    complete = Exact().explain(problem)
    assert loaded_variants == {Variant.COMPLETE}
    np.testing.assert_array_equal(complete.points, plain.points)
    np.testing.assert_array_equal(complete.lower_bound, plain.lower_bound)


@pytest.mark.parametrize("distance", DISTANCES)
def test_warm_starts_on_thresholds_give_valid_incumbents(distance):
    # XGBoost splits at training values rounded to float32, so the values themselves lie between the landing values.
    features, labels = make_classification(60, 4, n_redundant=0, random_state=0)
    training = cfbench.Training(pd.DataFrame(features), labels, {"n_estimators": 10, "min_child_weight": 0}, 0)
    problem = cfbench.make_problem(
        get_installed_registry().models["xgboost"]().fit(training), features, train=features, distance=distance
    )
    warm_starts = np.array(
        [problem.train[problem.targets[row, problem.train_predicted]][row % 20] for row in range(60)]
    )
    options = RowOptions(excluded_sets=np.empty((60, 0, 4), dtype=bool), warm_starts=warm_starts)
    improved = run_search(problem, problem.distance.geometry, SearchLimits(max_nodes=12), options)
    assert problem.flips(improved.incumbents).all()
    assert (
        problem.distance(problem.rows, improved.incumbents).mean() < problem.distance(problem.rows, warm_starts).mean()
    )
