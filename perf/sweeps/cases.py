"""Synthetic data, and the models fitted on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)

import cfbench
from cfbench.registry.plugins import get_installed_registry

LABEL_COLUMN = "label"
LARGE_ROW_COUNT = 100_000
# The probability that a category is determined by the label.
CATEGORY_SIGNAL = 0.15
# A regressor's target: this much above the row's prediction. The labels have a standard deviation of about 10.
REGRESSION_SHIFT = 5
# Limits for the rivals that can take many seconds per row. They may then miss rows.
LIMIT_PARAMS = {
    "dace": {"time_limit": 1},
    "dice": {"queries": 30},
    "treecf": {"time_limit": 0.3},
}
# These need files or an environment of their own.
EXTERNAL_EXPLAINERS = ("precomputed", "command", "ocean")


@dataclass(frozen=True)
class Case:
    adapter: str = "xgboost"
    params: tuple[tuple[str, Any], ...] = (("n_estimators", 100), ("max_depth", 4))
    features: int = 6
    categorical: int = 0
    """The number of additional categorical columns."""
    categories: int = 12
    classes: int = 2
    train_rows: int = 3000
    is_regression: bool = False
    has_ratio: bool = False
    """The column x5 is x0 / x1."""
    wrap_estimator: Callable[[Any], Any] | None = None
    """Puts an unfitted copy of the adapter's estimator into a pipeline or a meta-estimator."""

    def replace_model(self, adapter: str, **params: Any) -> Case:
        return replace(self, adapter=adapter, params=tuple(params.items()))

    @property
    def train(self) -> pd.DataFrame:
        return self.get_labelled_rows(0, self.train_rows).drop(columns=LABEL_COLUMN)

    def get_test_rows(self, count: int) -> pd.DataFrame:
        """Return `count` rows that are not among the training rows."""
        return self.get_labelled_rows(self.train_rows, count).drop(columns=LABEL_COLUMN)

    def get_labelled_rows(self, start: int, count: int) -> pd.DataFrame:
        table = _generate_table(self.features, self.categorical, self.categories, self.classes, self.is_regression)
        table = table[start : start + count]
        return table.assign(x5=table["x0"] / table["x1"]) if self.has_ratio else table

    @property
    def model(self) -> cfbench.Model:
        return _fit_model(self)

    @property
    def target(self) -> dict[str, Any]:
        """The arguments of `cfbench.explain` that set the target."""
        return {"target_shift": (REGRESSION_SHIFT, None)} if self.is_regression else {}


def prepend_steps(*numeric_steps: Any) -> Callable[[Any], Any]:
    """Return a `wrap_estimator` that applies the steps to the numeric columns, and one-hot encodes the others."""
    columns = make_column_transformer(
        (make_pipeline(*numeric_steps), make_column_selector(dtype_include="number")),
        (OneHotEncoder(sparse_output=False), make_column_selector(dtype_include="category")),
    )
    return lambda estimator: make_pipeline(clone(columns), estimator)


BASE = Case()
WIDE = replace(BASE, features=500, train_rows=1000)
CATEGORICAL = replace(BASE, categorical=7)
TREE = BASE.replace_model("decision_tree", max_depth=4)
CASES = {
    "base": BASE,
    "500 features": WIDE,
    "7 categorical": CATEGORICAL,
    "stump": BASE.replace_model("decision_tree", max_depth=1),
    "grown forest": BASE.replace_model("random_forest"),
    "1,000 trees": BASE.replace_model("xgboost", n_estimators=1000, max_depth=4, learning_rate=0.05),
    "10 classes": replace(BASE, classes=10),
}
ADAPTERS = {
    "decision_tree": TREE,
    **{name: BASE.replace_model(name, max_depth=4) for name in ("random_forest", "extra_trees")},
    "adaboost": BASE.replace_model("adaboost", n_estimators=100, max_depth=2),
    **{name: BASE.replace_model(name, max_depth=4) for name in ("gradient_boosting", "hist_gradient_boosting")},
    "xgboost": BASE,
    "lightgbm": BASE.replace_model("lightgbm", max_depth=4),
    "catboost": BASE.replace_model("catboost", iterations=100, depth=4),
}

