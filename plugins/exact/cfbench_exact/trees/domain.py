"""The values that each feature may take for one row, and the per-feature state of the current node.

Values in a down direction are negated (*signed*), so that the same code serves both directions: every condition then
reads "signed value >= entry value". For direction d, `d >> 1` is its feature, `d & 1` is 1 if it points down, and
`d ^ 1` is the opposite direction. `leaves` defines conditions and directions, and `boxes` the layout of a box.
"""

from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Floats, Grid, Ints, inner_kernel
from cfbench_exact.trees.jit import Record, Records
from cfbench_exact.trees.leaves import CategorySets

# Sentinel costs, so that one sum over a leaf's conditions classifies it: 0 if the leaf contains the box, below
# MIN_UNMET_COST if it contains the projection. No sum of MET_COST values reaches MIN_UNMET_COST.
MET_COST = 1e-250
MIN_UNMET_COST = 1e-200
# The limit of a feature that has none. Unlike infinity, it can be squared and multiplied by 0.
UNBOUNDED = 1e100

FEATURE = np.dtype(
    [
        ("is_categorical", "?"),
        ("is_integer", "?"),
        ("is_float32", "?"),
        ("is_derived", "?"),  # it has no cost, and its change does not count as one
        ("step", "f8"),  # 0 if it has none
        ("is_step_declared", "?"),  # its steps count from the row's value, so the grid's landing values ignore them
        ("sentinel", "f4"),  # the number that the model reads as missing, to which no change may lead; else NaN
        ("minimum", "f8"),
        ("scale", "f8"),  # a scaled value is (value - minimum) / scale
        ("first_interval", "i8"),
        ("interval_count", "i8"),
        ("column", "i8"),  # the feature's first scaled column
        ("indicator_count", "i8"),  # categories with a lower code have a one-hot column; the others are all zeros
        ("first_set", "i8"),
        ("stop_set", "i8"),  # the feature's range in `CategorySets`
        ("flag_offset", "i8"),  # the index of its first category's exclusion flag in a box
        # Per search:
        ("weight", "f8"),  # multiplies a scaled change under the Manhattan and the Euclidean distance
        ("is_tabulated", "?"),  # its cost is that of `cost_table`
        # Per row:
        ("is_missing", "?"),
        ("can_stay", "?"),
        ("has_formula", "?"),
        ("step_origin", "f8"),  # these three are those of `state.ROW_FEATURE`
        ("value", "f8"),
        ("scaled_value", "f8"),
        # Per node. At a scaled offset m from `center`, the feature costs linear m + quadratic m^2 + absolute |m|.
        ("center", "f8"),
        ("linear", "f8"),
        ("quadratic", "f8"),
        ("absolute", "f8"),
        ("minimizer", "f8"),  # the unconstrained minimum of that cost, unscaled
        ("projection", "f8"),  # the cheapest allowed value in the box
        ("projection_cost", "f8"),
        ("cached_projection", "f8"),  # the projection for which `Domain.costs` holds; NaN invalidates it
        ("relaxed", "f8"),  # Mahalanobis: the value in the quadratic program's solution
        ("active_bound", "i8"),  # Mahalanobis: 1 if the box's lower bound is active, -1 if the upper, else 0
    ],
    align=True,
)
DIRECTION = np.dtype(
    [
        ("start", "i8"),
        ("stop", "i8"),  # its range of conditions; a categorical feature's up direction has one per category
        ("min_value", "f8"),  # per row: the lowest signed value that the constraints allow a change to
        ("max_value", "f8"),  # per node: no point within the radius has a higher signed value
        ("open_start", "i8"),
        ("open_stop", "i8"),  # per node: the *open* conditions, unmet by the projection but within the budget
    ],
    align=True,
)


class Domain(NamedTuple):
    """The row's features, and the cost of meeting each condition from the node's projection."""

    features: Records
    directions: Records
    sets: CategorySets
    direction_of: Ints
    """For each condition. Those from 2N on have a pseudo-direction each, numbered after the features'."""
    category_costs: Floats
    """Indexed by interval: each category's cost. The cosine and Mahalanobis distances set it at each node."""
    entry_values: Floats
    """For each condition below 2N, the lowest allowed signed value that meets it; infinite if none does."""
    costs: Floats
    """For each condition, the cost that meeting it adds to the projection's: 0 if the whole box meets it, `MET_COST`
    if the projection does but not the whole box, and infinite if it exceeds the budget."""


