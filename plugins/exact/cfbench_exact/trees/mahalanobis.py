"""The squared Mahalanobis distance, relaxed to a separable cost at each node.

Let P be the precision matrix, p any scaled change from the row, g = 2Pp the gradient there, and D a block-diagonal
matrix with one block per feature such that P - D is positive semidefinite. After a further change m, the squared
distance is at least

    p'Pp + the sum over features of (g_f m_f + m_f' D_f m_f),

with equality at m = 0. The bound is best where p is the box's nearest point. A quadratic program finds that *relaxed*
point, with each categorical feature fixed at one category and no integer constraints, by an active-set method: block
principal pivoting (Júdice and Pires, 1994). The bound holds for any p, so no proof depends on its convergence.

D_f is a fraction of B_f, the inverse of feature f's marginal covariance. The whole of B_f is valid for one feature at a
time, which limits how far each feature can move.
"""

from typing import NamedTuple

import numpy as np

import cfbench
from cfbench import Floats, Ints, inner_kernel
from cfbench_exact.trees.boxes import contains_row_value
from cfbench_exact.trees.domain import Domain, scale_value
from cfbench_exact.trees.jit import FALSE, ZERO, Record, Records
from cfbench_exact.trees.tolerances import RELATIVE_SLACK

# `_compute_block_fractions` takes one eigendecomposition per iteration, so large matrices get fewer.
FRACTION_ITERATIONS = 30
LARGE_FRACTION_ITERATIONS = 3
LARGE_COLUMN_COUNT = 128
# It weights each eigenvector by 1 / (EIGENVALUE_POLE - eigenvalue / largest), and damps its update by the exponent.
EIGENVALUE_POLE = 1.05
DAMPING_EXPONENT = 0.25
# B shrinks by this fraction, to cover the rounding in its matrix inversions.
INVERSION_SLACK = 1e-6

# Pivoting on all violations at once is fast but can cycle, so later iterations pivot on one.
BLOCK_PIVOT_ITERATIONS = 5
SINGLE_PIVOTS_PER_FEATURE = 10
# A smaller scaled change is rounding error in the program's solution.
SOLUTION_TOLERANCE = 1e-13
# Keeps a singular Cholesky factor finite.
MIN_PIVOT = 1e-300


class Metric(NamedTuple):
    """Matrices over the scaled columns end with a *zero column*, for the categories without a one-hot column."""

    precision: Floats
    """P."""
    marginal_precision: Floats
    """B."""
    block_fractions: Floats
    """For each feature, the ratio of D_f to B_f."""
    covariance: Floats
    """Shape (feature_count, feature_count): between numeric features, conditional on the categorical ones."""


# For the other distances, so that all distances share one compiled signature.
EMPTY_METRIC = Metric(np.empty((0, 0)), np.empty((0, 0)), np.empty(0), np.empty((0, 0)))


class QuadraticProgram(NamedTuple):
    """Buffers for the active-set method."""

    gradient: Floats
    """Pp, the gradient of half the squared distance."""
    unconstrained_change: Floats
    """Each numeric feature's optimal scaled change, given the categories and no active bound."""
    active_set: Ints
    """The features at a bound of the box, and those with a missing value, which cannot change."""
    multipliers: Floats
    """The active set's Lagrange multipliers."""
    cholesky_factor: Floats
    """Lower triangular, with reciprocals on the diagonal."""


def build_metric(precision: Floats, weights: Floats | None, space: cfbench.FeatureSpace) -> Metric:
    """Derive the matrices of the relaxation from the `precision` and `weights` of a `Geometry`."""
    feature_of_column = np.repeat(np.arange(len(space)), np.diff(space.offsets))
    if weights is not None:
        # A derived feature's scaled change is always 0 here. It becomes independent, and keeps the matrix invertible.
        column_weights = weights[feature_of_column]
        precision = precision * np.outer(column_weights, column_weights) + np.diag(column_weights == 0)
    numeric = np.flatnonzero(~space.is_categorical)
    numeric_columns = space.offsets[numeric]
    covariance = np.zeros((len(space), len(space)))
    covariance[np.ix_(numeric, numeric)] = np.linalg.inv(precision[np.ix_(numeric_columns, numeric_columns)])

    marginal_precision = np.eye(len(feature_of_column) + 1)
    marginal_precision[-1, -1] = 0.0
    block_fractions = np.ones(len(space))
    # Conditioning on the immutable features lowers the others' variance, and so raises their costs.
    is_mutable = np.array([feature.can_increase or feature.can_decrease for feature in space.features])
    if len(columns := np.flatnonzero(is_mutable[feature_of_column])):
        features = feature_of_column[columns]
        conditional_covariance = np.linalg.inv(precision[np.ix_(columns, columns)])
        diagonal_blocks = np.where(features[:, None] == features, conditional_covariance, 0.0)
        whitening = np.linalg.inv(np.linalg.cholesky(diagonal_blocks))
        marginal_precision[np.ix_(columns, columns)] = whitening.T @ whitening * (1 - INVERSION_SLACK)
        block_fractions[features] = _compute_block_fractions(whitening @ conditional_covariance @ whitening.T, features)
    padded_precision = np.ascontiguousarray(np.pad(precision, (0, 1)), np.float64)
    return Metric(padded_precision, marginal_precision, block_fractions, covariance)


