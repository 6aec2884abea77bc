"""Format a counterfactual's values, changes and proof as text."""

from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import Any, NamedTuple

import numpy as np

from cfbench.explanation.advice import DIGITS_TRIED, round_to_move
from cfbench.features.feature import Feature
from cfbench.utils.arrays import Floats

# An old value with no more significant digits than this is shown in full.
MAX_FULL_DIGITS = 9
DISTANCE_DIGITS = 4
OUTPUT_DIGITS = 6


class ChangeText(NamedTuple):
    """One changed feature."""

    feature: str
    old: str
    new: str
    valid_range: str
    """Empty for a category, and where no other value works."""


def get_feature_value(feature: Feature, value: float) -> Any:
    """Get an entry of a point as the user's label or number."""
    return feature.categories[int(value)] if feature.kind == "categorical" else float(value)


def format_change(feature: Feature, old: float, new: float, valid_range: Floats) -> ChangeText:
    """Format a change. `new` is rounded already, and `valid_range` is rounded inward here."""
    name = f"column {feature.name}:" if feature.name.isdecimal() else feature.name.strip()
    if feature.kind == "categorical":
        old_label, new_label = (str(get_feature_value(feature, value)).strip() for value in (old, new))
        return ChangeText(name, old_label, new_label, "")
    shortened = float(f"{old:.{MAX_FULL_DIGITS}g}")
    shown_old = float(str(np.float32(old))) if feature.single_precision else shortened
    if shown_old == new or (shortened != old and not feature.single_precision):
        shown_old = round_to_move(old, DIGITS_TRIED[0], new - old)
    if feature.single_precision and feature.step is not None:
        valid_range = np.array([float(str(np.float32(end))) for end in valid_range])
    return ChangeText(name, format_number(shown_old), format_number(new), _format_range(valid_range, new, new - old))


def _format_range(valid_range: Floats, new: float, move: float) -> str:
    low, high = valid_range
    if not low < high:
        return ""
    low = min(round_to_move(low, DIGITS_TRIED[0], move, ROUND_CEILING), new)
    high = max(round_to_move(high, DIGITS_TRIED[0], move, ROUND_FLOOR), new)
    return f"{format_number(low)} to {format_number(high)}" if low < high else ""


def format_number(value: float) -> str:
    """Format a number in full, with thousands separators."""
    return f"{float(value) + 0.0:,}".removesuffix(".0")


def format_output(value: float) -> str:
    """Format a regressor's value."""
    return format_number(float(f"{value:.{OUTPUT_DIGITS}g}"))


def format_distance(distance: float, lower_bound: float, is_proved: bool, rank: int) -> str:
    """Format a distance with what is proved about it."""
    text = f"{distance:.{DISTANCE_DIGITS}g}"
    condition = "" if rank == 1 else " with another set of features"
    if is_proved:
        return f"{text} (proved nearest{condition})"
    if 0 < lower_bound < np.inf:
        rounded_bound = round_to_move(lower_bound, DISTANCE_DIGITS, lower_bound, ROUND_FLOOR)
        return f"{text} (none{condition} is nearer than {rounded_bound:g})"
    return text


def format_row_count(row_count: int) -> str:
    """Format a number of rows."""
    return "1 row" if row_count == 1 else f"{row_count:,} rows"
