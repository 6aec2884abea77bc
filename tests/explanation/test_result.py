"""Targets, alternatives, outputs and valid ranges, each against the model's own predictions."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier

import cfbench

RNG = np.random.default_rng(0)
TRAIN = pd.DataFrame({"age": RNG.integers(18, 70, 300), "debt": RNG.random(300), "income": RNG.integers(10, 200, 300)})
SCORE = (TRAIN.age / 70 + TRAIN.income / 200 - TRAIN.debt).to_numpy()
LABELS = np.where(SCORE + RNG.normal(0, 0.2, 300) > 0.6, "yes", "no")


class TrainingRows(cfbench.Explainer):
    """Return the first training rows that meet each row's target, unsorted, with a duplicate and the row itself."""

    name = "training_rows"
    accepts = frozenset({"regression", "min_probability", "count"})

    def explain(self, problem):
        candidates = [
            [row, *problem.train[problem.get_train_flips(index)][[0, 0, *range(1, problem.count)]]]
            for index, row in enumerate(problem.rows)
        ]
        return np.array(candidates)


class Undeclared(cfbench.Explainer):
    name = "undeclared"

    def explain(self, problem):
        assert problem.count == 1
        return problem.train[[problem.get_train_flips(index).argmax() for index in range(len(problem.rows))]]


@pytest.fixture(scope="module")
def classifier():
    return GaussianNB().fit(TRAIN, LABELS)


@pytest.fixture(scope="module")
def regressor():
    return KNeighborsRegressor().fit(TRAIN, SCORE)


def test_a_row_of_the_target_class_below_min_probability_is_searched(classifier):
    rows, thresholds = TRAIN[:40], np.linspace(0.6, 0.9, 40)
    result = cfbench.explain(
        classifier, rows, train=TRAIN, explainer=TrainingRows, target="yes", min_probability=thresholds
    )
    before, after = (classifier.predict_proba(frame)[:, 1] for frame in (rows, result.counterfactuals))
    assert ((before > 0.5) & (before < thresholds)).any()
    assert ((result.distance > 0) == (before < thresholds)).all() and (after >= thresholds).all()
    assert result.output_before == pytest.approx(before) and result.output_after == pytest.approx(after)


def test_a_flip_below_min_probability_is_invalid(classifier):
    class IgnoringProbability(TrainingRows):
        def explain(self, problem):
            probabilities = problem.predict_proba(problem.train)[:, 1]
            return np.tile(problem.train[np.abs(probabilities - 0.7).argmin()], (len(problem.rows), 1))

    rows = TRAIN[classifier.predict(TRAIN) == "no"][:3]
    statuses = [
        set(cfbench.explain(classifier, rows, train=TRAIN, explainer=IgnoringProbability, min_probability=each).status)
        for each in (0.6, 0.8)
    ]
    assert statuses == [{"found"}, {"invalid"}]


def test_a_regressor_reaches_an_interval_or_a_shift(regressor):
    rows = TRAIN[regressor.predict(TRAIN) < 0.8][:10]
    result = cfbench.explain(regressor, rows, train=TRAIN, explainer=TrainingRows, target=(0.9, 1.0))
    assert result.output_after == pytest.approx(regressor.predict(result.counterfactuals))
    assert ((result.output_after >= 0.9) & (result.output_after <= 1.0)).all()
    result = cfbench.explain(regressor, rows, train=TRAIN, explainer=TrainingRows, target_shift=(0.2, None))
    assert (regressor.predict(result.counterfactuals) >= regressor.predict(rows) + 0.2).all()
    assert result.predicted == pytest.approx(regressor.predict(rows))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("regressor", {}, "needs an interval"),
        ("regressor", {"target": (2, 1)}, "lower one first"),
        ("regressor", {"target": (1, 2), "min_probability": 0.8}, "cannot be combined"),
        ("regressor", {"target": (5, 6), "explainer": Undeclared}, "does not accept regression"),
        ("classifier", {"target_shift": (1, None)}, "apply to a regressor"),
        ("classifier", {"min_probability": [0.6, 0.7]}, "2 values for 3 rows"),
        ("classifier", {"min_probability": 80}, "min_probability"),
        ("classifier", {"min_probability": 0.8, "explainer": Undeclared}, "does not accept min_probability"),
        ("classifier", {"count": 0}, "count"),
    ],
)
def test_an_unusable_target_is_refused_by_name(request, model, options, message):
    with pytest.raises(cfbench.InputError, match=message):
        cfbench.explain(request.getfixturevalue(model), TRAIN[:3], train=TRAIN, **{"explainer": TrainingRows} | options)


def test_alternatives_are_valid_distinct_and_sorted(classifier):
    rows = TRAIN[:4].set_axis(list("abcd"))
    result = cfbench.explain(classifier, rows, train=TRAIN, explainer=TrainingRows, count=3)
    alternatives = result.alternatives
    assert alternatives.index.tolist() == [(name, rank) for name in "abcd" for rank in (1, 2, 3)]
    assert (classifier.predict(alternatives[TRAIN.columns]) != classifier.predict(rows).repeat(3)).all()
    assert (alternatives.distance.groupby("row").diff().dropna() > 0).all()
    assert alternatives.xs(1, level="rank")[TRAIN.columns].equals(result.counterfactuals)
    assert set(result.changes["rank"]) == {1, 2, 3} and "row b, option 3:" in str(result)


def test_an_explainer_without_count_returns_one(classifier):
    result = cfbench.explain(classifier, TRAIN[:2], train=TRAIN, explainer=Undeclared, count=3)
    assert result.alternatives.index.tolist() == [(0, 1), (1, 1)]


