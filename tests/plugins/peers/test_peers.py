"""The wrappers, on the real packages. These are test dependencies, so a missing one is a failure, not a skip."""

import inspect
import random
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from cfbench_peers import Dice, Treecf, peer
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from cfbench.core.capabilities import MissingCapabilityError, check_capabilities
from tests.plugins.small_problems import run_explainer, small_problem

CONSTRAINTS = {"immutable": ["share"], "increase_only": ["visits"], "bounds": {"income": (20_000, 69_000)}}
each_dice_method = pytest.mark.parametrize("method", ["random", "genetic"])


@pytest.mark.parametrize("explainer_class", [Dice, Treecf])
def test_missing_package_error_has_the_install_command(explainer_class, monkeypatch):
    monkeypatch.setitem(sys.modules, explainer_class.module, None)
    expected = rf'{explainer_class.libraries[0]}.*pip install ".\[{explainer_class.name}\]"'
    with pytest.raises(cfbench.Unsupported, match=expected):
        explainer_class().explain(small_problem())


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("dice", {"max_changes": 1}, "^the package dice-ml .* max_changes"),
        ("dice", {"cutoff": 0.3}, "^cfbench's wrapper .* cutoff"),
        ("treecf", {"max_changes": 1}, "^the package treecf .* max_changes"),
        ("treecf", {"distance": "euclidean"}, "^the package treecf .* other than Manhattan"),
        ("treecf", {"classes": 3}, "^the package treecf .* more than two classes"),
        ("treecf", {"family": "adaboost"}, "^the package treecf .* AdaBoostClassifier"),
        ("treecf", {"family": "lightgbm", "mixed": True}, "^cfbench's wrapper .* categorical features"),
    ],
)
def test_limitations_are_declared_and_name_the_package_or_the_wrapper(name, options, reason):
    with pytest.raises(MissingCapabilityError, match=reason):
        check_capabilities(type(cfbench.create_explainer(name)), small_problem(**options))


@pytest.mark.parametrize("options", [{}, CONSTRAINTS, {"cutoff": 0.6}])
@pytest.mark.parametrize("family", ["random_forest", "xgboost", "lightgbm"])
def test_treecf_reaches_the_optimum(family, options):
    """This holds only if the wrapper passes the scales, the limits and the decision boundary correctly."""
    problem = small_problem(family, rows=6, **options)
    actual = validate_candidates(problem, run_explainer("treecf", problem, time_limit=600))
    expected = validate_candidates(problem, run_explainer("exact", problem))
    assert actual.status.tolist() == np.where(expected.status == "infeasible", "not_found", "found").tolist()
    assert actual.distance == pytest.approx(expected.distance, abs=1e-5, nan_ok=True)


def test_treecf_genetic_backend_finds_counterfactuals():
    problem = small_problem(rows=3)
    assert (validate_candidates(problem, run_explainer("treecf", problem, backend="genetic")).status == "found").all()


def test_dice_uses_the_default_method_of_the_package():
    import dice_ml

    assert Dice.Params().method == inspect.signature(dice_ml.Dice).parameters["method"].default


@each_dice_method
def test_dice_builds_its_objects_once_in_fit(method, monkeypatch):
    import dice_ml

    for name in ("Data", "Model", "Dice"):
        monkeypatch.setattr(dice_ml, name, Mock(wraps=getattr(dice_ml, name)))
    problem = small_problem(rows=3)
    explainer = Dice(Dice.Params(method=method, queries=60))
    explainer.fit(problem.select(slice(0)))
    assert dice_ml.Dice.call_count == 1
    points = explainer.explain(problem).points
    np.testing.assert_array_equal(explainer.explain(problem.select([2, 1, 0])).points, points[::-1])
    assert dice_ml.Data.call_count == dice_ml.Model.call_count == dice_ml.Dice.call_count == 1


@pytest.mark.parametrize(("method", "query_limit"), [("random", 4), ("genetic", 12)])
def test_dice_returns_its_incumbent_at_the_query_limit(method, query_limit, monkeypatch):
    problem = small_problem(rows=3)
    probabilities = Mock(wraps=problem.model.adapted.probabilities)
    monkeypatch.setattr(problem.model.adapted, "probabilities", probabilities)
    candidates = run_explainer("dice", problem, method=method, queries=query_limit)
    assert probabilities.call_count == 3 * query_limit
    assert validate_candidates(problem, candidates).status.tolist() == ["found"] * 3


