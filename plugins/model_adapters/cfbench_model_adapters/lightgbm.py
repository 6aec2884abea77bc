"""LightGBM's classifiers, regressors and boosters.

A float64 goes left when it is <= the threshold, and any value within 1e-35 of zero is read as zero. A set of categories
goes left. Leaves include the prior and the learning rate; in `rf` mode they are averaged. After early stopping, both
the classifier and a Booster use the best rounds. An array of integers is rounded to float32.
"""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import cfbench
from cfbench import Bools, DecisionRule, Floats, InputError, NodeTable, Unsupported
from cfbench_model_adapters.assembly import TreeArrays, assemble_boosted_table, enumerate_category_sets, unpack_bitsets
from cfbench_model_adapters.common import (
    EstimatorModel,
    check_node_indices,
    describe_error,
    expand_binary_margins,
    expand_binary_probabilities,
    inherits_prediction,
    is_instance,
    is_regressor,
    make_not_fitted_error,
)
from cfbench_model_adapters.fitting import FittingAdapter, fit_booster
from cfbench_model_adapters.links import compute_exp, compute_sigmoid, compute_signed_square

if TYPE_CHECKING:
    import pandas as pd

CLASS_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
REGRESSION_LINKS: dict[str, Callable[[Floats], Floats] | None] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape")),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), compute_exp),
}
ZERO_TOLERANCE = float(np.float32(1e-35))
# In float64, a smaller margin has a sigmoid of exactly 0.5.
MIN_DECISIVE_MARGIN = 1.5 * 2.0**-53
# The bits of a split's `decision_type`.
CATEGORICAL, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
# Below this row count, thread startup takes longer than the prediction.
MIN_ROWS_FOR_THREADS = 1000


