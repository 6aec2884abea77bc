"""scikit-learn's fitted tree models.

A value goes left when it is <= the threshold. It is first rounded to float32, except in histogram gradient boosting.
A tie goes to the first class, except in gradient boosting. A set of categories goes left.
"""

import copy
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfbench import Bools, DecisionRule, Floats, NodeTable, TreeMixture, Unsupported
from cfbench_model_adapters.assembly import (
    TreeArrays,
    assemble_boosted_table,
    assemble_table,
    enumerate_category_sets,
    expand_to_class_columns,
    unpack_bitsets,
)
from cfbench_model_adapters.common import (
    EstimatorModel,
    convert_to_fitted_input,
    expand_binary_margins,
    get_column_names,
    get_known_labels,
    inherits_prediction,
    is_instance,
    is_regressor,
    make_multi_output_error,
    make_not_fitted_error,
    serialize_state,
)

if TYPE_CHECKING:
    import pandas as pd

HASHED_SPLIT = 2
MEMBER_ATTRIBUTES = ("tree_", "estimators_", "_predictors")


class SklearnModel(EstimatorModel):
    """Base class for scikit-learn's fitted tree models."""

    n_features: int

    def __init__(self, native: Any) -> None:
        if not any(hasattr(native, name) for name in MEMBER_ATTRIBUTES):
            raise make_not_fitted_error(native)
        if getattr(native, "n_outputs_", 1) > 1:
            raise make_multi_output_error(native)
        self.native = native
        self.is_regressor = is_regressor(native)
        self.classes = np.empty(0) if self.is_regressor else native.classes_
        self.n_features = native.n_features_in_
        self.feature_names = get_column_names(native)

    def _call_optimized(self, method: str, frame: pd.DataFrame) -> Any:
        estimator = copy.copy(self.native)
        # With n_jobs > 1, a forest sums its trees in completion order, which changes ties.
        estimator.n_jobs, estimator.verbose = 1, 0
        if self.categories():
            return getattr(estimator, method)(convert_to_fitted_input(frame, estimator, self.container))
        # The columns are matched already, and checking a frame's names takes longer than a small model does.
        vars(estimator).pop("feature_names_in_", None)
        return self._call_on_matrix(estimator, method, self.encode(frame))

    def _call_on_matrix(self, estimator: Any, method: str, matrix: Floats) -> Any:
        """Call `method` on `estimator`, a shallow copy of the model that may be modified."""
        return getattr(estimator, method)(matrix)

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        return self.convert_predictions(self._call_optimized("predict", frame))

    def probabilities(self, frame: pd.DataFrame) -> Floats:
        return np.asarray(self._call_optimized("predict_proba", frame))

    def margins(self, frame: pd.DataFrame) -> Floats:
        return expand_binary_margins(self._call_optimized("decision_function", frame))

    def categories(self) -> Mapping[int, Sequence[Hashable]]:
        return _get_native_categories(self.native)

    def _get_members(self) -> list[Any]:
        return list(getattr(self.native, "estimators_", [self.native]))

    def _get_member_arrays(self, member: Any) -> Iterable[Any]:
        """Return the arrays that determine a member's predictions."""
        state = member.tree_.__getstate__()
        return state["nodes"], state["values"]

    def fingerprint(self) -> Hashable | None:
        try:
            checksums = tuple(
                zlib.crc32(array) for member in self._get_members() for array in self._get_member_arrays(member)
            )
        except AttributeError:  # The members are not trees.
            return None
        state = serialize_state(
            {name: value for name, value in vars(self.native).items() if name not in MEMBER_ATTRIBUTES}
        )
        return state and (checksums, state)

    def _read_trees(self) -> TreeArrays:
        """Return the members' nodes, with their `value` arrays as scores."""
        members = self._get_members()
        for member in members:
            if not is_instance(member, "sklearn.tree", "BaseDecisionTree"):
                raise Unsupported(f"the members of this ensemble are {type(member).__name__}, which are not trees")
        states = [member.tree_.__getstate__() for member in members]
        left, right, feature, threshold, missing_left = (
            np.concatenate([state["nodes"][field] for state in states])
            for field in ("left_child", "right_child", "feature", "threshold", "missing_go_to_left")
        )
        sizes = np.array([len(state["nodes"]) for state in states])
        values = np.concatenate([state["values"][:, 0] for state in states])
        trees = TreeArrays(sizes, left, right, feature, threshold, "float32 <=", missing_left, values)
        if not (categories := self.categories()):
            return trees
        nodes = np.concatenate([state["nodes"] for state in states])
        is_set = (left >= 0) & (nodes["split_kind"] > 0)
        width = max(map(len, categories.values())) + 1
        return replace(
            trees,
            category_set=enumerate_category_sets(is_set),
            left_categories=_read_left_categories(nodes[is_set], width),
        )


