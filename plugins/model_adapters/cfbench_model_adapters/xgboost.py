"""XGBoost's classifiers, regressors and boosters.

A value is rounded to float32 and goes left when it is < the threshold; a set of categories goes right. The margin
is the base score plus each tree in order, added in float32. After early stopping the classifier uses the best
rounds, and a bare Booster all of them. An entry that is absent from a sparse matrix is missing.
"""

import math
import re
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

import cfbench
from cfbench import Bools, DecisionRule, Floats, InputError, NodeTable, Unsupported
from cfbench_model_adapters.assembly import TreeArrays, assemble_boosted_table, assemble_table, enumerate_category_sets
from cfbench_model_adapters.common import (
    EstimatorModel,
    check_node_indices,
    describe_error,
    expand_binary_margins,
    expand_binary_probabilities,
    inherits_prediction,
    is_instance,
    is_numeric,
    is_regressor,
    make_multi_output_error,
    make_not_fitted_error,
)
from cfbench_model_adapters.exporting import export_with
from cfbench_model_adapters.fitting import FittingAdapter, fit_booster, get_category_columns
from cfbench_model_adapters.links import compute_exp, compute_sigmoid

if TYPE_CHECKING:
    import pandas as pd

LOGISTIC_OBJECTIVES = ("binary:logistic", "reg:logistic")
# The margin above which class 1 is predicted. In float32, a smaller one has a sigmoid of exactly 0.5.
DECISION_THRESHOLDS = dict.fromkeys(LOGISTIC_OBJECTIVES, 1.5 * 2.0**-24) | {
    "binary:logitraw": 0.5,
    "binary:hinge": 0.0,
    "multi:softprob": 0.0,
    "multi:softmax": 0.0,
}
REGRESSION_LINKS: dict[str, Callable[[Floats], Floats] | None] = {
    **dict.fromkeys(("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror")),
    **dict.fromkeys(("reg:quantileerror", "reg:expectileerror")),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), compute_exp),
    **dict.fromkeys(LOGISTIC_OBJECTIVES, compute_sigmoid),
}
# The booster's own parameters, which the classifier passes on.
BOOSTER_PARAMETERS = (
    "eta", "alpha", "lambda", "min_split_loss", "nthread", "seed", "updater", "max_cached_hist_node",
    "rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type",
)  # fmt: skip