class LightGBMModel(EstimatorModel):
    """A fitted LightGBM estimator or `Booster`."""

    n_features: int

    def __init__(self, native: Any) -> None:
        self.native = native
        self._is_booster = is_instance(native, "lightgbm", "Booster")
        if not (self._is_booster or native.__sklearn_is_fitted__()):
            raise make_not_fitted_error(native)
        # With no trees in its range, the text has only the header and the parameters.
        header = self._booster.model_to_string(start_iteration=self._booster.current_iteration(), num_iteration=1)
        self._objective, *objective_options = _read_field(header, "objective").split() or ["custom"]
        self._slope = float(dict(option.partition(":")[::2] for option in objective_options).get("sigmoid", 1))
        self._has_sqrt_labels = "sqrt" in objective_options
        self._is_averaged = "\naverage_output\n" in header
        self.is_regressor = self._objective in REGRESSION_LINKS if self._is_booster else is_regressor(native)
        self.classes = np.empty(0) if self.is_regressor else self._read_classes()
        names = tuple(_read_field(header, "feature_names").split(" "))
        self.n_features = len(names)
        self.feature_names = None if all(name == f"Column_{index}" for index, name in enumerate(names)) else names
        self._categorical = _find_categorical_columns(header)

    def _read_classes(self) -> NDArray[Any]:
        if self._objective == "custom" or (self._is_booster and self._objective not in CLASS_OBJECTIVES):
            raise Unsupported(f"this LightGBM model's objective is {self._objective}, so it gives no classes")
        class_count = max(self._booster.num_model_per_iteration(), 2)
        classes: NDArray[Any] = np.arange(class_count) if self._is_booster else self.native.classes_
        if len(classes) != class_count:
            raise Unsupported(f"this LightGBM model scores {class_count} classes and was trained on {len(classes)}")
        return classes

    @property
    def _booster(self) -> Any:
        return self.native if self._is_booster else self.native.booster_

    @property
    def depends_on_dtypes(self) -> bool:
        return self.container.kind == "array"

    @property
    def _stops_early(self) -> bool:
        """Whether the classifier skips the remaining trees once a row's margin is large."""
        if self._is_booster or self.is_regressor:
            return False
        return str(getattr(self.native, "pred_early_stop", None)).lower() in ("true", "1", "+")

    def export_files(self) -> Mapping[str, bytes]:
        return {"model.txt": self._booster.model_to_string().encode()}

    def convert_input(self, frame: pd.DataFrame) -> Any:
        """Return the user's container, or category codes if it holds labels that LightGBM would reject."""
        dtypes, labels = frame.dtypes.tolist(), self._booster.pandas_categorical or []
        category_count = sum(dtype.name == "category" for dtype in dtypes)
        if category_count != len(labels) or not all(
            dtype.name == "category" or dtype.kind in "biuf" for dtype in dtypes
        ):
            return self.encode(frame)
        return frame if labels or self.container.kind == "other" else self.container.convert_frame(frame)

    def call_native(self, method: str, frame: pd.DataFrame) -> NDArray[Any]:
        # A search's `predict` takes no keywords.
        is_single_threaded = len(frame) < MIN_ROWS_FOR_THREADS and self.outer_estimator is None
        keywords = {"num_threads": 1} if is_single_threaded else {}
        if not self._is_booster:
            return self._call_estimator(method, self.convert_input(frame), **keywords)
        values = np.asarray(self.native.predict(self.convert_input(frame), **keywords))
        return values if self.is_regressor else expand_binary_probabilities(values)

    def predict_native(self, frame: pd.DataFrame) -> NDArray[Any]:
        values = self.call_native("predict", frame)
        if self._is_booster and not self.is_regressor:
            return np.asarray(values.argmax(axis=1))
        return self.convert_predictions(values)

    def get_missing_intervals(self, frame: pd.DataFrame) -> Floats | None:
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        is_zero_missing = _concatenate_field(text, "decision_type") & (CATEGORICAL | ZERO_IS_MISSING) == ZERO_IS_MISSING
        if not is_zero_missing.any():
            return None
        intervals = np.full((self.n_features, 2), np.nan)
        intervals[_concatenate_field(text, "split_feature")[is_zero_missing]] = -ZERO_TOLERANCE, ZERO_TOLERANCE
        return intervals

    def _predict_matrix(self, matrix: Floats, raw_score: bool = False) -> Floats:
        # num_threads=0 selects OpenMP's default.
        thread_count = 1 if len(matrix) < MIN_ROWS_FOR_THREADS else max(getattr(self.native, "n_jobs", 0) or 0, 0)
        return np.asarray(self._booster.predict(matrix, raw_score=raw_score, num_threads=thread_count))

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        if self.is_regressor:
            return self.convert_predictions(self._predict_matrix(self.encode(frame)))
        return np.asarray(self.probabilities(frame).argmax(axis=1))

    def probabilities(self, frame: pd.DataFrame) -> Floats:
        if self._stops_early:
            return self.call_native("predict_proba", frame)
        return expand_binary_probabilities(self._predict_matrix(self.encode(frame)))

    def margins(self, frame: pd.DataFrame) -> Floats:
        return expand_binary_margins(self._predict_matrix(self.encode(frame), raw_score=True)) / self._divisor

    @property
    def _divisor(self) -> int:
        best_round, rounds = self._booster.best_iteration, self._booster.current_iteration()
        return int(best_round if 0 < best_round < rounds else rounds) if self._is_averaged else 1

    def categories(self) -> Mapping[int, Sequence[Hashable]]:
        labels = self._booster.pandas_categorical or []
        if len(labels) == len(self._categorical):
            return dict(zip(self._categorical, labels, strict=True))
        return dict.fromkeys(self._categorical, ())

    def encode(self, frame: pd.DataFrame) -> Floats:
        """Encode the category columns, whose labels LightGBM stores in order but without the column indices."""
        if not (labels := self._booster.pandas_categorical):
            is_rounded = self.container.kind == "array" and all(dtype.kind in "biu" for dtype in frame.dtypes)
            return self.with_codes(frame.astype(np.float32) if is_rounded else frame, {})
        non_numeric = [position for position, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
        for positions in (non_numeric, self._categorical, sorted({*non_numeric, *self._categorical})):
            if len(positions) == len(labels):
                return self.with_codes(frame, dict(zip(positions, labels, strict=True)))
        raise InputError(
            f"this LightGBM model was trained on {len(labels)} category columns and does not record which; give "
            "training data in which they, and no others, are text or have pandas' category dtype"
        )

    def fingerprint(self) -> Hashable | None:
        booster = self._booster
        return booster.model_to_string(num_iteration=-1), booster.best_iteration, self._stops_early

    def _build_rule(self) -> DecisionRule:
        if self.is_regressor:
            sigmoid = partial(compute_sigmoid, slope=self._slope)
            links = REGRESSION_LINKS | {"custom": None, "binary": sigmoid, "cross_entropy": sigmoid}
            if self._objective in links:
                link = compute_signed_square if self._has_sqrt_labels else links[self._objective]
                return DecisionRule("values", self._divisor, link=link)
        elif self._objective in CLASS_OBJECTIVES:
            threshold = MIN_DECISIVE_MARGIN / self._slope if self._booster.num_model_per_iteration() == 1 else 0.0
            is_one_versus_all = self._objective == "multiclassova"
            return DecisionRule(
                "margins", self._divisor, threshold, slope=self._slope, one_versus_all=is_one_versus_all
            )
        raise Unsupported(f"cfbench cannot read a {type(self.native).__name__} with objective={self._objective!r}")

    def trees(self) -> NodeTable:
        rule = self._build_rule()
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        if "\nis_linear=1" in text:
            raise Unsupported("linear leaves (linear_tree=True) have no constant score")
        if self._stops_early:
            raise Unsupported("with pred_early_stop, a prediction is not the sum of all trees")
        table = assemble_boosted_table(_read_trees(text), np.zeros(self._booster.num_model_per_iteration()), rule, self)
        # A candidate gets the value 0.0, and not a nonzero value that LightGBM reads as zero.
        last_left, first_right = (
            np.where(np.abs(side) <= ZERO_TOLERANCE, 0.0, side) for side in (table.last_left, table.first_right)
        )
        return replace(table, last_left=last_left, first_right=first_right)


def _read_field(text: str, key: str) -> str:
    match = re.search(f"\n{key}=(.*)", text)
    return match[1] if match else ""


def _find_categorical_columns(header: str) -> list[int]:
    """Parse `feature_infos`, where a column has a list of categories, a [range], or "none" if it is unused."""
    summaries = _read_field(header, "feature_infos").split()
    declared = re.search(r"\n\[categorical_feature: ([\d,]+)\]", header)
    listed = {
        position for position, summary in enumerate(summaries) if summary != "none" and not summary.startswith("[")
    }
    return sorted(listed.union(map(int, declared[1].split(",")) if declared else ()))


def _concatenate_field(text: str, key: str, dtype: type = np.int64) -> NDArray[Any]:
    """Concatenate the values of the field `key` over all trees."""
    return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype=dtype)


