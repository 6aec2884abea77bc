"""Convert the trees of CatBoost's JSON format to ordinary binary trees.

Each split is a *condition* on a few discrete *variables*: a categorical column, or whether a number exceeds a border.
A split on a target statistic of a feature combination has several variables, and becomes a subtree that splits on
them until the condition is constant. CatBoost's hashes and statistics are not reimplemented: a condition's truth
table is read from the model's leaf indices, in which each split of a symmetric tree is one bit.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cfbench import Bools, Ints, Unsupported
from cfbench_model_adapters.assembly import TreeArrays

MAX_NODE_COUNT = 2_000_000
# The trees may exceed their share of `MAX_NODE_COUNT` so far by this many nodes. An excess is then detected early.
NODE_COUNT_ALLOWANCE = 100_000
MAX_COMBINATION_SIZE = 100_000
COMBINATION_ADVICE = "fit it with max_ctr_complexity=1"


class Variable(NamedTuple):
    """A categorical column, whose values are its codes; or a number, with the values 0 and 1 (above `border`)."""

    column: int
    border: float | None = None


type LeafIndexFunction = Callable[[int], Ints]
type GridEvaluator = Callable[[Sequence[Variable], Ints], LeafIndexFunction]
"""Takes variables and their values, of shape (variable_count, row_count). The result maps a tree to their leaves."""
type Box = dict[Variable, tuple[int, ...]]
"""The values that reach a node, for the variables that are split above it."""


class _Partition(NamedTuple):
    variable: Variable
    left_values: tuple[int, ...]
    right_values: tuple[int, ...]


@dataclass
class _Condition:
    variables: tuple[Variable, ...]
    truth: Bools
    """One axis per variable."""
    _steps: dict[tuple[tuple[int, ...] | None, ...], bool | _Partition] = field(default_factory=dict)

    def find_next_step(self, box: Box) -> bool | _Partition:
        """Return the condition's value if it is constant in `box`, and otherwise a split towards that."""
        if (key := tuple(map(box.get, self.variables))) not in self._steps:
            self._steps[key] = self._compute_step(key)
        return self._steps[key]

    def _compute_step(self, key: tuple[tuple[int, ...] | None, ...]) -> bool | _Partition:
        values = [np.array(each or range(size)) for each, size in zip(key, self.truth.shape, strict=True)]
        truth = self.truth[np.ix_(*values)]
        for axis in np.argsort(truth.shape, kind="stable"):
            slices = np.moveaxis(truth, axis, 0).reshape(len(values[axis]), -1)
            if not (goes_left := (slices == slices[0]).all(axis=1)).all():
                left_values, right_values = (tuple(values[axis][side].tolist()) for side in (goes_left, ~goes_left))
                return _Partition(self.variables[axis], left_values, right_values)
        return bool(truth.flat[0])