class XGBoostModel(EstimatorModel):
    """A fitted XGBoost estimator or `Booster`.

    Parameters
    ----------
    native : XGBModel or Booster
    classes : ndarray, optional
        The class labels, which XGBoost does not store.
    labels : mapping of int to list, optional
        The category labels by column index, where they differ from those that XGBoost stores.
    """

    n_features: int
    is_loaded = False
    """Whether the model was loaded from a file, so that the user's input dtypes are unknown."""

    def __init__(
        self, native: Any, classes: NDArray[Any] | None = None, labels: Mapping[int, list[Any]] | None = None
    ) -> None:
        self.native = native
        self._is_booster = is_instance(native, "xgboost", "Booster")
        try:
            self.n_features = self._booster.num_features()
        except ValueError:
            raise make_not_fitted_error(native) from None
        learner = from_json(self._booster.save_config())["learner"]
        self._objective: str = learner["objective"]["name"]
        self._is_linear: bool = learner["gradient_booster"]["name"] == "gblinear"
        if int(learner["learner_model_param"]["num_target"]) > 1:
            raise make_multi_output_error(native)
        if self._is_booster and self._objective not in DECISION_THRESHOLDS | REGRESSION_LINKS:
            raise Unsupported(f"this Booster has objective={self._objective!r}, which is no classifier or regressor")
        self.is_regressor = self._objective not in DECISION_THRESHOLDS if self._is_booster else is_regressor(native)
        class_count = 0 if self.is_regressor else max(int(learner["learner_model_param"]["num_class"]), 2)
        self.classes = np.arange(class_count) if classes is None else classes
        self.feature_names = tuple(self._booster.feature_names or ()) or None
        self.missing_value = np.nan if self._is_booster or native.missing is None else float(native.missing)
        self._has_given_labels = bool(labels)
        if labels is not None:
            self._labels = labels

    @cached_property
    def _labels(self) -> Mapping[int, list[Any]]:
        return _read_stored_labels(self._booster)

    @property
    def distinguishes_stored_zeros(self) -> bool:
        return True

    @property
    def _booster(self) -> Any:
        return self.native if self._is_booster else self.native.get_booster()

    @property
    def _round_count(self) -> int:
        """The number of boosting rounds used in prediction; 0 means all."""
        best_round = None if self._is_booster else self._booster.attr("best_iteration")
        return 0 if best_round is None or self._is_linear else int(best_round) + 1

    def _predict_matrix(self, matrix: Floats, predict_type: str) -> Floats:
        if self.container.kind == "sparse":
            matrix = np.where(matrix == 0, np.nan, matrix)
        if self._is_linear:
            from xgboost import DMatrix

            data = DMatrix(matrix, missing=self.missing_value)
            return np.asarray(
                self._booster.predict(data, output_margin=predict_type == "margin", validate_features=False)
            )
        predictions: Floats = self._booster.inplace_predict(
            matrix,
            iteration_range=(0, self._round_count),
            predict_type=predict_type,
            missing=self.missing_value,
            validate_features=False,
        )
        return predictions

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        return self._convert_booster_output(self._predict_matrix(self.encode(frame), "value"))

    def _convert_booster_output(self, values: Floats) -> NDArray[Any]:
        """Convert the result of `Booster.predict` to class indices, or to a regressor's values."""
        if self.is_regressor:
            return self.convert_predictions(values)
        if values.ndim == 2:
            return np.asarray(values.argmax(axis=1))
        return (values if self._objective == "multi:softmax" else values > 0.5).astype(np.int64)

    def export_files(self) -> Mapping[str, bytes]:
        return export_with(self.native.save_model, "model.json")

    def convert_input(self, frame: pd.DataFrame) -> Any:
        """Return the user's container, or category codes if it holds labels that XGBoost would reject."""
        if not self._can_predict_labels(frame):
            return self.encode(frame)
        if self.container.kind in ("array", "sparse") and is_numeric(frame) and not self._is_linear:
            return self.container.convert_frame(frame)
        named = frame.set_axis(self._booster.feature_names or range(frame.shape[1]), axis=1)
        is_polars = self.container.kind == "polars" and not self._labels
        return self.container.convert_frame(named) if is_polars or self.container.kind == "sparse" else named

    def _can_predict_labels(self, frame: pd.DataFrame) -> bool:
        """Return whether each column has a numeric dtype, or a category dtype with the stored labels."""
        for position, dtype in enumerate(frame.dtypes.tolist()):
            if labels := self._labels.get(position):
                if self._has_given_labels or dtype.name != "category" or dtype.categories.tolist() != labels:
                    return False
            elif dtype.kind not in "biuf":
                return False
        return True

    def call_native(self, method: str, frame: pd.DataFrame) -> NDArray[Any]:
        data = frame.to_numpy(np.float64) if self._is_equivalent_to_array(frame) else self.convert_input(frame)
        if not self._is_booster:
            return self._call_estimator(method, data)
        from xgboost import DMatrix

        matrix = DMatrix(data, missing=self.missing_value, enable_categorical=True)
        return np.asarray(self.native.predict(matrix, validate_features=False))

    def _is_equivalent_to_array(self, frame: pd.DataFrame) -> bool:
        """Return whether XGBoost reads `frame` as it reads a float64 array, which it converts up to 100 times faster.

        It rounds each NumPy number to float32, whatever its column's dtype. A linear booster requires the names.
        """
        if self.container.kind not in ("pandas", "other") or self._is_linear or self._labels:
            return False
        return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes.tolist()))

    def predict_native(self, frame: pd.DataFrame) -> NDArray[Any]:
        values = self.call_native("predict", frame)
        return (
            self._convert_booster_output(values)
            if self._is_booster or self.is_regressor or values.ndim == 2
            else values.astype(np.int64)
        )

    def predict_proba_native(self, frame: pd.DataFrame) -> Floats | None:
        if self._objective not in (*LOGISTIC_OBJECTIVES, "multi:softprob"):
            return None
        return expand_binary_probabilities(self.call_native("predict_proba", frame))

    def get_missing_intervals(self, frame: pd.DataFrame) -> Floats | None:
        return np.zeros((self.n_features, 2)) if self.container.kind == "sparse" else None

    def check_training_data(self, train: pd.DataFrame) -> None:
        """Reject integer labels that could be mistaken for codes: files of XGBoost 3.0 and older store no labels."""
        if not (self.is_loaded and self.feature_names):
            return
        for position, labels in self._labels.items():
            column: pd.Series[Any] = train.iloc[:, position]
            if labels or column.dtype.kind not in "iuf":
                continue
            values = sorted(column.dropna().unique().tolist())
            if values != list(range(len(values))):
                raise InputError(
                    f"this XGBoost file does not record the categories of column {column.name!r} (version 3.0 and "
                    f"older never do), and its values, {values[0]:g} to {values[-1]:g}, are not the codes 0 to "
                    f"{len(values) - 1}. Replace each value by its position among the categories of training, or "
                    "call cfbench.explain with the column in pandas' category dtype."
                )

    def probabilities(self, frame: pd.DataFrame) -> Floats:
        if self._objective == "multi:softmax":
            from scipy.special import softmax

            return np.asarray(softmax(self.margins(frame), axis=1))
        if self._objective not in (*LOGISTIC_OBJECTIVES, "multi:softprob"):
            raise Unsupported(f"the objective {self._objective} gives no probabilities")
        return expand_binary_probabilities(self._predict_matrix(self.encode(frame), "value"))

    def margins(self, frame: pd.DataFrame) -> Floats:
        return expand_binary_margins(self._predict_matrix(self.encode(frame), "margin"))

    def categories(self) -> Mapping[int, Sequence[Hashable]]:
        return self._labels

    def encode(self, frame: pd.DataFrame) -> Floats:
        labels = {
            position: known_labels or _get_column_labels(frame.iloc[:, position])
            for position, known_labels in self._labels.items()
        }
        matrix = self.with_codes(frame, labels)
        if any(labels.values()) and (has_no_code := np.isnan(matrix)).any():
            for row, position in np.argwhere(has_no_code & frame.notna().to_numpy())[:1].tolist():
                unknown = cfbench.unknown_name("category", frame.iat[row, position], labels.get(position, ()))
                raise InputError(f"column {frame.columns[position]!r}, as XGBoost knows it: {unknown}")
        return matrix

    def set_missing_value(self, value: float) -> None:
        self.missing_value = value
        if hasattr(self.native, "missing"):
            self.native.missing = value

    def fingerprint(self) -> Hashable | None:
        return bytes(self._booster.save_raw("ubj")), repr(self.missing_value)

    def _build_rule(self) -> DecisionRule:
        if self._objective not in (REGRESSION_LINKS if self.is_regressor else DECISION_THRESHOLDS):
            raise Unsupported(f"cfbench cannot read an {type(self.native).__name__} with objective={self._objective!r}")
        if self.is_regressor:
            return DecisionRule("values", single_precision=True, link=REGRESSION_LINKS[self._objective])
        return DecisionRule("margins", threshold=DECISION_THRESHOLDS[self._objective], single_precision=True)

    def trees(self) -> NodeTable:
        if self._is_linear:
            raise Unsupported("a linear booster (gblinear) has no trees")
        rule = self._build_rule()
        learner = from_json(self._booster.save_raw("json"))["learner"]
        booster = learner["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        members = model["trees"][: model["iteration_indptr"][self._round_count or -1]]
        trees = _read_trees(members)
        # Dart's weights moved into the model in version 3.3.
        if weights := booster.get("weight_drop") or model.get("weight_drop"):
            weight = np.repeat(np.array(weights[: len(members)], dtype=np.float32), trees.sizes)
            trees = replace(trees, scores=(trees.scores.T * weight).T)
        base = np.atleast_1d(np.array(from_json(learner["learner_model_param"]["base_score"]), dtype=np.float32))
        if self._objective in LOGISTIC_OBJECTIVES:
            base = np.array([-math.log(1 / base[0] - 1)], dtype=np.float32)
        elif rule.link is compute_exp:
            base = np.array([math.log(base[0])], dtype=np.float32)
        elif self._objective.startswith("multi"):
            base = np.broadcast_to(base, len(self.classes))
        if trees.scores.ndim == 2:
            return assemble_table(trees, base, rule, self)
        return assemble_boosted_table(
            trees, base, rule, self, np.array(model["tree_info"][: len(members)], dtype=np.int64)
        )


def _read_trees(members: list[dict[str, Any]]) -> TreeArrays:
    def concatenate_field(key: str, dtype: type = np.int64) -> NDArray[Any]:
        return np.fromiter(chain.from_iterable(tree[key] for tree in members), dtype=dtype)

    sizes = np.array([len(tree["left_children"]) for tree in members], dtype=np.int64)
    left, right, conditions = (
        concatenate_field("left_children"),
        concatenate_field("right_children"),
        concatenate_field("split_conditions", np.float32),
    )
    scores = conditions
    if members and (width := int(members[0]["tree_param"]["size_leaf_vector"])) > 1:
        # A leaf with a score for each class stores its row index in `leaf_weights` as its right child.
        counts = np.array([len(tree["leaf_weights"]) // width for tree in members])
        row = np.repeat(np.cumsum(counts) - counts, sizes) + np.where(left < 0, right, 0)
        scores = concatenate_field("leaf_weights", np.float32).reshape(-1, width)[row]
    trees = TreeArrays(
        sizes=sizes,
        left=left,
        right=right,
        feature=concatenate_field("split_indices"),
        threshold=conditions.astype(np.float64),
        comparison="float32 <",
        missing_left=concatenate_field("default_left", bool),
        scores=scores,
    )
    set_counts = [len(tree["categories_nodes"]) for tree in members]
    if not any(set_counts):
        return trees
    is_set: Bools = np.zeros(len(left), dtype=bool)
    is_set[np.repeat(np.cumsum(sizes) - sizes, set_counts) + concatenate_field("categories_nodes")] = True
    codes, set_sizes = concatenate_field("categories"), concatenate_field("categories_sizes")
    left_categories = np.ones((len(set_sizes), codes.max(initial=0) + 2), dtype=bool)
    left_categories[np.repeat(np.arange(len(set_sizes)), set_sizes), codes] = False
    return replace(trees, category_set=enumerate_category_sets(is_set), left_categories=left_categories)


def _read_stored_labels(booster: Any) -> dict[int, list[Any]]:
    """Return the labels of each categorical column; empty if the model was trained on codes or stores none."""
    labels: dict[int, list[Any]] = {index: [] for index, kind in enumerate(booster.feature_types or ()) if kind == "c"}
    if not labels or (stored := booster.get_categories(export_to_arrow=True)).empty():
        return labels
    columns = stored.to_arrow()
    for position in labels:
        if (array := columns[position][1]) is not None:
            labels[position] = array.to_pylist()
    return labels


def _get_column_labels(column: pd.Series) -> list[Any]:
    """Return the labels for a column that has none stored: XGBoost then uses the category dtype's codes."""
    if column.dtype.name == "category":
        return list(column.cat.categories)
    if column.dtype.kind not in "biuf":
        raise InputError(
            f"this XGBoost model does not record the categories of column {column.name!r} (version 3.0 and older "
            "never do); give the column pandas' category dtype, as in training"
        )
    return []


class XGBoost(FittingAdapter):
    """XGBoost's XGBClassifier and XGBRegressor; also reads a Booster, and its JSON and UBJ files."""

    name = "xgboost"
    libraries = ("xgboost",)
    unsaved_attributes = ("classes", "missing_value")

    def wrap(self, native: Any) -> cfbench.Model | None:
        # XGBoost loads its estimators lazily, so they are looked up in their own module, if that is imported.
        is_estimator = inherits_prediction(native, "xgboost.sklearn", "XGBClassifier", "XGBRegressor")
        is_supported = is_estimator or is_instance(native, "xgboost", "Booster")
        return XGBoostModel(native) if is_supported else None

    def get_parameter_names(self) -> Collection[str]:
        from xgboost.sklearn import XGBClassifier

        return [*XGBClassifier().get_params(), *BOOSTER_PARAMETERS]

    def check_values(self, params: Mapping[str, Any]) -> None:
        if type(rounds := params.get("n_estimators", 1)) is not int or rounds < 1:
            raise ValueError("n_estimators must be a positive integer")
        self.fit_trial_round(params, round_parameters=["n_estimators"])

    def fit_native(self, features: pd.DataFrame, training: cfbench.Training) -> cfbench.Model:
        from xgboost.sklearn import XGBClassifier, XGBRegressor

        labels = get_category_columns(features)
        # XGBoost stores only string and integer category labels.
        for position, known_labels in labels.items():
            if {type(label) for label in known_labels} not in ({str}, {int}):
                features = features.copy(deep=False)
                features.isetitem(position, features.iloc[:, position].cat.rename_categories(range(len(known_labels))))
        defaults = {"n_jobs": 1, "verbosity": 0, "enable_categorical": bool(labels)}
        seed = {} if "seed" in training.params else {"random_state": training.seed}
        params = defaults | seed | dict(training.params)
        if training.is_regression:
            regressor = fit_booster(XGBRegressor(**params), features, training.labels, training, verbose=False)
            return XGBoostModel(regressor, labels=labels)
        classes, codes = np.unique(training.labels, return_inverse=True)
        classifier = fit_booster(XGBClassifier(**params), features, codes, training, verbose=False)
        return XGBoostModel(classifier, classes, labels)

    def load(self, content: bytes, file_name: str, trust_pickle: bool) -> Any | None:
        content = content.strip()
        if not (content.startswith(b"{") and re.search(rb'["\x07]learner', content[:256])):
            return None
        # XGBoost reads past the end of a truncated UBJ file. A complete file ends with its version.
        if content.startswith(b"{L") and not re.search(rb"\x07version\[#L\0{7}\x03(i.){3}}$", content[-64:], re.S):
            raise InputError(f"{file_name} is a truncated XGBoost model")
        from xgboost import Booster

        try:
            with warnings.catch_warnings(action="ignore"):
                native = Booster(model_file=bytearray(content))
                # A file saved by an estimator loads as that estimator, which predicts with `best_iteration`.
                if match := re.search("classifier|regressor", native.attr("scikit_learn") or ""):
                    # Importing these also imports scikit-learn, which a bare booster does not need.
                    from xgboost.sklearn import XGBClassifier, XGBRegressor

                    native = XGBClassifier() if match[0] == "classifier" else XGBRegressor()
                    native.load_model(bytearray(content))
            check_node_indices(self.wrap, native)
        except (ValueError, LookupError) as error:
            raise InputError(f"{file_name} is not a valid XGBoost model: {describe_error(error)}") from error
        model = XGBoostModel(native)
        model.is_loaded = True
        return model