def _compute_block_fractions(correlation: Floats, feature_of_column: Ints) -> Floats:
    """Return a large diagonal S, constant within a feature, such that S^1/2 correlation S^1/2 has eigenvalues <= 1."""
    fractions = np.ones(len(feature_of_column))
    iteration_count = FRACTION_ITERATIONS if len(fractions) <= LARGE_COLUMN_COUNT else LARGE_FRACTION_ITERATIONS
    for iteration in range(iteration_count):
        eigenvalues, eigenvectors = np.linalg.eigh(correlation * np.sqrt(np.outer(fractions, fractions)))
        fractions /= eigenvalues[-1]
        if iteration < iteration_count - 1:
            # Lower the features that dominate the leading eigenvectors, so that the next rescaling raises the others.
            weights = eigenvectors**2 @ (1 / (EIGENVALUE_POLE - eigenvalues / eigenvalues[-1]))
            weight_sums = np.bincount(feature_of_column, weights)[feature_of_column]
            fractions /= (weight_sums / np.bincount(feature_of_column)[feature_of_column]) ** DAMPING_EXPONENT
    return fractions


def allocate_program(metric: Metric) -> QuadraticProgram:
    feature_count = len(metric.covariance)
    return QuadraticProgram(
        gradient=np.empty(len(metric.precision)),
        unconstrained_change=np.empty(feature_count),
        active_set=np.empty(feature_count, np.int64),
        multipliers=np.empty(feature_count),
        cholesky_factor=np.empty((feature_count, feature_count)),
    )


@inner_kernel
def relax_to_separable(domain: Domain, box: Floats, metric: Metric, program: QuadraticProgram, radius: float) -> float:
    """Set the costs around the box's relaxed point. Return the squared radius minus that point's squared distance."""
    features, gradient = domain.features, program.gradient
    _fix_categories(features, box, metric, program)
    for iteration in range(BLOCK_PIVOT_ITERATIONS + SINGLE_PIVOTS_PER_FEATURE * len(features)):
        max_pivots = len(features) if iteration < BLOCK_PIVOT_ITERATIONS else 1
        if not _update_active_set(features, box, metric.covariance, program, max_pivots):
            break
    max_cost = radius**2 - compute_squared_distance(features, metric.precision, gradient, FALSE)
    max_decrease = _set_separable_costs(domain, box, metric, gradient)
    _limit_single_changes(domain, box, metric.marginal_precision, gradient, max_cost + max_decrease)
    return max_cost


@inner_kernel
def _get_column(feature: Record, code: float, zero_column: int) -> int:
    return int(feature.column + int(code)) if code < feature.indicator_count else zero_column


@inner_kernel
def _compute_scaled_change(feature: Record, value: float) -> float:
    return 0.0 if feature.is_missing else float(scale_value(feature, value) - feature.scaled_value)


@inner_kernel
def _compute_swap_cost(matrix: Floats, first: int, second: int) -> float:
    """Return the matrix's quadratic form at the difference of two unit vectors."""
    return float((matrix[first, first] - matrix[first, second]) + (matrix[second, second] - matrix[first, second]))


