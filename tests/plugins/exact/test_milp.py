"""Exact search against a mixed-integer program, built from the libraries' own trees and solved by HiGHS."""

import highspy
import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier

import cfbench


def list_forest_leaves(model):
    """For each tree, its leaves as (margin of class 1, [(feature, threshold, is_left), ...])."""

    def list_leaves(tree, node, path):
        if tree.children_left[node] < 0:
            return [(tree.value[node, 0, 1] - tree.value[node, 0, 0], path)]
        split = int(tree.feature[node]), float(tree.threshold[node])
        left = list_leaves(tree, tree.children_left[node], [*path, (*split, True)])
        return left + list_leaves(tree, tree.children_right[node], [*path, (*split, False)])

    return [list_leaves(member.tree_, 0, []) for member in model.estimators_]


def list_booster_leaves(model):
    def list_leaves(node, path):
        if "leaf_value" in node:
            return [(node["leaf_value"], path)]
        split = node["split_feature"], node["threshold"]
        return list_leaves(node["left_child"], [*path, (*split, True)]) + list_leaves(
            node["right_child"], [*path, (*split, False)]
        )

    return [list_leaves(tree["tree_structure"], []) for tree in model.booster_.dump_model()["tree_info"]]


def solve_milp(trees, row, scale, target, power):
    """One binary per threshold is 1 if the point is left of it, and each tree's leaf weights sum to 1."""
    program, cost, is_left = highspy.Highs(), 0, {}
    program.silent()
    program.setOptionValue("mip_rel_gap", 0.0)
    program.setOptionValue("mip_abs_gap", 0.0)
    splits = {(feature, threshold) for tree in trees for _, path in tree for feature, threshold, _ in path}
    for feature in {feature for feature, _ in splits}:
        thresholds = sorted(threshold for split_feature, threshold in splits if split_feature == feature)
        binaries = [program.addBinary() for _ in thresholds]
        is_left |= {(feature, threshold): binary for threshold, binary in zip(thresholds, binaries, strict=True)}
        nearest = np.clip(row[feature], [-np.inf, *thresholds], [*thresholds, np.inf])
        for change, before, after in zip(abs(nearest - row[feature]), [0, *binaries], [*binaries, 1], strict=True):
            program.addConstr(after - before >= 0)
            cost = cost + 1e3 * (change / scale[feature]) ** power * (after - before)
    margin = 0
    for tree in trees:
        weights = [program.addVariable(0, 1) for _ in tree]
        program.addConstr(sum(weights) == 1)
        margin = margin + sum(value * weight for (value, _), weight in zip(tree, weights, strict=True))
        for condition in {condition for _, path in tree for condition in path}:
            path_weight = sum(weight for (_, path), weight in zip(tree, weights, strict=True) if condition in path)
            program.addConstr(path_weight <= (is_left[condition[:2]] if condition[2] else 1 - is_left[condition[:2]]))
    program.addConstr(margin >= 1e-5 if target else margin <= 0)
    program.minimize(cost)
    assert program.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return (program.getObjectiveValue() / 1e3) ** (1 / power)


@pytest.mark.parametrize(("distance", "power"), [("manhattan", 1), ("euclidean", 2)])
@pytest.mark.parametrize(
    ("model", "list_leaves"),
    [
        (RandomForestClassifier(12, max_depth=4, random_state=0), list_forest_leaves),
        (RandomForestClassifier(4, random_state=0), list_forest_leaves),
        (LGBMClassifier(n_estimators=15, num_leaves=8, n_jobs=1, verbose=-1), list_booster_leaves),
    ],
    ids=["forest", "grown forest", "booster"],
)
@pytest.mark.usefixtures("search_stage")
def test_it_agrees_with_a_mixed_integer_program(model, list_leaves, distance, power):
    features, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    features = features.iloc[:, :10]
    rows = features.iloc[[19, 40, 100, 204]]
    result = cfbench.explain(
        model.fit(features, labels), rows, train=features, distance=distance, continuous=list(features)
    )
    scale = np.ptp(features.to_numpy(), axis=0)
    expected = [
        solve_milp(list_leaves(model), row, scale, 1 - predicted, power)
        for row, predicted in zip(rows.to_numpy(), model.predict(rows), strict=True)
    ]
    assert result.distance == pytest.approx(expected, abs=1e-6)
    assert result.lower_bound == pytest.approx(expected, abs=1e-6)
