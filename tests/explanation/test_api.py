import doctest
import re

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import cfbench
from cfbench.explanation import api
from cfbench.registry.plugins import get_installed_registry

RNG = np.random.default_rng(0)
TRAIN = pd.DataFrame(
    {"age": RNG.integers(18, 70, 400), "income": RNG.uniform(1e4, 9e4, 400), "debt": RNG.random(400).astype("f4")}
)
APPROVED = (TRAIN.age / 70 + TRAIN.income / 9e4 - TRAIN.debt > 0.7).to_numpy()
ROWS = TRAIN[:12].set_axis(list("abcdefghijkl"))


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(8, max_depth=3, random_state=0).fit(TRAIN, np.where(APPROVED, "yes", "no"))


def test_the_docstring_runs():
    assert doctest.testmod(api).failed == 0


def test_a_frame_keeps_its_index_order_dtypes_and_other_columns(forest):
    rows = ROWS[["debt", "income", "age"]].assign(name="x", seen=pd.Timestamp("2024-01-01"), number=2**60 + 1)
    before = rows.copy()
    result = cfbench.explain(forest, rows, train=TRAIN.assign(label=APPROVED))
    answers = result.counterfactuals
    assert result.found.all() and result.proved.all()
    assert (forest.predict(answers[TRAIN.columns]) != result.predicted).all()
    assert (result.predicted == forest.predict(ROWS)).all()
    assert answers.dtypes.equals(rows.dtypes)
    pd.testing.assert_frame_equal(answers[["name", "seen", "number"]], rows[["name", "seen", "number"]])
    expected = ((answers[TRAIN.columns] - ROWS.astype(float)).abs() / np.ptp(TRAIN.to_numpy(), axis=0)).sum(axis=1)
    np.testing.assert_allclose(result.distance, expected)
    answers.iloc[0, -1] = 0
    pd.testing.assert_frame_equal(rows, before)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.to_numpy(),
        lambda rows: rows.to_numpy(np.float32),
        lambda rows: rows.to_numpy()[0],
        lambda rows: rows.to_numpy().tolist(),
        lambda rows: rows.iloc[0],
        lambda rows: rows.astype(object).iloc[0],
        lambda rows: rows.to_dict("records"),
        lambda rows: rows.to_dict("records")[0],
        lambda rows: rows.convert_dtypes(),
    ],
)
@pytest.mark.parametrize("train", [TRAIN, TRAIN.to_numpy()], ids=["frame", "array"])
def test_answers_have_the_type_of_the_rows(forest, convert, train):
    rows = convert(ROWS)
    answers = cfbench.explain(forest, rows, train=train).counterfactuals
    assert (type(answers), np.shape(answers)) == (type(rows), np.shape(rows))
    assert getattr(answers, "dtype", None) == getattr(rows, "dtype", None)
    records = [answers] if isinstance(answers, dict) else answers
    frame = pd.DataFrame(pd.DataFrame(records).to_numpy(float).reshape(-1, 3), columns=TRAIN.columns)
    assert (forest.predict(frame) != forest.predict(ROWS[: len(frame)])).all()


def test_a_target_already_met_and_a_row_without_an_answer(forest):
    rows = ROWS.assign(number=2**60 + 1, member=True)
    result = cfbench.explain(forest, rows, train=TRAIN, target="yes", immutable=TRAIN.columns)
    met = forest.predict(ROWS) == "yes"
    assert result.status.tolist() == np.where(met, "found", "infeasible").tolist()
    assert (result.distance[met] == 0).all() and np.isnan(result.distance[~met]).all()
    assert (result.lower_bound == np.where(met, 0, np.inf)).all() and result.proved.all()
    assert result.counterfactuals[~met].isna().all(axis=None)
    assert result.counterfactuals.dtypes.astype(str).tolist() == ["Int64", "float64", "float32", "Int64", "boolean"]
    pd.testing.assert_frame_equal(result.counterfactuals[met].astype(rows.dtypes), rows[met], check_exact=True)
    assert "no counterfactual exists" in str(result) and "is the target already" in str(result)


def test_no_rows(forest):
    result = cfbench.explain(forest, ROWS[:0], train=TRAIN)
    pd.testing.assert_frame_equal(result.counterfactuals, ROWS[:0])
    assert str(result) == "0 rows: 0 found"


def test_a_sentinel_is_preserved():
    train = TRAIN.assign(age=np.where(np.arange(400) % 3, TRAIN.age, -999))
    model = XGBClassifier(n_estimators=5, max_depth=3, missing=-999, n_jobs=1).fit(train, APPROVED)
    result = cfbench.explain(model, train[:9], train=train)
    assert result.found.all()
    assert ((result.counterfactuals.age == -999) == (train.age[:9] == -999)).all()
    assert (model.predict(result.counterfactuals) != model.predict(train[:9])).all()


def test_categories_come_back_as_labels_in_their_dtype():
    train = TRAIN.assign(job=pd.Categorical(np.where(APPROVED, "nurse", "cook"), ["nurse", "unused", "cook"]))
    model = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(train, APPROVED)
    result = cfbench.explain(model, train[:9], train=train, immutable=TRAIN.columns)
    assert result.counterfactuals.job.dtype == train.job.dtype
    assert result.counterfactuals.job.tolist() == np.where(APPROVED[:9], "cook", "nurse").tolist()
    assert result.changes.feature.tolist() == ["job"] * 9 and "job cook -> nurse" in str(result)