@inner_kernel
def compute_squared_distance(features: Records, precision: Floats, gradient: Floats, at_projection: bool) -> float:
    """Return the squared distance of the projection, or else of the relaxed point, and fill `gradient` there."""
    zero_column = len(gradient) - 1
    for column in range(len(gradient)):
        gradient[column] = 0.0
    total = 0.0
    for feature in features:
        value = feature.projection if at_projection else feature.relaxed
        if feature.is_missing or value == feature.value:
            continue
        # The feature's change is `change` times the difference of the unit vectors of columns `plus` and `minus`.
        if feature.is_categorical:
            plus, minus = _get_column(feature, value, zero_column), _get_column(feature, feature.value, zero_column)
            change = 1.0
        else:
            plus, minus = feature.column, zero_column
            change = _compute_scaled_change(feature, value)
        cross_term = 2 * change * (gradient[plus] - gradient[minus])
        total += cross_term + change**2 * _compute_swap_cost(precision, plus, minus)
        for column in range(len(gradient)):
            gradient[column] += change * (precision[plus, column] - precision[minus, column])
    return total


@inner_kernel
def _fix_categories(features: Records, box: Floats, metric: Metric, program: QuadraticProgram) -> None:
    """Fix each categorical feature at the row's category or the box's cheapest, and fill `unconstrained_change`."""
    zero_column = len(program.gradient) - 1
    has_changed_category = False
    for index in range(len(features)):
        feature = features[index]
        feature.relaxed = feature.value
        program.unconstrained_change[index] = 0.0
        if feature.is_categorical and not contains_row_value(feature, box, index):
            has_changed_category = True
            row_column = _get_column(feature, feature.value, zero_column)
            min_cost = np.inf
            for code in range(feature.interval_count):
                column = _get_column(feature, float(code), zero_column)
                cost = _compute_swap_cost(metric.marginal_precision, column, row_column)
                if box[feature.flag_offset + code] == 0 and cost < min_cost:
                    feature.relaxed, min_cost = code, cost
    if has_changed_category:
        compute_squared_distance(features, metric.precision, program.gradient, FALSE)
        for index in range(len(features)):
            for other in range(len(features)):
                gradient = program.gradient[features[other].column]
                program.unconstrained_change[index] -= metric.covariance[index, other] * gradient


@inner_kernel
def _solve_multipliers(covariance: Floats, program: QuadraticProgram, active_count: int) -> None:
    """Solve for the active set's multipliers by Cholesky factorization. `multipliers` holds the right-hand side."""
    factor, multipliers = program.cholesky_factor, program.multipliers
    # Factorization, with forward substitution.
    for row in range(active_count):
        for column in range(row + 1):
            residual = covariance[program.active_set[row], program.active_set[column]]
            for previous in range(column):
                residual -= factor[row, previous] * factor[column, previous]
            if column < row:
                factor[row, column] = residual * factor[column, column]
                multipliers[row] -= factor[row, column] * multipliers[column]
            else:
                factor[row, row] = 1 / np.sqrt(abs(residual) + MIN_PIVOT)
                multipliers[row] *= factor[row, row]
    # Back substitution.
    for row in range(active_count - 1, -1, -1):
        multipliers[row] *= factor[row, row]
        for column in range(row):
            multipliers[column] -= factor[row, column] * multipliers[row]


@inner_kernel
def _update_active_set(
    features: Records, box: Floats, covariance: Floats, program: QuadraticProgram, max_pivots: int
) -> bool:
    """Set `relaxed` to the optimum for the active set, then pivot up to `max_pivots` times. Return whether it did.

    A pivot releases a bound whose multiplier has the wrong sign, or activates one that the optimum violates.
    """
    active_count = ZERO
    for index in range(len(features)):
        feature = features[index]
        if not feature.is_categorical and (feature.active_bound or feature.is_missing):
            feature.relaxed = box[2 * index] if feature.active_bound > 0 else -box[2 * index + 1]
            program.active_set[active_count] = index
            change = _compute_scaled_change(feature, feature.relaxed)
            program.multipliers[active_count] = change - program.unconstrained_change[index]
            active_count += 1
    _solve_multipliers(covariance, program, active_count)

    pivot_count = position = 0
    for index in range(len(features)):
        feature = features[index]
        if feature.is_categorical or (feature.is_derived and not feature.is_missing):
            continue
        low, high = box[2 * index], -box[2 * index + 1]
        if feature.active_bound or feature.is_missing:
            is_binding = low == high or program.multipliers[position] * feature.active_bound >= 0
            active_bound = feature.active_bound if is_binding else 0
            position += 1
        else:
            change = program.unconstrained_change[index]
            for other in range(active_count):
                change += covariance[index, program.active_set[other]] * program.multipliers[other]
            feature.relaxed = feature.value + change * feature.scale
            tolerance = SOLUTION_TOLERANCE * feature.scale
            active_bound = 1 if feature.relaxed < low - tolerance else -1 if feature.relaxed > high + tolerance else 0
        if active_bound != feature.active_bound and pivot_count < max_pivots:
            feature.active_bound = active_bound
            pivot_count += 1
    return pivot_count > 0


