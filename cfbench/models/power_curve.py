"""The Box-Cox and Yeo-Johnson functions, which include the logarithms and the square root."""

from typing import Any, NamedTuple

import numpy as np

from cfbench.utils.arrays import Floats


class PowerCurve(NamedTuple):
    """The increasing function `(x**exponent - 1) / exponent`, which is `log(x)` for the exponent 0.

    It is convex or concave on its whole domain, so its slopes at the ends of an interval bound those inside. Each
    attribute is a scalar, or an array with one entry for each column of the values.

    Attributes
    ----------
    exponent : float
    is_shifted : bool
        The argument is `1 + x`, as in `log1p`.
    is_mirrored : bool
        With `is_shifted`, the Yeo-Johnson function: a negative x gives minus the value at -x under `2 - exponent`.
    """

    exponent: Any
    is_shifted: Any = False
    is_mirrored: Any = False

    def compute_values(self, values: Floats) -> Floats:
        """Evaluate the function. It is not finite outside its domain."""
        with np.errstate(all="ignore"):
            sign, exponent, logarithm = self._decompose_values(values)
            return np.asarray(sign * np.where(exponent == 0, logarithm, np.expm1(exponent * logarithm) / exponent))

    def compute_slopes(self, values: Floats) -> Floats:
        """Evaluate the derivative."""
        with np.errstate(all="ignore"):
            _, exponent, logarithm = self._decompose_values(values)
            return np.asarray(np.exp((exponent - 1) * logarithm))

    def _decompose_values(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the sign, the exponent and the logarithm of the argument, for each value's branch."""
        sign = np.where((values < 0) & self.is_mirrored, -1.0, 1.0)
        exponent = np.where(sign < 0, 2 - self.exponent, self.exponent)
        return sign, exponent, np.where(self.is_shifted, np.log1p(sign * values), np.log(values))