MIXED = replace(BASE, categorical=2)
BOOSTER = MIXED.replace_model("lightgbm", n_estimators=30, max_depth=4)
LINEAR = MIXED.replace_model("logistic_regression")
NETWORK = MIXED.replace_model("mlp", hidden_layer_sizes=(16, 8), max_iter=30)
FOREST = MIXED.replace_model("random_forest", n_estimators=30, max_depth=4)
FAMILIES = {"booster": BOOSTER, "linear": LINEAR, "network": NETWORK}
LOG1P = prepend_steps(FunctionTransformer(np.log1p), StandardScaler())
MODELS = {
    **FAMILIES,
    **{name: replace(case, categorical=MIXED.categorical) for name, case in ADAPTERS.items()},
    "keras_mlp": MIXED.replace_model("keras_mlp", epochs=3),
    "tanh network": replace(NETWORK, params=(*NETWORK.params, ("activation", "tanh"))),
    "booster regressor": replace(BOOSTER, is_regression=True),
    "network regressor": replace(NETWORK, is_regression=True),
    "linear regressor": replace(MIXED.replace_model("linear_regression"), is_regression=True),
    "AdaBoost regressor": replace(MIXED.replace_model("adaboost", n_estimators=30, max_depth=3), is_regression=True),
    "log1p, forest": replace(FOREST, wrap_estimator=LOG1P),
    "log1p, linear": replace(LINEAR, wrap_estimator=LOG1P),
    "log1p, network": replace(NETWORK, wrap_estimator=LOG1P),
    "power transform, linear": replace(LINEAR, wrap_estimator=prepend_steps(PowerTransformer())),
    "quantile transform, linear": replace(LINEAR, wrap_estimator=prepend_steps(QuantileTransformer())),
    "bins, linear": replace(LINEAR, wrap_estimator=prepend_steps(KBinsDiscretizer(10, encode="onehot-dense"))),
    "threshold, booster": replace(BOOSTER, wrap_estimator=partial(FixedThresholdClassifier, threshold=0.7)),
    "calibrated booster": replace(BOOSTER, wrap_estimator=partial(CalibratedClassifierCV, ensemble=False)),
    "calibrated folds, booster": replace(BOOSTER, wrap_estimator=CalibratedClassifierCV),
    "calibrated folds, linear": replace(LINEAR, categorical=0, wrap_estimator=CalibratedClassifierCV),
    "bagged forests": replace(FOREST, categorical=0, wrap_estimator=partial(BaggingClassifier, n_estimators=3)),
}


def scale_case(case: Case) -> dict[str, Case]:
    """Return the case, and a variant that is ten times as large in each dimension."""
    return {
        "usual": case,
        "10x columns": replace(case, features=10 * case.features, categorical=10 * case.categorical),
        "10x categories": replace(case, categories=10 * case.categories),
        "10x classes": replace(case, classes=10 * case.classes),
        "10x training rows": replace(case, train_rows=10 * case.train_rows),
    }


@cache
def _generate_table(
    features: int, categorical: int, categories: int, classes: int, is_regression: bool
) -> pd.DataFrame:
    count = 4000 if features > 100 else LARGE_ROW_COUNT + 20_000
    values, labels = make_classification(
        count, features, n_informative=min(features, 12), n_redundant=0, n_classes=classes, flip_y=0.1, random_state=7
    )
    table = pd.DataFrame(values * 10 + 150).add_prefix("x")
    rng = np.random.default_rng(7)
    for index in range(categorical):
        is_informative = rng.random(count) < CATEGORY_SIGNAL
        codes = np.where(is_informative, labels + index, rng.integers(categories, size=count)) % categories
        table[f"c{index}"] = pd.Categorical.from_codes(codes, [f"v{code}" for code in range(categories)])
    labels = 10 * labels + table["x0"] / 2 if is_regression else labels
    return pd.concat([table, pd.Series(labels, name=LABEL_COLUMN)], axis=1)


@cache
def _fit_model(case: Case) -> cfbench.Model:
    registry, labels = get_installed_registry(), case.get_labelled_rows(0, case.train_rows)[LABEL_COLUMN].to_numpy()
    if case.wrap_estimator is not None:
        estimator = replace(case, wrap_estimator=None).model.native
        estimator = clone(estimator[-1] if isinstance(estimator, Pipeline) else estimator)
        return registry.wrap(case.wrap_estimator(estimator).fit(case.train, labels))
    training = cfbench.Training(case.train, labels, dict(case.params), 0, is_regression=case.is_regression)
    return registry.models[case.adapter]().fit(training)