@inner_kernel
def _set_separable_costs(domain: Domain, box: Floats, metric: Metric, gradient: Floats) -> float:
    """Set each feature's cost to g_f m_f + m_f' D_f m_f. Return the maximum of -g'm over the box."""
    zero_column = len(gradient) - 1
    max_decrease = 0.0
    for index in range(len(domain.features)):
        feature, fraction = domain.features[index], metric.block_fractions[index]
        if feature.is_missing:
            continue
        if feature.is_categorical:
            relaxed_column = _get_column(feature, feature.relaxed, zero_column)
            min_linear_cost = 0.0
            for code in range(feature.interval_count):
                column = _get_column(feature, float(code), zero_column)
                linear_cost = 2 * (gradient[column] - gradient[relaxed_column])
                quadratic_cost = fraction * _compute_swap_cost(metric.marginal_precision, column, relaxed_column)
                domain.category_costs[feature.first_interval + code] = linear_cost + quadratic_cost
                if box[feature.flag_offset + code] == 0 and linear_cost < min_linear_cost:
                    min_linear_cost = linear_cost
            max_decrease -= min_linear_cost
            continue
        feature.center = (feature.relaxed - feature.minimum) / feature.scale
        feature.linear = 2 * gradient[feature.column]
        feature.quadratic = fraction * metric.marginal_precision[feature.column, feature.column]
        feature.absolute = 0.0
        minimizer = feature.relaxed - feature.scale * feature.linear / (2 * feature.quadratic)
        is_unchanged = abs(minimizer - feature.value) < SOLUTION_TOLERANCE * feature.scale
        feature.minimizer = feature.value if is_unchanged else minimizer
        descent = (box[2 * index] if feature.linear > 0 else -box[2 * index + 1]) - feature.relaxed
        max_decrease += abs(feature.linear * descent / feature.scale)
    return max_decrease


@inner_kernel
def _limit_single_changes(
    domain: Domain, box: Floats, marginal_precision: Floats, gradient: Floats, max_cost: float
) -> None:
    """Restrict each feature to the changes m_f with g_f m_f + m_f' B_f m_f <= `max_cost`."""
    zero_column = len(gradient) - 1
    for index in range(len(domain.features)):
        feature = domain.features[index]
        if feature.is_missing or feature.is_derived:
            domain.directions[2 * index].max_value = domain.directions[2 * index + 1].max_value = np.inf
            continue
        if feature.is_categorical:
            relaxed_column = _get_column(feature, feature.relaxed, zero_column)
            for code in range(feature.interval_count):
                column = _get_column(feature, float(code), zero_column)
                linear_cost = 2 * (gradient[column] - gradient[relaxed_column])
                if linear_cost + _compute_swap_cost(marginal_precision, column, relaxed_column) > max_cost:
                    box[feature.flag_offset + code] = 1.0
            continue
        # The roots of the quadratic are vertex +- half_width.
        quadratic = marginal_precision[feature.column, feature.column]
        vertex = -feature.linear / (2 * quadratic)
        half_width = np.sqrt(max(vertex**2 + max_cost / quadratic, 0.0)) * (1 + RELATIVE_SLACK) + SOLUTION_TOLERANCE
        domain.directions[2 * index].max_value = feature.relaxed + feature.scale * (vertex + half_width)
        domain.directions[2 * index + 1].max_value = -feature.relaxed - feature.scale * (vertex - half_width)


@inner_kernel
def find_largest_gap(features: Records, precision: Floats) -> int:
    """Return the feature that contributes most to the gap between the projection and the relaxed point, or -1."""
    largest_index, largest_gap = -1, 0.0
    for index in range(len(features)):
        feature = features[index]
        if feature.is_missing or feature.is_derived or feature.projection == feature.relaxed:
            continue
        if feature.is_categorical:
            gap = -feature.projection_cost
        else:
            change = (feature.projection - feature.relaxed) / feature.scale
            gap = change**2 * precision[feature.column, feature.column]
        if gap >= largest_gap:
            largest_index, largest_gap = index, gap
    return largest_index