def test_batches_do_not_change_the_answers(forest):
    whole = cfbench.explain(forest, TRAIN[:50], train=TRAIN, target="no")
    sizes = []

    class Small(get_installed_registry().explainers["exact"]):
        batch_rows = 4

        def explain(self, problem):
            sizes.append(len(problem.rows))
            return super().explain(problem)

    pieces = cfbench.explain(forest, TRAIN[:50], train=TRAIN, target="no", explainer=Small, threads=1)
    assert max(sizes) == 4
    pd.testing.assert_frame_equal(pieces.counterfactuals, whole.counterfactuals, check_exact=True)


def test_batches_grow_up_to_batch_rows(forest):
    sizes = []

    class Recorded(cfbench.Explainer):
        batch_rows = 200

        def warm_up(self, problem):
            pass

        def explain(self, problem):
            sizes.append(len(problem.rows))
            return problem.rows

    cfbench.explain(forest, TRAIN.sample(500, replace=True, random_state=0), train=TRAIN, explainer=Recorded)
    assert sizes == [32, 128, 200, 140]


def mutate_input(problem):
    rows = problem.rows.base
    rows[:] = [problem.train[problem.train_predicted != each][0] for each in problem.predicted]
    return rows


@pytest.mark.parametrize(
    ("behaviour", "status"),
    [
        (lambda problem: problem.rows, "invalid"),
        (lambda problem: problem.rows * np.nan, "invalid"),
        (lambda problem: problem.rows + np.inf, "invalid"),
        (lambda problem: problem.rows[:, :1], "error"),
        (lambda problem: None, "error"),
        (lambda problem: 1 / 0, "error"),
        (lambda problem: cfbench.Candidates(problem.rows, lower_bound=np.zeros(len(problem.rows))), "invalid"),
        (mutate_input, "invalid"),
    ],
)
def test_a_bad_plugin_finds_nothing(forest, behaviour, status):
    bad = type("Bad", (cfbench.Explainer,), {"name": "bad", "explain": staticmethod(behaviour)})
    result = cfbench.explain(forest, ROWS, train=TRAIN, explainer=bad, immutable="income")
    assert set(result.status) == {status} and not result.proved.any()
    assert result.counterfactuals.isna().all(axis=None)
    assert len(result.errors) == (status == "error")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"imutable": ["age"]}, "Did you mean 'immutable'"),
        ({"explainer": "exactt"}, "Did you mean 'exact'"),
        ({"explainer": "focus", "params": {"sigmma": 1}}, "Did you mean 'sigma'"),
        ({"distance": len}, "a name or a subclass"),
        ({"target": "maybe"}, "unknown target class 'maybe'"),
        ({"threads": 0}, "threads"),
        ({"max_changes": -1}, "max_changes"),
        ({"rows": ROWS.drop(columns="debt")}, "rows lacks a column"),
        ({"rows": np.zeros((2, 5))}, "5 unnamed columns, where 3 are expected"),
        ({"rows": "rows.csv"}, "must be a pandas DataFrame"),
        ({"rows": [[1, 2, 3], [1, 2]]}, "different lengths"),
        ({"train": np.zeros(3)}, "two dimensions"),
    ],
)
def test_mistakes_are_named(forest, arguments, message):
    with pytest.raises(cfbench.InputError, match=message):
        cfbench.explain(forest, **{"rows": ROWS, "train": TRAIN} | arguments)


def test_printed_values_flip_the_model_when_typed_in(forest):
    rows = TRAIN[:60].astype({"debt": float})
    typed = rows.copy()
    for line in cfbench.explain(forest, rows, train=TRAIN, distance="euclidean").describe(None).splitlines():
        if start := re.match(r"row (\d+):", line):
            row = int(start[1])
        elif change := re.fullmatch(r"    (\w+) (\S+) -> (\S+)", line):
            assert change[2] != change[3] and len(change[3]) < 12
            typed.loc[row, change[1]] = float(change[3].replace(",", ""))
    assert (forest.predict(typed) != forest.predict(rows)).all()


def test_rounding_stops_short_of_leaving_a_narrow_region():
    train = pd.DataFrame({"income": [41200.0, 43049.0, 43049.25, 43049.5, 50000.0]})
    wide = DecisionTreeClassifier().fit(train, [0, 0, 0, 1, 1])
    narrow = DecisionTreeClassifier().fit(train, [0, 0, 1, 0, 0])
    assert "income 41,200 -> 43,050\n" in str(cfbench.explain(wide, train[:1], train=train))
    assert "income 41,200 -> 43,049.13\n" in str(cfbench.explain(narrow, train[:1], train=train))


def test_dummy_columns_hold_exactly_one_category_without_being_declared():
    jobs = np.where(APPROVED, "nurse", np.where(TRAIN.age % 2, "cook", "clerk"))
    train = pd.get_dummies(TRAIN.assign(job=jobs))
    model = DecisionTreeClassifier().fit(train, APPROVED)
    result = cfbench.explain(model, train[:20], train=train, max_changes=1)
    assert result.counterfactuals.dtypes.equals(train.dtypes)
    assert (result.counterfactuals.filter(like="job_").sum(axis=1) == 1).all() and (result.distance == 2).all()
    assert (model.predict(result.counterfactuals) != APPROVED[:20]).all()


def test_a_row_that_meets_its_target_and_violates_a_rule_is_searched():
    train = pd.DataFrame({"income": range(101)})
    model = DecisionTreeClassifier().fit(train, train.income > 50)
    result = cfbench.explain(model, train.iloc[[60, 80]], train=train, target=True, rules=["income <= 70"])
    assert result.counterfactuals.income.tolist() == [60, 70]
    assert result.proved.all()