def test_a_narrow_pocket_is_shown():
    train = pd.DataFrame({"gain": [0, 3000, 3103, 3200, 3500, 9000]})
    model = DecisionTreeClassifier().fit(train, [0, 0, 1, 1, 0, 0])
    result = cfbench.explain(model, train[:1], train=train)
    assert result.changes[["new", "valid_min", "valid_max"]].to_numpy().tolist() == [[3052, 3052, 3350]]
    assert "any value from 3,052 to 3,350 works" in str(result)


@pytest.mark.parametrize(
    ("model", "explainer"),
    [
        (RandomForestClassifier(8, max_depth=4, random_state=0), "exact"),
        (LGBMClassifier(n_estimators=10, verbose=-1), "exact"),
        (GaussianNB(), TrainingRows),
    ],
)
def test_valid_ranges_hold_throughout_and_cannot_grow(model, explainer):
    rows = TRAIN[:25]
    result = cfbench.explain(model.fit(TRAIN, LABELS), rows, train=TRAIN, explainer=explainer)
    for change in result.changes.itertuples():
        column = TRAIN[change.feature]
        step = 1e-4 if change.feature == "debt" else 1
        inside = np.append(np.arange(change.valid_min, change.valid_max, max(step, 1e-3)), change.valid_max)
        outside = [x for x in (change.valid_min - step, change.valid_max + step) if column.min() <= x <= column.max()]
        probes = result.counterfactuals.loc[[change.row] * (len(inside) + len(outside))]
        has_flipped = (
            model.predict(probes.assign(**{change.feature: [*inside, *outside]})) != result.predicted[change.row]
        )
        assert change.valid_min <= change.new <= change.valid_max
        assert has_flipped.tolist() == [True] * len(inside) + [False] * len(outside)


def test_ranges_are_not_taken_from_a_refitted_model():
    model = GaussianNB().fit(TRAIN, LABELS)
    result = cfbench.explain(model, TRAIN[:30], train=TRAIN, explainer=TrainingRows)
    model.fit(TRAIN, np.where(SCORE > 0.6, "no", "yes"))
    with pytest.raises(cfbench.InputError, match="has changed"):
        _ = result.changes


def test_the_notebook_table_keeps_the_users_text_as_text():
    train = pd.DataFrame({"<b>gain</b>": [0, 10]}, index=["<i>", "x"])
    page = cfbench.explain(DecisionTreeClassifier().fit(train, ["<no>", "<yes>"]), train[:1], train=train)._repr_html_()
    assert "&lt;b&gt;gain" in page and not any(tag in page for tag in ("<b>", "<i>", "<no>"))


def test_valid_ranges_respect_steps_rules_and_derived_columns():
    train = pd.DataFrame({"debt": RNG.integers(10, 100, 300), "income": RNG.integers(50, 200, 300)})
    train = train.assign(ratio=train.debt / train.income)
    model = DecisionTreeClassifier().fit(train, train.ratio < 0.4)
    rows = pd.DataFrame({"debt": [60], "income": [100], "ratio": [0.6]})
    options = {"steps": {"income": 7}, "rules": ["income <= 3 * debt"], "derived": {"ratio": "debt / income"}}
    result = cfbench.explain(model, rows, train=train, explainer="random_perturbation", immutable="debt", **options)
    changes = result.changes.set_index("feature")
    assert changes.loc["income", ["valid_min", "valid_max"]].tolist() == [156, 177]
    assert "ratio 0.6 -> 0.3" in str(result)


def assert_ranges_hold(model, train, row_count, add_derived=lambda frame: frame, **options):
    """Test each range with the model itself, on a fine grid and at every training value."""
    result = cfbench.explain(model, train[:row_count], train=train, continuous=["a", "b"], **options)
    changes = result.changes.dropna(subset="valid_min")
    assert len(changes) >= row_count / 2
    for change in changes.itertuples():
        column, ends = train[change.feature], (change.valid_min, change.valid_max)
        values = np.append(np.linspace(*ends, 3000), column[column.between(*ends)])
        probes = result.counterfactuals.loc[[change.row] * len(values)].assign(**{change.feature: values})
        assert (model.predict(add_derived(probes)) != result.predicted[change.row]).all(), change


SKEWED = pd.DataFrame(np.random.default_rng(0).lognormal(0, 2.5, (300, 2)), columns=["a", "b"])
WAVE_LABELS = np.sin(2 * np.log(SKEWED)).sum(axis=1) > 0


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(KBinsDiscretizer(15), LogisticRegression()),
        make_pipeline(FunctionTransformer(np.log), MLPClassifier((10,), learning_rate_init=0.03, random_state=0)),
        CalibratedClassifierCV(RandomForestClassifier(3, random_state=0), cv=2),
        DecisionTreeClassifier(random_state=0),
    ],
    ids=["scorecard", "network", "mixture", "tree"],
)
def test_valid_ranges_skip_no_narrow_interval_of_a_skewed_feature(model):
    assert_ranges_hold(model.fit(SKEWED, WAVE_LABELS), SKEWED, 12, explainer="nearest_neighbour")


def test_valid_ranges_skip_no_interval_of_a_derived_feature():
    def add_ratio(frame):
        return frame.assign(ratio=frame["a"] / frame["b"])

    train = add_ratio(pd.DataFrame(np.random.default_rng(0).uniform(1, 100, (300, 2)), columns=["a", "b"]))
    model = DecisionTreeClassifier(random_state=0).fit(train, (train["ratio"] > 1) ^ (train.index % 40 == 39))
    assert_ranges_hold(model, train, 24, add_ratio, explainer="nearest_neighbour", derived={"ratio": "a / b"})
