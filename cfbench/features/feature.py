"""One feature's kind, range and allowed moves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["continuous", "integer", "categorical"]


@dataclass(frozen=True)
class Feature:
    """One column of a point.

    Attributes
    ----------
    name : str
    kind : {"continuous", "integer", "categorical"}
    minimum, maximum : float
        The default range, which also sets the scale. No move leads to a category whose code exceeds `maximum`: it
        does not occur in training.
    categories : tuple
        The label of each code.
    indicators : int
        How many leading categories have a one-hot column in scaled form; any others are all zeros.
    single_precision : bool
        The user holds this column as float32, so a new value must be a float32.
    can_increase, can_decrease : bool
        Both are False for an immutable feature. For ordered categories they refer to `levels`.
    bounds : tuple of (float or None, float or None)
        The user's range for a changed value.
    weight : float
        The factor of this feature's cost.
    step : float or None
        The spacing of the values that a change may lead to.
    is_step_declared : bool
        A declared step counts from the row's value, and an inferred one from `step_origin`.
    step_origin : float
    min_move : float
        Validation extends a smaller move of a continuous feature to this size, if the candidate stays valid.
    levels : tuple of int
        For ordered categories, the codes in increasing order; otherwise empty. A level that occurs nowhere in the data
        has a code from `len(categories)` upwards. `FeatureSpace.get_level_positions` gives the inverse.
    is_order_declared : bool
        False if `levels` comes from an ordered pandas dtype, and no constraint depends on it.
    transitions : mapping of int to tuple of int
        The codes to which a listed code may change. Other codes may change to any.
    is_derived : bool
        A formula in `FeatureSpace.derived` computes this feature.
    """

    name: str
    kind: Kind = "continuous"
    minimum: float = 0.0
    maximum: float = 1.0
    categories: tuple[Any, ...] = ()
    indicators: int = 0
    single_precision: bool = False
    can_increase: bool = True
    can_decrease: bool = True
    bounds: tuple[float | None, float | None] = (None, None)
    weight: float = 1.0
    step: float | None = None
    is_step_declared: bool = False
    step_origin: float = 0.0
    min_move: float = 0.0
    levels: tuple[int, ...] = ()
    is_order_declared: bool = True
    transitions: Mapping[int, tuple[int, ...]] = field(default_factory=dict, hash=False)
    is_derived: bool = False