def _read_trees(text: str) -> TreeArrays:
    """Parse each tree as its splits followed by its leaves. The text refers to leaves as children -1, -2, ..."""
    split_counts = _concatenate_field(text, "num_leaves") - 1
    sizes = 2 * split_counts + 1
    is_split = np.arange(sizes.sum()) < np.repeat(np.cumsum(sizes) - sizes + split_counts, sizes)
    left, right = (
        _expand_to_nodes(np.where(child < 0, np.repeat(split_counts, split_counts) - child - 1, child), is_split)
        for child in (_concatenate_field(text, "left_child"), _concatenate_field(text, "right_child"))
    )
    decision_type, threshold = (
        _concatenate_field(text, "decision_type"),
        _concatenate_field(text, "threshold", np.float64),
    )
    is_set = decision_type & CATEGORICAL > 0
    # A split that had no missing value in training reads NaN as zero.
    has_default = decision_type & (NAN_IS_MISSING | ZERO_IS_MISSING) > 0
    missing_left = ~is_set & np.where(has_default, decision_type & DEFAULT_LEFT > 0, threshold >= 0)
    effective_threshold = np.where(
        np.abs(threshold) <= ZERO_TOLERANCE,
        np.where(threshold < 0, np.nextafter(-ZERO_TOLERANCE, -1), ZERO_TOLERANCE),
        threshold,
    )
    trees = TreeArrays(
        sizes=sizes,
        left=left,
        right=right,
        feature=_expand_to_nodes(_concatenate_field(text, "split_feature"), is_split),
        threshold=_expand_to_nodes(effective_threshold, is_split),
        comparison="float64 <=",
        missing_left=_expand_to_nodes(missing_left, is_split),
        scores=_expand_to_nodes(_concatenate_field(text, "leaf_value", np.float64), ~is_split),
    )
    if not is_set.any():
        return trees
    set_counts = _concatenate_field(text, "num_cat")
    set_index = np.repeat(np.cumsum(set_counts) - set_counts, split_counts)[is_set] + threshold[is_set].astype(np.int64)
    category_set = _expand_to_nodes(enumerate_category_sets(is_set), is_split)
    return replace(trees, category_set=category_set, left_categories=_read_category_sets(text)[set_index])