def test_dice_stops_at_the_query_limit_if_no_counterfactual_exists(monkeypatch):
    problem = small_problem("decision_tree", depth=1, rows=1)
    split_feature = problem.space.features[problem.table.feature[0]].name
    problem = small_problem("decision_tree", depth=1, rows=1, immutable=[split_feature])
    probabilities = Mock(wraps=problem.model.adapted.probabilities)
    monkeypatch.setattr(problem.model.adapted, "probabilities", probabilities)
    candidates = run_explainer("dice", problem, method="genetic", queries=40)
    assert probabilities.call_count == 40
    assert validate_candidates(problem, candidates).status.tolist() == ["not_found"]


def test_only_the_random_method_supports_data_without_a_numeric_feature():
    train = pd.DataFrame(np.random.default_rng(0).integers(4, size=(100, 3)), columns=list("abc"))
    tree = DecisionTreeClassifier(random_state=0).fit(train, train["a"] > 1)
    problem = cfbench.make_problem(tree, train[:2], train=train, categorical=list("abc"))
    assert (validate_candidates(problem, run_explainer("dice", problem)).status == "found").all()
    with pytest.raises(cfbench.Unsupported, match="method='genetic' without a numeric feature"):
        run_explainer("dice", problem, method="genetic")


def test_invalid_dice_candidates_are_reported_as_invalid():
    # After checking a candidate, `genetic` rounds it to the decimals of the column's most frequent value.
    train = np.random.default_rng(0).random((200, 2))
    train[:5] = 0.5
    forest = RandomForestClassifier(3, max_depth=2, random_state=0).fit(train, train[:, 0] > 0.52)
    problem = cfbench.make_problem(forest, train[5:15], train=train)
    candidates = run_explainer("dice", problem, method="genetic", queries=100)
    is_invalid = candidates.found & (forest.predict(candidates.points) == forest.predict(problem.rows))
    assert is_invalid.any()
    assert (validate_candidates(problem, candidates).status[is_invalid] == "invalid").all()


@each_dice_method
def test_dice_prints_nothing_and_restores_the_global_generators(method, capfd):
    expected = random.getstate(), np.random.get_state()[1:3]  # noqa: NPY002
    assert run_explainer("dice", small_problem("xgboost", mixed=True, rows=2), method=method, queries=60).found.any()
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), expected)  # noqa: NPY002
    assert capfd.readouterr() == ("", "")


def test_a_timeout_affects_only_its_row():
    class TimingOut(peer.Peer):
        name = module = "numpy"
        libraries = ("numpy",)

        @classmethod
        def list_limitations(cls, problem):
            return []

        def explain_row(self, package, problem):
            if problem.predicted[0] == 1:
                raise TimeoutError

    problem = small_problem()
    expected = np.where(problem.predicted, "timeout", "not_found")
    assert (validate_candidates(problem, TimingOut().explain(problem)).status == expected).all()


def test_dice_kdtree_returns_one_of_the_ten_nearest_training_rows():
    """Integer columns with wide gaps leave DiCE's rounding and sparsity search nothing to change."""
    train = pd.DataFrame(np.random.default_rng(0).integers(1000, size=(60, 3)), columns=list("abc"))
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(train, train["a"] > 500)
    problem = cfbench.make_problem(tree, train[:4], train=train)
    candidates = run_explainer("dice", problem, method="kdtree")
    for row, predicted, point in zip(problem.rows, problem.predicted, candidates.points, strict=True):
        eligible = problem.train[problem.train_predicted != predicted]
        nearest = eligible[np.linalg.norm(eligible - row, axis=1).argsort()[:10]]
        assert point[0] in nearest[:, 0]
    assert problem.flips(candidates.points).all()


@pytest.mark.parametrize("method", ["random", "genetic", "kdtree"])
def test_dice_returns_several_candidates_for_count(method):
    problem = small_problem("xgboost", mixed=True, count=3).select([1, 2])
    candidates = run_explainer("dice", problem, method=method, queries=30)
    assert candidates.points.shape == (2, 3, 4)
    assert candidates.found.all(axis=1).any()
    assert all(len(np.unique(points, axis=0)) == 3 for points in candidates.points[candidates.found.all(axis=1)])
    assert "found" in validate_candidates(problem, candidates).status
