"""A model joined to the user's columns, so that it can be queried with points."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfbench.errors import InputError, Unsupported
from cfbench.features.schema import Schema
from cfbench.models.base import Model
from cfbench.utils.arrays import Floats

# What libraries raise for input that a model cannot predict.
PREDICTION_ERRORS = (ValueError, TypeError, KeyError)


class Outputs(NamedTuple):
    """What a target is tested against, with one entry for each point."""

    predicted: NDArray[Any]
    """The class indices, or a regressor's values."""
    probability: Floats
    """The probability of the predicted class; NaN unless it was requested."""


@dataclass
class QueryCounter:
    """The number of points that were sent to a model's prediction, probability and gradient calls."""

    point_count: int = 0

    def add_points(self, points: Floats) -> None:
        point_count = len(np.atleast_2d(points))
        self.point_count += point_count


@dataclass(frozen=True, eq=False)
class Predictor:
    """The prediction to be changed: the native model's own, or its probability against a cutoff.

    The `*_native` methods call the user's own object on the user's container and dtypes. The original rows, the node
    table and every counterfactual are validated with those. The others take the adapter's fastest route, and serve
    an explainer's own queries.
    """

    adapted: Model
    schema: Schema
    cutoff: float | None = None
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """The node table and whatever explainers have built from it."""
    queries: QueryCounter = field(default_factory=QueryCounter, repr=False)

    def __post_init__(self) -> None:
        if self.cutoff is not None and len(self.adapted.classes) != 2:
            raise InputError(f"a cutoff needs a model of two classes, and this one has {len(self.adapted.classes)}")

    @property
    def native(self) -> Any:
        """The library's own object."""
        return self.adapted.native

    def get_derived[Value](self, key: Hashable, build: Callable[[], Value]) -> Value:
        """Get `derived[key]`, built on first use. If `build` raises `Unsupported`, so does every later call."""
        if key not in self.derived:
            if (reason := self.derived.get((key, Unsupported))) is not None:
                raise Unsupported(reason)
            try:
                self.derived[key] = build()
            except Unsupported as error:
                self.derived[key, Unsupported] = str(error)
                raise
        value: Value = self.derived[key]
        return value

    def predict(self, points: Floats) -> NDArray[Any]:
        """Return the class index of each point, or a regressor's value."""
        if len(points) == 0:
            return self._cast_predictions([])
        if self.cutoff is None:
            return self._cast_predictions(self.adapted.predict(self._decode_points(points)))
        return self._cast_predictions(self.predict_proba(points)[:, 1] >= self.cutoff)

    def predict_proba(self, points: Floats) -> Floats:
        """Return the probabilities, with shape (point_count, class_count)."""
        if self.adapted.is_regressor:
            raise Unsupported(f"{type(self.native).__name__} is a regressor, which gives no probabilities")
        if len(points) == 0:
            return np.empty((0, len(self.adapted.classes)))
        return self.adapted.probabilities(self._decode_points(points))

    def predict_native(self, points: Floats) -> NDArray[Any]:
        """As `predict`, from the user's own object."""
        predicted = self.predict_frame(self.schema.decode_to_user_dtypes(points)) if len(points) else None
        if predicted is None:
            return self.predict(points)
        self.queries.add_points(points)
        return predicted

    def predict_frame(self, frame: pd.DataFrame) -> NDArray[Any] | None:
        """As `predict_native`, for a frame of the model's columns. None if the adapter has only its `predict`."""
        if self.cutoff is None:
            predicted = self.adapted.predict_native(frame)
            return None if predicted is None else self._cast_predictions(predicted)
        probabilities = self.adapted.predict_proba_native(frame)
        return None if probabilities is None else self._cast_predictions(probabilities[:, 1] >= self.cutoff)

    def predict_proba_native(self, points: Floats) -> Floats:
        """As `predict_proba`, from the user's own object."""
        if self.adapted.is_regressor or len(points) == 0:
            return self.predict_proba(points)
        probabilities = self.adapted.predict_proba_native(self.schema.decode_to_user_dtypes(points))
        if probabilities is None:
            return self.predict_proba(points)
        self.queries.add_points(points)
        return probabilities

    def compute_outputs(self, points: Floats, *, with_probability: bool, is_native: bool = False) -> Outputs:
        """Compute the predictions and, if `with_probability` is true, the probability of each predicted class."""
        predicted = self.predict_native(points) if is_native else self.predict(points)
        if not with_probability:
            return Outputs(predicted, np.full(len(predicted), np.nan))
        probabilities = self.predict_proba_native(points) if is_native else self.predict_proba(points)
        return Outputs(predicted, probabilities[np.arange(len(predicted)), predicted].astype(np.float64))

    def _decode_points(self, points: Floats) -> pd.DataFrame:
        self.queries.add_points(points)
        return self.schema.decode(np.atleast_2d(np.asarray(points, dtype=np.float64)))

    def _cast_predictions(self, predicted: Any) -> NDArray[Any]:
        return np.asarray(predicted, dtype=np.float64 if self.adapted.is_regressor else np.int64)