def _expand_to_nodes(values: NDArray[Any], is_selected: Bools) -> NDArray[Any]:
    """Return an array with `values` at the selected nodes and -1 elsewhere."""
    node_values = np.full(len(is_selected), -1, dtype=values.dtype)
    node_values[is_selected] = values
    return node_values


def _read_category_sets(text: str) -> Bools:
    """Parse the bitsets: `cat_threshold` holds their concatenated words, and `cat_boundaries` their offsets."""
    ends = _concatenate_field(text, "cat_boundaries")
    lengths = np.diff(ends)[ends[1:] > 0]
    words = np.zeros((len(lengths), lengths.max()), dtype=np.uint32)
    words[np.arange(words.shape[1]) < lengths[:, None]] = _concatenate_field(text, "cat_threshold")
    return unpack_bitsets(words)


class LightGBM(FittingAdapter):
    """LightGBM's LGBMClassifier and LGBMRegressor; also reads a Booster and its text file."""

    name = "lightgbm"
    libraries = ("lightgbm",)
    unsaved_attributes = ("classes",)

    def wrap(self, native: Any) -> cfbench.Model | None:
        is_estimator = inherits_prediction(native, "lightgbm", "LGBMClassifier", "LGBMRegressor")
        is_supported = is_estimator or is_instance(native, "lightgbm", "Booster")
        return LightGBMModel(native) if is_supported else None

    def get_parameter_names(self) -> Collection[str]:
        from lightgbm import LGBMClassifier
        from lightgbm.basic import _ConfigAliases

        aliases = _ConfigAliases._get_all_param_aliases()
        return list(
            dict.fromkeys([*LGBMClassifier().get_params(), *(alias for name in aliases for alias in aliases[name])])
        )

    def check_values(self, params: Mapping[str, Any]) -> None:
        from lightgbm.basic import _ConfigAliases

        self.fit_trial_round(params, round_parameters=_ConfigAliases.get("num_iterations"))

    def fit_native(self, features: pd.DataFrame, training: cfbench.Training) -> cfbench.Model:
        from lightgbm import LGBMClassifier, LGBMRegressor

        # By default, LightGBM selects its histogram method by timing, which is not deterministic.
        defaults: dict[str, Any] = {"random_state": training.seed, "n_jobs": 1, "verbose": -1, "deterministic": True}
        defaults["force_col_wise"] = not training.params.get("force_row_wise")
        # An ordered category would be split as a number, and the model would not record that it was one.
        ordered = [name for name, dtype in features.dtypes.items() if getattr(dtype, "ordered", False)]
        features = features.astype({name: features[name].cat.as_unordered().dtype for name in ordered})
        estimator_class = LGBMRegressor if training.is_regression else LGBMClassifier
        native = estimator_class(**defaults | dict(training.params))
        return LightGBMModel(fit_booster(native, features, training.labels, training))

    def load(self, content: bytes, file_name: str, trust_pickle: bool) -> Any | None:
        if not re.match(rb"tree\r?\nversion=", content):
            return None
        from lightgbm import Booster
        from lightgbm.basic import LightGBMError

        # With `tree_sizes`, LightGBM parses the trees in threads, where a parse error aborts the process.
        text = re.sub(r"\ntree_sizes=.*", "", content.decode(errors="replace").replace("\r\n", "\n"), count=1)
        if "\nend of trees" not in text or text.count("\nparameters:") != text.count("\nend of parameters"):
            raise InputError(f"{file_name} is a truncated LightGBM model")
        try:
            native = Booster(model_str=text)
            check_node_indices(self.wrap, native)
        except (LightGBMError, ValueError, LookupError) as error:
            raise InputError(f"{file_name} is not a valid LightGBM model: {describe_error(error)}") from error
        return native