class TreeConverter:
    """Converts the trees of one model.

    Parameters
    ----------
    model : dict
        The parsed JSON.
    code_counts : mapping of int to int
        The number of codes of each categorical column. A missing value is routed as the last code.
    evaluate_grid : callable
        See `GridEvaluator`.
    """

    def __init__(self, model: Mapping[str, Any], code_counts: Mapping[int, int], evaluate_grid: GridEvaluator) -> None:
        self.model = model
        self.code_counts = code_counts
        self.evaluate_grid = evaluate_grid
        features = model["features_info"]
        self.is_missing_left = {
            feature["flat_feature_index"]: feature["nan_value_treatment"] != "AsTrue"
            for feature in features.get("float_features", ())
        }
        self.split_variables = _list_split_variables(features)
        self.conditions: dict[int, _Condition] = {}
        self.grids: dict[tuple[Variable, ...], LeafIndexFunction] = {}
        self.category_sets: dict[tuple[int, ...], int] = {}
        self.splits: list[tuple[int, int, int, int, float, bool, int]] = []
        """The node, its children, column, border, whether a missing value goes left, and its category set."""
        self.leaves: list[int] = []
        """For each node, its row in `leaf_values`; -1 at a split."""
        self.leaf_values: list[list[float]] = []
        self.node_limit = math.inf

    def convert_trees(self) -> TreeArrays:
        """Return all trees, with one column of scores per output."""
        is_symmetric = "oblivious_trees" in self.model
        trees = self.model["oblivious_trees" if is_symmetric else "trees"]
        roots = []
        for index, tree in enumerate(trees):
            roots.append(self._add_symmetric_tree(index, tree, len(trees)) if is_symmetric else self._add_subtree(tree))
        sizes = np.diff([*roots, len(self.leaves)])
        splits = np.array(self.splits, dtype=np.float64).reshape(-1, 7)
        columns = np.full((6, len(self.leaves)), -1.0)
        columns[:, splits[:, 0].astype(np.int64)] = splits[:, 1:].T
        left, right, feature, missing_left, category_set = columns[[0, 1, 2, 4, 5]].astype(np.int64)
        left_categories = np.zeros((len(self.category_sets), max(self.code_counts.values(), default=0) + 1), dtype=bool)
        for codes, index in self.category_sets.items():
            left_categories[index, list(codes)] = True
        return TreeArrays(
            sizes=sizes,
            left=np.where(left < 0, -1, left - np.repeat(roots, sizes)),
            right=np.where(left < 0, -1, right - np.repeat(roots, sizes)),
            feature=feature,
            threshold=columns[3].astype(np.float32).astype(np.float64),
            comparison="float32 <=",
            missing_left=missing_left > 0,
            scores=np.array(self.leaf_values)[self.leaves],
            category_set=category_set,
            left_categories=left_categories,
        )

    def _add_symmetric_tree(self, tree_index: int, tree: Mapping[str, Any], tree_count: int) -> int:
        splits = tree["splits"] or ()
        levels = [(self._get_condition(split, tree_index, bit), bit) for bit, split in enumerate(splits)]
        # The order of a symmetric tree's levels is free. With combinations last, the fewest nodes are copied.
        levels.sort(key=lambda level: len(level[0].variables))
        first_leaf = len(self.leaf_values)
        self.leaf_values += np.reshape(tree["leaf_values"], (2 ** len(splits), -1)).tolist()
        if levels and len(levels[-1][0].variables) > 1:
            self.node_limit = MAX_NODE_COUNT * (tree_index + 1) / tree_count + NODE_COUNT_ALLOWANCE
        else:
            self.node_limit = math.inf
        return self._add_levels(levels, first_leaf, {})

    def _add_levels(self, levels: Sequence[tuple[_Condition, int]], leaf: int, box: Box) -> int:
        if not levels:
            return self._add_node(leaf)
        condition, bit = levels[0]
        step = condition.find_next_step(box)
        if isinstance(step, bool):
            return self._add_levels(levels[1:], leaf + (step << bit), box)
        node = self._add_node(-1)
        left = self._add_levels(levels, leaf, box | {step.variable: step.left_values})
        right = self._add_levels(levels, leaf, box | {step.variable: step.right_values})
        self._set_split(node, left, right, step.variable, step.left_values)
        return node

    def _add_subtree(self, tree: Mapping[str, Any]) -> int:
        """Add a node of a tree with grow_policy "Depthwise" or "Lossguide", and its descendants."""
        if "value" in tree:
            self.leaf_values.append(np.atleast_1d(tree["value"]).tolist())
            return self._add_node(len(self.leaf_values) - 1)
        if tree["split"]["split_type"] != "FloatFeature":
            raise Unsupported("cfbench reads CatBoost's categorical splits only with grow_policy='SymmetricTree'")
        node = self._add_node(-1)
        left, right = self._add_subtree(tree["left"]), self._add_subtree(tree["right"])
        self._set_split(node, left, right, self.split_variables[tree["split"]["split_index"]][0], (0,))
        return node

    def _add_node(self, leaf: int) -> int:
        if len(self.leaves) > self.node_limit:
            raise Unsupported(
                f"this CatBoost model splits on feature combinations, and its node table would need over "
                f"{MAX_NODE_COUNT:,} nodes; {COMBINATION_ADVICE}"
            )
        self.leaves.append(leaf)
        return len(self.leaves) - 1

    def _set_split(self, node: int, left: int, right: int, variable: Variable, left_values: tuple[int, ...]) -> None:
        column, border = variable
        if border is not None:
            self.splits.append((node, left, right, column, border, self.is_missing_left[column], -1))
            return
        category_set = self.category_sets.setdefault(left_values, len(self.category_sets))
        self.splits.append((node, left, right, column, 0.0, self.code_counts[column] - 1 in left_values, category_set))

    def _get_condition(self, split: Mapping[str, Any], tree_index: int, bit: int) -> _Condition:
        if (index := split["split_index"]) not in self.conditions:
            variables = self.split_variables[index]
            is_numeric = split["split_type"] == "FloatFeature"
            truth = np.array([False, True]) if is_numeric else self._read_truth_table(variables, tree_index, bit)
            self.conditions[index] = _Condition(variables, truth)
        return self.conditions[index]

    def _read_truth_table(self, variables: tuple[Variable, ...], tree_index: int, bit: int) -> Bools:
        shape = [self.code_counts[column] if border is None else 2 for column, border in variables]
        if len(variables) > 1 and math.prod(shape) > MAX_COMBINATION_SIZE:
            raise Unsupported(
                f"this CatBoost model splits on a feature combination with {math.prod(shape):,} values; "
                + COMBINATION_ADVICE
            )
        if variables not in self.grids:
            self.grids[variables] = self.evaluate_grid(variables, np.indices(shape).reshape(len(shape), -1))
        return np.reshape(self.grids[variables](tree_index) >> bit & 1 == 1, shape)


def _list_split_variables(features: Mapping[str, Any]) -> list[tuple[Variable, ...]]:
    """Return the variables of each `split_index`, which counts borders, one-hot values, then statistics' borders."""
    numeric, categorical = features.get("float_features", ()), features.get("categorical_features", ())

    def get_variable(element: Mapping[str, Any]) -> Variable:
        if "float_feature_index" in element:
            return Variable(numeric[element["float_feature_index"]]["flat_feature_index"], element["border"])
        return Variable(categorical[element["cat_feature_index"]]["flat_feature_index"])

    variables: list[tuple[Variable, ...]] = [
        (Variable(feature["flat_feature_index"], border),) for feature in numeric for border in feature["borders"] or ()
    ]
    for feature in categorical:
        variables += [(Variable(feature["flat_feature_index"]),)] * len(feature.get("values", ()))
    for statistic in features.get("ctrs", ()):
        variables += [tuple(dict.fromkeys(map(get_variable, statistic["elements"])))] * len(statistic["borders"])
    return variables
