"""The float values of a step grid, as kernels: the one definition that the harness and compiled explainers share.

The value at `index` is `origin + index * step`, rounded to `SIGNIFICANT_DIGITS` digits of the larger term. That removes
the error of the float arithmetic, so 7 steps of 0.01 give the float that is written 0.07. In a float32 column it is
then rounded to float32. All functions are odd: negating `value` and `origin` mirrors the grid.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfbench.utils.arrays import Bools, Floats
from cfbench.utils.jit import kernel

SIGNIFICANT_DIGITS = 14
# float64 holds these exactly, so an integer divided by one of them is the correctly rounded decimal number.
POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])


@kernel(_nrt=False, optimizes_loops=False)
def compute_step_value(origin: float, step: float, index: float, is_float32: bool) -> float:
    """Compute the value of a step grid at an index.

    Parameters
    ----------
    origin, step : float
        From `FeatureSpace.get_step_grid`.
    index : float
        A whole number, which may be negative.
    is_float32 : bool
        The feature's entry in `FeatureSpace.is_single`.

    Returns
    -------
    float
    """
    offset = index * step
    value = origin + offset
    if offset != 0 and np.isfinite(value):
        decimals = SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(max(abs(origin), abs(offset)))))
        if 0 < decimals < len(POWERS_OF_TEN):
            value = np.rint(value * POWERS_OF_TEN[decimals]) / POWERS_OF_TEN[decimals]
    # Adding zero turns -0.0 into 0.0.
    return (np.float64(np.float32(value)) if is_float32 else value) + 0.0


@kernel(_nrt=False, optimizes_loops=False)
def round_up_to_step(value: float, origin: float, step: float, is_float32: bool) -> float:
    """Round a value up to a step grid. To round down, use `-round_up_to_step(-value, -origin, step, is_float32)`.

    Parameters
    ----------
    value : float
    origin, step : float
        From `FeatureSpace.get_step_grid`.
    is_float32 : bool
        The feature's entry in `FeatureSpace.is_single`.

    Returns
    -------
    float
        The smallest grid value >= `value`; `value` itself if `step` is 0 or `value` is not finite.
    """
    if step == 0 or not np.isfinite(value):
        return value
    if is_float32:
        rounded = np.float32(value)
        value = np.float64(rounded if rounded >= value else np.nextafter(rounded, np.float32(np.inf)))
    # The division may be off by one index in either direction.
    index = np.ceil((value - origin) / step) - 1
    for _ in range(3):
        grid_value = compute_step_value(origin, step, index, is_float32)
        if grid_value >= value:
            return grid_value
        index += 1
    # The step is below the precision of `value`.
    return value


@kernel(_nrt=False, optimizes_loops=False)
def _round_matrix_up(values: Floats, origins: Floats, steps: Floats, is_float32: Bools) -> None:
    for column in range(values.shape[1]):
        # A column of limits repeats one value, so the previous result is reused.
        previous_arguments, previous_result = (np.nan, np.nan, np.nan), np.nan
        for row in range(len(values)):
            arguments = (values[row, column], origins[row, column], steps[row, column])
            if arguments != previous_arguments:
                previous_arguments = arguments
                previous_result = round_up_to_step(arguments[0], arguments[1], arguments[2], is_float32[row, column])
            values[row, column] = previous_result


def round_array_up_to_steps(values: Floats, origins: Floats, steps: Floats, is_float32: Bools) -> Floats:
    """Apply `round_up_to_step` to arrays that broadcast. `is_float32` may vary only along the last axis."""
    shape = np.broadcast_shapes(*map(np.shape, (values, origins, steps, is_float32)))
    if 0 in shape:
        return np.empty(shape)

    def copy_to_matrix(array: Floats | Bools, dtype: type) -> NDArray[Any]:
        return np.array(np.broadcast_to(array, shape), dtype, order="C").reshape(-1, shape[-1] if shape else 1)

    rounded, origins, steps = (copy_to_matrix(array, np.float64) for array in (values, origins, steps))
    _round_matrix_up(rounded, origins, steps, copy_to_matrix(is_float32, np.bool_))
    return rounded.reshape(shape)


def convert_float32_to_decimal(values: Floats) -> Floats:
    """Convert float32 values to the float64 values with the same shortest text: 0.07 for 0.0700000003."""
    distinct, inverse = np.unique(values.astype(np.float32), return_inverse=True)
    return distinct.astype(str).astype(np.float64)[inverse].reshape(values.shape)
