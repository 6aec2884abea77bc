"""The options `steps`, `ordered`, `transitions`, `rules` and `derived`, through `cfbench.explain`."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import cfbench

ALL_OPTIONS = frozenset({"weights", "steps", "ordered", "transitions", "rules", "derived"})


def build_explainer(accepted=ALL_OPTIONS, **values):
    """Build an explainer that sets the features named in `values`, and leaves the others."""

    class Constant(cfbench.Explainer):
        name = "constant"
        accepts = accepted

        def explain(self, problem):
            points = problem.rows.copy()
            for index, feature in enumerate(problem.space.features):
                if feature.name in values:
                    value = values[feature.name]
                    points[:, index] = feature.categories.index(value) if feature.categories else value
            return points

    return Constant


@pytest.fixture(scope="module")
def train():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": np.arange(101) / 100,
            "term": rng.integers(6, 61, 101),
            "debt": rng.integers(1, 80, 101),
            "grade": rng.integers(1, 4, 101),
        }
    )
    frame.iloc[0] = [0.0, 13, 10, 2]
    return frame.assign(ratio=frame["debt"] / frame["term"])


@pytest.fixture(scope="module")
def model(train):
    """Predicts True for 0.065 < price <= 0.565."""
    return DecisionTreeClassifier().fit(train, train["price"].between(0.065, 0.565))


def explain_first_row(model, train, values, **options):
    rows = train[:1].assign(cap=20)
    return cfbench.explain(model, rows, train=train, explainer=build_explainer(**values), **options)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ({"price": 0.0651}, {}, {"price": 0.07}),
        ({"price": 0.1 + 0.2}, {}, {"price": 0.3}),
        ({"price": 0.5649}, {}, {"price": 0.56}),
        ({"price": 0.0651}, {"continuous": "price"}, {"price": 0.0651}),
        ({"price": 0.1 + 0.2, "term": 25}, {"steps": {"price": 0.1, "term": 6}}, {"price": 0.3, "term": 25}),
        ({"price": 0.1, "debt": 26}, {"derived": {"ratio": "debt / term"}, "max_changes": 2}, {"ratio": 2.0}),
        ({"price": 0.1, "grade": 1}, {"ordered": {"grade": [3, 2, 1]}, "increase_only": "grade"}, {"grade": 1}),
        ({"price": 0.1, "grade": 3}, {"transitions": {"grade": {"2": [3]}}}, {"grade": 3}),
        ({"price": 0.1, "term": 20}, {"rules": "term <= old.cap"}, {"term": 20}),
    ],
)
def test_allowed_candidate_is_found(model, train, values, options, expected):
    result = explain_first_row(model, train, values, **options)
    assert result.status.tolist() == ["found"]
    assert result.counterfactuals.iloc[0][list(expected)].to_dict() == expected


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ({"term": 24}, {"steps": {"term": 6}}),
        ({"grade": 3}, {"ordered": {"grade": [3, 2, 1]}, "increase_only": "grade"}),
        ({"grade": 1}, {"transitions": {"grade": {2: [3]}}}),
        ({"term": 21}, {"rules": "term <= old.cap"}),
        ({"term": 20}, {"rules": "term < old.cap"}),
        ({}, {"rules": "term >= 14"}),
        ({"term": 15, "debt": 11}, {"rules": "debt - old.debt == term - old.term"}),
        ({"debt": 26}, {"derived": {"ratio": "debt / term"}, "rules": "ratio <= 1"}),
        ({"debt": 26}, {"derived": {"ratio": "debt / term"}, "immutable": "ratio"}),
        ({"term": 0}, {"derived": {"ratio": "debt / term"}, "bounds": {"term": (0, 60)}}),
    ],
)
def test_candidate_that_violates_an_option_is_invalid(model, train, values, options):
    assert explain_first_row(model, train, {"price": 0.1} | values, **options).status.tolist() == ["invalid"]


def test_explainer_declines_declared_options_but_not_inferred_ones(model, train):
    explainer = build_explainer(frozenset(), price=0.0651)
    assert cfbench.explain(model, train[:1], train=train, explainer=explainer).status.tolist() == ["found"]
    with pytest.raises(cfbench.Unsupported, match="does not accept rules, steps"):
        cfbench.explain(model, train[:1], train=train, explainer=explainer, steps={"term": 6}, rules="term >= 0")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_lands_on_the_inferred_grid(model, train, dtype):
    train = train.astype({"price": dtype})
    result = cfbench.explain(model, train.iloc[[0, 100]], train=train)
    assert result.counterfactuals["price"].tolist() == [dtype(0.07), dtype(0.56)]
    assert result.proved.all()


def fit_zero_split(values):
    train = pd.DataFrame({"gain": np.concatenate([np.zeros(100), values])})
    return lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(train, train["gain"] > 0), train


def test_move_past_zero_is_one_step_on_scaled_counts():
    model, train = fit_zero_split(np.random.default_rng(0).integers(1, 20, 100) / 19)
    result = cfbench.explain(model, train[:1], train=train)
    assert result.counterfactuals["gain"].tolist() == pytest.approx([1 / 19], rel=1e-12)
    assert result.proved.all()


def test_move_past_zero_is_printable_on_a_continuous_column_and_the_bound_stays_true():
    model, train = fit_zero_split(np.random.default_rng(0).uniform(100, 9000, 100))
    result = cfbench.explain(model, train[:1], train=train)
    assert result.counterfactuals["gain"].tolist() == [0.01]
    assert result.changes["valid_min"].tolist() == [0.01]
    assert model.predict(pd.DataFrame({"gain": [1e-30]})).all()
    assert result.lower_bound[0] <= 1e-30 / train["gain"].max()
    assert result.proved.all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_printed_values_and_valid_ranges_lie_on_the_grid(model, train, dtype):
    train = train.astype({"price": dtype})
    text = str(explain_first_row(model, train, {"price": 0.07}))
    assert "0.07 to 0.56" in text
    assert "0.0700" not in text
    changes = explain_first_row(model, train, {"price": 0.3}, steps={"price": 0.15}, rules="price >= 0.2").changes
    assert changes[["valid_min", "valid_max"]].to_numpy().tolist() == [[dtype(0.3), dtype(0.45)]]


@pytest.mark.parametrize("explainer", ["exact", "focus_multistart", "nearest_neighbour"])
def test_a_level_that_only_the_row_has_keeps_its_position(explainer):
    levels = ["none", "low", "high", "top"]
    train = pd.DataFrame({"savings": levels[:3] * 10})
    model = make_pipeline(OrdinalEncoder(categories=[levels]), DecisionTreeClassifier())
    model.fit(train, train["savings"] == "high")
    rows = pd.DataFrame({"savings": ["top", "high"]})
    result = cfbench.explain(model, rows, train=train, ordered={"savings": levels}, explainer=explainer)
    assert result.counterfactuals["savings"].tolist() == ["low", "low"]
    assert result.distance == pytest.approx([2 / 3, 1 / 3])