class ForestModel(SklearnModel):
    """The mean of the leaves' class fractions or values. A single tree is a forest of one."""

    def _call_on_matrix(self, estimator: Any, method: str, matrix: Floats) -> Any:
        """Sum the trees in the library's order. Its own loop takes 20 times as long for a few rows."""
        single = matrix.astype(np.float32)
        is_forest = is_instance(estimator, "sklearn.ensemble._forest", "BaseForest")
        if not (is_forest and np.isfinite(single).all()):
            return super()._call_on_matrix(estimator, method, matrix)
        totals: Any = sum(member.tree_.predict(single) for member in estimator.estimators_)
        means = totals / len(estimator.estimators_)
        return estimator.classes_[means.argmax(axis=1)] if method == "predict" and not self.is_regressor else means

    def margins(self, frame: pd.DataFrame) -> Floats:
        return self.probabilities(frame)

    def trees(self) -> NodeTable:
        trees = self._read_trees()
        rule = DecisionRule("values" if self.is_regressor else "fractions", divisor=len(trees.sizes))
        return assemble_table(trees, np.zeros(trees.scores.shape[1]), rule, self)


class BaggedTreesModel(ForestModel):
    """Bagging over single trees: a forest in which each tree has its own subset of the columns."""

    @staticmethod
    def can_wrap(native: Any) -> bool:
        """Return whether each member of a bagging estimator is a tree that has all classes and only numeric splits."""
        return all(
            inherits_prediction(member, "sklearn.tree", "DecisionTreeClassifier", "DecisionTreeRegressor")
            and getattr(member, "n_classes_", None) == getattr(native, "n_classes_", None)
            and not _get_native_categories(member)
            for member in native.estimators_
        )

    def _read_trees(self) -> TreeArrays:
        trees = super()._read_trees()
        columns = np.array(self.native.estimators_features_)
        tree_index = np.repeat(np.arange(len(trees.sizes)), trees.sizes)
        return replace(trees, feature=columns[tree_index, np.maximum(trees.feature, 0)])


class _UncheckedTree(NamedTuple):
    """A tree that skips input validation, which its ensemble has done and which dominates a small call's time."""

    tree: Any

    def predict(self, matrix: Floats) -> Any:
        return self.tree.predict(matrix, check_input=False)


class AdaBoostModel(SklearnModel):
    """SAMME: each tree gives its whole weight to the majority class of its leaf. A regressor takes their median."""

    def categories(self) -> Mapping[int, Sequence[Hashable]]:
        return _get_native_categories(self.native.estimators_[0])

    def _call_on_matrix(self, estimator: Any, method: str, matrix: Floats) -> Any:
        if all(
            inherits_prediction(member, "sklearn.tree", "DecisionTreeClassifier") for member in estimator.estimators_
        ):
            estimator.estimators_ = [*map(_UncheckedTree, estimator.estimators_)]
            matrix = matrix.astype(np.float32)
        return super()._call_on_matrix(estimator, method, matrix)

    def margins(self, frame: pd.DataFrame) -> Floats:
        # The library also takes weight / (K - 1) from each other class, and for two classes reports the difference.
        return super().margins(frame) * (1 - 1 / len(self.classes))

    def build_tree_mixture(self) -> TreeMixture | None:
        if not self.is_regressor:
            return None
        rule = DecisionRule("values")
        table = assemble_table(self._read_trees(), np.zeros(1), rule, self)
        members = tuple(table.select_trees(index, index + 1) for index in range(len(table.roots)))
        weights = self.native.estimator_weights_[: len(members)]
        return TreeMixture(members, weights / weights.sum(), rule, "median")

    def trees(self) -> NodeTable:
        if self.is_regressor:
            raise Unsupported("AdaBoostRegressor predicts a weighted median, which is no sum of trees")
        trees, weights = self._read_trees(), self.native.estimator_weights_
        votes = np.repeat(weights[: len(trees.sizes)], trees.sizes)
        scores = expand_to_class_columns(votes, trees.scores.argmax(axis=1), len(self.classes))
        rule = DecisionRule("votes", divisor=float(weights.sum()), slope=2.0)
        return assemble_table(replace(trees, scores=scores), np.zeros(len(self.classes)), rule, self)


