"""Merge the native predictions of a small problem into one call.

A library's `predict` takes about as long for one row as for a hundred, and often longer than the search. One
explanation needs it for the row, for the counterfactual, and for every rounded variant of that. `DeferredPredictor`
answers from the model's node table or network instead, and has the user's object predict all those points at the end.
If every class agrees, the result is the one that separate calls would have given. If not, it is discarded.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfbench.features.space import FeatureSpace
from cfbench.models.converted import ClassFunction, get_converted_classifier
from cfbench.models.predictor import PREDICTION_ERRORS, Predictor
from cfbench.utils.arrays import Floats, Ints


@dataclass
class _PendingPredictions:
    points: list[Floats] = field(default_factory=list)
    classes: list[Ints] = field(default_factory=list)
    is_closed: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class DeferredPredictor(Predictor):
    """A classifier's predictor whose `predict_native` is provisional until `confirm_predictions` returns True."""

    estimate_classes: ClassFunction
    _pending: _PendingPredictions = field(default_factory=_PendingPredictions, repr=False)

    def predict_native(self, points: Floats) -> NDArray[Any]:
        if self._pending.is_closed or len(points) == 0:
            return super().predict_native(points)
        classes = self._cast_predictions(self.estimate_classes(points))
        self._pending.points.append(points.copy())
        self._pending.classes.append(classes.copy())
        return classes

    def confirm_predictions(self) -> bool:
        """Return whether the user's object gives every class that was estimated."""
        points, classes = np.concatenate(self._pending.points), np.concatenate(self._pending.classes)
        try:
            return np.array_equal(super().predict_native(points), classes)
        except PREDICTION_ERRORS:
            return False

    def close(self) -> None:
        """Defer no further prediction. A result or a cached explainer may keep this predictor and call it later."""
        self._pending.is_closed = True
        self._pending.points.clear()
        self._pending.classes.clear()


def defer_predictions(predictor: Predictor, space: FeatureSpace) -> Predictor:
    """Return a `DeferredPredictor` if the model is a classifier that is converted already, and else `predictor`."""
    classifier = get_converted_classifier(predictor, space)
    return predictor if classifier is None else DeferredPredictor(**vars(predictor), estimate_classes=classifier)