def build_domain(space: cfbench.FeatureSpace, grid: Grid, sets: CategorySets, missing_value: float | None) -> Domain:
    """Allocate a domain, and fill the fields that are the same for all rows."""
    interval_counts = np.diff(grid.offsets)
    interval_total = grid.offsets[-1]
    directions = np.zeros(2 * len(space), DIRECTION)
    directions["start"][0::2] = grid.offsets[:-1]
    directions["start"][1::2] = 2 * interval_total - grid.offsets[1:]
    directions["stop"] = directions["start"] + np.repeat(interval_counts, 2)

    features = np.zeros(len(space), FEATURE)
    features["is_categorical"] = space.is_categorical
    features["is_derived"] = space.is_derived
    features["is_integer"] = space.is_whole & ~space.is_derived
    features["is_float32"] = space.is_single & ~space.is_derived
    features["step"], features["is_step_declared"] = space.steps, space.is_step_declared
    features["sentinel"] = np.nan
    if missing_value is not None:
        features["sentinel"][~space.is_categorical & ~space.is_derived] = missing_value
    features["minimum"], features["scale"] = space.minimum, space.scale
    features["first_interval"], features["interval_count"] = grid.offsets[:-1], interval_counts
    features["column"], features["indicator_count"] = space.offsets[:-1], np.diff(space.offsets)
    set_offsets = np.searchsorted(sets.feature, np.arange(len(space) + 1))
    features["first_set"], features["stop_set"] = set_offsets[:-1], set_offsets[1:]
    category_counts = interval_counts * space.is_categorical
    features["flag_offset"] = len(directions) + 2 + np.cumsum(category_counts) - category_counts

    up_directions = 2 * np.repeat(np.arange(len(space), dtype=np.uint32), interval_counts)
    pseudo_directions = len(directions) + np.arange(len(sets.feature) + 1, dtype=np.uint32)
    direction_of = np.concatenate([up_directions, up_directions[::-1] + 1, pseudo_directions])
    return Domain(
        features=features,
        directions=directions,
        sets=sets,
        direction_of=direction_of,
        category_costs=np.empty(interval_total),
        entry_values=np.empty(2 * interval_total),
        costs=np.zeros(len(direction_of)),
    )


def copy_domain(domain: Domain) -> Domain:
    """Copy the arrays that a search writes to, and share the others."""
    mutable_fields = ("features", "directions", "category_costs", "entry_values", "costs")
    return domain._replace(**{name: getattr(domain, name).copy() for name in mutable_fields})


def get_box_size(domain: Domain) -> int:
    """Return the length of a box: two bounds per feature, two for the norm, and one flag per category."""
    features = domain.features
    return len(domain.directions) + 2 + int(features["interval_count"][features["is_categorical"]].sum())


@inner_kernel
def get_sign(direction_index: int) -> float:
    """Return the factor that turns a value into the direction's signed value."""
    return -1.0 if direction_index & 1 else 1.0


@inner_kernel
def scale_value(feature: Record, value: float) -> float:
    """Return a numeric feature's scaled value. To a distance, a derived feature always has the row's value."""
    return float(feature.scaled_value if feature.is_derived else (value - feature.minimum) / feature.scale)


@inner_kernel
def negate_condition(entry_values: Floats, condition: int) -> int:
    """Return the negation of a numeric condition c, which is 2N - c."""
    return len(entry_values) - condition


@inner_kernel
def get_set_condition(entry_values: Floats, set_index: int) -> int:
    """Return the condition of category set s, which is 2N + 1 + s."""
    return len(entry_values) + 1 + set_index


@inner_kernel
def get_undecided_range(domain: Domain, index: int) -> tuple[int, int]:
    """Return the range of a feature's open categories, or of the up conditions that hold in just part of the box."""
    up, down = domain.directions[2 * index], domain.directions[2 * index + 1]
    if domain.features[index].is_categorical or domain.features[index].is_missing:
        return up.open_start, up.open_stop
    return negate_condition(domain.entry_values, down.open_stop - 1), up.open_stop


@inner_kernel
def initialize_row(domain: Domain, grid: Grid, row: Records, category_costs: Floats, root_box: Floats) -> None:
    """Fill the domain's per-row fields from one row of a `RowBatch`, and set `root_box` to all allowed points."""
    entry_values, costs = domain.entry_values, domain.costs
    norm_index = len(domain.directions)
    first_flag = norm_index + 2
    for index in range(len(row)):
        feature, row_feature = domain.features[index], row[index]
        feature.value = feature.projection = row_feature.value
        feature.can_stay = row_feature.can_stay
        feature.has_formula = row_feature.has_formula
        feature.step_origin = row_feature.step_origin
        feature.is_missing = np.isnan(feature.value)
        feature.scaled_value = 0.0 if feature.is_missing else (feature.value - feature.minimum) / feature.scale
        feature.active_bound = 0
        feature.cached_projection = np.nan

        up, down = domain.directions[2 * index], domain.directions[2 * index + 1]
        up.min_value = _skip_sentinel(feature, 1.0, row_feature.low)
        down.min_value = _skip_sentinel(feature, -1.0, -row_feature.high)
        up.open_start = up.open_stop = up.stop
        down.open_start = down.open_stop = down.stop
        # A missing value keeps these zero costs: `mark_reachable_nodes` decides its splits.
        for offset in range(feature.interval_count):
            costs[up.start + offset] = costs[down.start + offset] = 0.0
        root_box[2 * index] = root_box[2 * index + 1] = -np.inf

        if feature.is_categorical:
            for set_index in range(feature.first_set, feature.stop_set):
                costs[get_set_condition(entry_values, set_index)] = 0.0
            for code in range(feature.interval_count):
                cost = category_costs[feature.flag_offset - first_flag + code]
                domain.category_costs[feature.first_interval + code] = cost
                root_box[feature.flag_offset + code] = 0.0 if cost < np.inf else 1.0
        elif not feature.is_missing:
            _compute_entry_values(entry_values, grid, feature, up.min_value, -down.min_value)
            # `update_condition_costs` is incremental, and starts from a projection in the highest interval.
            down.open_start = down.open_stop = down.start + 1
            for condition in range(down.open_start, down.stop):
                costs[condition] = np.inf
            root_box[2 * index], root_box[2 * index + 1] = entry_values[up.start], entry_values[down.start]
    root_box[norm_index], root_box[norm_index + 1] = 0.0, -np.inf