class GradientBoostingModel(SklearnModel):
    """The prior, plus the learning rate times each leaf."""

    def _get_members(self) -> list[Any]:
        return list(self.native.estimators_.ravel())

    def trees(self) -> NodeTable:
        initial_estimator = self.native.init_
        if initial_estimator != "zero" and not (
            is_instance(initial_estimator, "sklearn.dummy", "DummyClassifier", "DummyRegressor")
            and initial_estimator.strategy != "stratified"
        ):
            raise Unsupported(
                f"a custom `init` ({type(initial_estimator).__name__}) gives each row a different initial score"
            )
        prior = self.native._raw_predict_init(np.zeros((1, self.n_features), dtype=np.float32))[0]
        trees = self._read_trees()
        if self.is_regressor:
            rule = DecisionRule("values")
        else:
            rule = DecisionRule("margins", tie_class=1, slope=2.0 if self.native.loss == "exponential" else 1.0)
        leaf_scores = self.native.learning_rate * trees.scores[:, 0]
        return assemble_boosted_table(replace(trees, scores=leaf_scores), prior, rule, self)


class HistogramModel(SklearnModel):
    """The baseline plus each leaf. Its trees number the categorical features first."""

    def _get_members(self) -> list[Any]:
        return [predictor for round_predictors in self.native._predictors for predictor in round_predictors]

    def _get_member_arrays(self, member: Any) -> Iterable[Any]:
        return member.nodes, member.raw_left_cat_bitsets

    def trees(self) -> NodeTable:
        members, categories = self._get_members(), self.categories()
        nodes = np.concatenate([member.nodes for member in members])
        sizes = np.array([len(member.nodes) for member in members])
        left, right = (np.where(nodes["is_leaf"], -1, nodes[side].astype(np.int64)) for side in ("left", "right"))
        column = np.array(sorted(range(self.n_features), key=lambda position: position not in categories))
        counts = np.array([len(member.raw_left_cat_bitsets) for member in members])
        set_index = np.repeat(np.cumsum(counts) - counts, sizes) + nodes["bitset_idx"]
        trees = TreeArrays(
            sizes=sizes,
            left=left,
            right=right,
            feature=column[nodes["feature_idx"]],
            threshold=nodes["num_threshold"],
            comparison="float64 <=",
            missing_left=nodes["missing_go_to_left"],
            scores=nodes["value"],
            category_set=np.where(nodes["is_categorical"], set_index, -1),
            left_categories=unpack_bitsets(np.concatenate([member.raw_left_cat_bitsets for member in members])),
        )
        rule = DecisionRule("margins")
        if self.is_regressor:
            rule = DecisionRule("values", link=np.exp if self.native.loss in ("poisson", "gamma") else None)
        return assemble_boosted_table(trees, self.native._baseline_prediction[0], rule, self)


def _get_native_categories(estimator: Any) -> dict[int, list[Hashable]]:
    """Return the labels that an estimator with categorical splits encodes, by column index."""
    if getattr(estimator, "is_categorical_", None) is None:
        return {}
    _, encoder, _ = estimator._preprocessor.transformers_[0]
    positions = np.flatnonzero(estimator.is_categorical_).tolist()
    return dict(zip(positions, map(get_known_labels, encoder.categories_), strict=True))


def _read_left_categories(nodes: Any, width: int) -> Bools:
    """Return, for each categorical split in `nodes`, which of `width` category codes go left."""
    from_bitset = unpack_bitsets(nodes["left_cat_bitset"], width)
    # A random split stores a seed instead of a bitset, and sends a category left if its lowbias32 hash is odd.
    hashes = nodes["left_cat_bitset"][:, :1] ^ np.arange(width, dtype=np.uint32)
    hashes = (hashes ^ hashes >> 16) * np.uint32(0x7FEB352D)
    hashes = (hashes ^ hashes >> 15) * np.uint32(0x846CA68B)
    return np.where(nodes["split_kind"][:, None] == HASHED_SPLIT, (hashes ^ hashes >> 16) & 1 == 1, from_bitset)