@inner_kernel
def _compute_entry_values(entry_values: Floats, grid: Grid, feature: Record, low: float, high: float) -> None:
    """Scan each direction from its strictest condition, so that an empty interval takes the next one's value."""
    first = feature.first_interval
    last = first + feature.interval_count - 1
    lowest, highest = np.inf, -np.inf
    for offset in range(feature.interval_count):
        lowest = _find_extreme_value(grid, last - offset, feature, (low, high), 1.0, lowest)
        highest = _find_extreme_value(grid, first + offset, feature, (low, high), -1.0, highest)
        entry_values[last - offset] = lowest
        entry_values[len(entry_values) - 1 - first - offset] = -highest


@inner_kernel
def _find_extreme_value(
    grid: Grid, interval: int, feature: Record, limits: tuple[float, float], sign: float, default: float
) -> float:
    """Return the lowest (`sign` 1) or highest (-1) allowed value in an interval, or `default` if it has none."""
    low, high = limits
    above, up_to = grid.above[interval], grid.up_to[interval]
    if feature.is_step_declared:
        edge = max(np.nextafter(above, np.inf), low) if sign > 0 else min(up_to, high)
        landing_value = sign * _skip_sentinel(feature, sign, _round_up(feature, sign, sign * edge))
    else:
        landing_value = cfbench.landing(grid, interval, low if sign > 0 else high, low, high)
    extreme = landing_value if above < landing_value <= up_to and low <= landing_value <= high else default
    # The row's own value is allowed even outside the limits.
    contains_row = feature.can_stay and above < feature.value <= up_to
    return float(feature.value if contains_row and sign * feature.value < sign * extreme else extreme)


@inner_kernel
def _round_up(feature: Record, sign: float, value: float) -> float:
    """Return the lowest signed value that the feature can hold and that is at least the signed `value`."""
    if feature.step > 0:
        value = cfbench.round_up_to_step(value, sign * feature.step_origin, feature.step, feature.is_float32)
    elif feature.is_integer:
        value = np.ceil(value)
    if not feature.is_float32:
        return value
    rounded = np.float32(value)
    return np.float64(rounded if rounded >= value else np.nextafter(rounded, np.float32(np.inf)))


@inner_kernel
def _skip_sentinel(feature: Record, sign: float, value: float) -> float:
    """Return the signed `value`, or the feature's next one if the model would read it as missing."""
    if np.float32(sign * value) != feature.sentinel:
        return value
    return _round_up(feature, sign, np.float64(np.nextafter(np.float32(value), np.float32(np.inf))))


@inner_kernel
def _find_first_unmet(entry_values: Floats, direction: Record, value: float) -> int:
    """Return the direction's first condition that a signed value does not meet, by bisection."""
    start, stop = direction.start, direction.stop
    while start < stop:
        middle = (start + stop) // 2
        if entry_values[middle] > value:
            stop = middle
        else:
            start = middle + 1
    return int(start)


@inner_kernel
def round_up_to_allowed(domain: Domain, direction_index: int, value: float) -> float:
    """Return the lowest allowed value >= `value`, both signed for the direction; infinity if there is none."""
    feature, direction = domain.features[direction_index >> 1], domain.directions[direction_index]
    entry_values = domain.entry_values
    sign = get_sign(direction_index)
    allowed = _round_up(feature, sign, value if value > direction.min_value else direction.min_value)
    allowed = _skip_sentinel(feature, sign, allowed)
    # A value in the gap between two intervals' allowed values moves on to the next interval.
    condition = _find_first_unmet(entry_values, direction, allowed)
    if condition == direction.start or allowed > -entry_values[negate_condition(entry_values, condition)]:
        allowed = entry_values[condition] if condition < direction.stop else np.inf
    if allowed > -domain.directions[direction_index ^ 1].min_value:
        allowed = np.inf
    row_value = sign * feature.value
    return float(row_value if feature.can_stay and value <= row_value < allowed else allowed)
