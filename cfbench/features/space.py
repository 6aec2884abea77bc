"""The feature space: the moves that the constraints allow.

A point is a float64 vector with one entry per feature, in the model's own units. A category is its index in
`Feature.categories` (its *code*), and NaN is a missing value.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cfbench.features.derived import DerivedFeature
from cfbench.features.rounding import RoundedFeatures
from cfbench.features.rules import Rules
from cfbench.utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class FeatureSpace(RoundedFeatures):
    """Where a row may move. Rules aside, a feature may always keep its value, and a missing value always does.

    The methods here ignore `rules`, whose bounds differ by row. `Problem.compute_limits`, `Problem.project` and
    `Problem.count_violations` include them.

    Attributes
    ----------
    features : tuple of Feature
    max_changes : int or None
        The most features that may change. Derived features do not count.
    rules : Rules
    derived : tuple of DerivedFeature
        Each formula comes after those that it uses.
    """

    max_changes: int | None = None
    rules: Rules = field(default_factory=Rules)
    derived: tuple[DerivedFeature, ...] = ()

    def __post_init__(self) -> None:
        if not self.rules:
            object.__setattr__(self, "rules", Rules((), tuple(feature.name for feature in self.features)))

    def __hash__(self) -> int:
        # A space is part of most cache keys, and hashing every feature would dominate a lookup. Equality compares all.
        return hash((len(self), self.features[:1], self.max_changes))

    @cached_property
    def options_in_use(self) -> frozenset[str]:
        """The declared options that an explainer must list in `accepts`. Inferred steps and orders are not."""
        is_in_use = {
            "weights": any(feature.weight != 1 for feature in self.features),
            "steps": self.is_step_declared.any(),
            "ordered": any(feature.levels and feature.is_order_declared for feature in self.features),
            "transitions": any(feature.transitions for feature in self.features),
            "rules": len(self.rules) > 0,
            "derived": len(self.derived) > 0,
        }
        return frozenset(option for option, is_used in is_in_use.items() if is_used)

    @cached_property
    def _bounds(self) -> Floats:
        """The user's lower and upper bounds; NaN where there is none, but infinite for a derived feature."""
        bounds = np.array([feature.bounds for feature in self.features], dtype=np.float64).T
        return np.where(self.is_derived & np.isnan(bounds), [[-np.inf], [np.inf]], bounds)

    @cached_property
    def _directions(self) -> Bools:
        """Which features can decrease, and which increase."""
        return np.array([(feature.can_decrease, feature.can_increase) for feature in self.features]).T

    @cached_property
    def _restricted_categoricals(self) -> list[int]:
        """The categorical features whose allowed codes need not be a range."""
        return [
            index
            for index, feature in enumerate(self.features)
            if feature.transitions or (feature.levels and feature.can_increase != feature.can_decrease)
        ]

    def get_allowed_categories(self, rows: Floats, feature: int) -> Bools:
        """Get the categories that each row may hold, given immutability, order and transitions.

        Parameters
        ----------
        rows : ndarray of shape (..., feature_count)
        feature : int
            The index of a categorical feature.

        Returns
        -------
        ndarray of bool, of shape (..., category_count)
            True for the row's own category too; all False where its value is missing.
        """
        is_own = rows[..., feature, None] == np.arange(len(self.features[feature].categories))
        return np.asarray(self._get_allowed_moves(rows, feature) | is_own)

    def _get_allowed_moves(self, rows: Floats, feature: int) -> Bools:
        """As `get_allowed_categories`, but True for a row's own category only if a move could lead there."""
        values = rows[..., feature]
        return self._build_move_matrix(feature)[np.where(np.isnan(values), -1, values).astype(np.int64)]

    def _build_move_matrix(self, index: int) -> Bools:
        """Build the allowed moves from each code (row) to each code (column). The last row is for a missing value."""
        feature = self.features[index]
        codes = np.arange(len(feature.categories))
        is_allowed = np.zeros((len(codes) + 1, len(codes)), dtype=bool)
        if feature.can_increase and feature.can_decrease:
            is_allowed[:-1] = True
        elif feature.levels and (feature.can_increase or feature.can_decrease):
            positions = self.get_level_positions(index) * (1 if feature.can_increase else -1)
            is_allowed[:-1] = positions >= positions[:, None]
        for source, destinations in feature.transitions.items():
            is_allowed[source] &= np.isin(codes, destinations)
        return is_allowed & (codes <= feature.maximum)

    def limits(self, rows: Floats) -> tuple[Floats, Floats]:
        """Compute the lowest and highest value to which each feature may move.

        Parameters
        ----------
        rows : ndarray of shape (..., feature_count)

        Returns
        -------
        low, high : ndarray of shape (..., feature_count)
            Values that the feature can hold. Both equal the row's own value where it cannot move. A row outside the
            user's bounds lies outside its limits. Under `ordered` or `transitions`, `get_allowed_categories` may
            exclude codes between them. A derived feature without bounds has infinite limits.
        """
        (lower, upper), (can_decrease, can_increase) = self._bounds, self._directions
        widened = np.where(self.is_categorical, np.nan, rows)
        low = np.where(np.isnan(lower), np.fmin(np.fmin(self.minimum, upper), widened), lower)
        high = np.where(np.isnan(upper), np.fmax(np.fmax(self.maximum, lower), widened), upper)
        low = np.where(can_decrease, low, np.maximum(low, rows))
        high = np.where(can_increase, high, np.minimum(high, rows))
        for feature in self._restricted_categoricals:
            is_allowed = self._get_allowed_moves(rows, feature)
            codes = np.arange(is_allowed.shape[-1])
            low[..., feature] = np.where(is_allowed, codes, np.inf).min(axis=-1)
            high[..., feature] = np.where(is_allowed, codes, -np.inf).max(axis=-1)
        return self.round_limits(rows, low, high)

    def recompute_derived(self, rows: Floats, points: Floats) -> Floats:
        """Recompute each derived feature that has a changed input, and give the others their row's value.

        Parameters
        ----------
        rows, points : ndarray of shape (..., feature_count)

        Returns
        -------
        ndarray of shape (..., feature_count)
            A missing value stays missing. An undefined result is NaN or infinite, and counts as a violation.
        """
        if not self.derived:
            return points
        points = np.where(self.is_derived, rows, points)
        for formula in self.derived:
            inputs, row_values = list(formula.inputs), rows[..., formula.feature]
            is_stale = self.changed(rows[..., inputs], points[..., inputs]).any(axis=-1) & ~np.isnan(row_values)
            values = formula.compute_values(points)
            with np.errstate(over="ignore"):
                values = values.astype(np.float32) if self.is_single[formula.feature] else values
            points[..., formula.feature] = np.where(is_stale, values, row_values)
        return points

    def project(self, rows: Floats, points: Floats) -> Floats:
        """Compute allowed points near `points`.

        Values are rounded and clipped, only the largest `max_changes` moves are kept, and derived features are
        recomputed. The result can still violate a constraint on a derived feature.

        Parameters
        ----------
        rows, points : ndarray of shape (..., feature_count)
            They broadcast against each other.

        Returns
        -------
        ndarray of shape (..., feature_count)
        """
        return self.recompute_derived(rows, self.project_onto_box(rows, points, *self.limits(rows)))

    def project_onto_box(
        self, rows: Floats, points: Floats, low: Floats, high: Floats, must_change: Bools | None = None
    ) -> Floats:
        """As `project`, within the limits `low` and `high`, and with derived features at their row's value.

        A feature in `must_change` is clipped even if its row's value is nearer, and is the last to be reset.
        """
        clipped = np.clip(self.round_to_nearest(rows, points), low, high)
        is_moved = np.abs(points - rows) > np.abs(points - clipped)
        if must_change is not None:
            is_moved = is_moved | must_change
        is_moved = is_moved & ~self.is_derived & ~self._find_forbidden_categories(rows, clipped)
        projected = np.where(is_moved, self.as_stored(rows, clipped), rows)
        if self.max_changes is None:
            return projected
        moves = np.where(self.is_categorical, 1.0, np.abs(projected - rows) / self.scale)
        if must_change is not None:
            moves = np.where(must_change, np.inf, moves)
        order = np.argsort(np.where(self.changed(rows, projected), -moves, 0.0), axis=-1, kind="stable")
        return np.where(np.argsort(order, axis=-1) < self.max_changes, projected, rows)

    def _find_forbidden_categories(self, rows: Floats, points: Floats) -> Bools:
        """Find the values of `points` to which `ordered` or `transitions` allows no move."""
        is_forbidden = np.zeros(np.broadcast_shapes(rows.shape, points.shape), dtype=bool)
        for feature in self._restricted_categoricals:
            is_allowed = self._get_allowed_moves(rows, feature)
            is_point_code = points[..., feature, None] == np.arange(is_allowed.shape[-1])
            is_forbidden[..., feature] = ~(is_allowed & is_point_code).any(axis=-1)
        return is_forbidden

    def find_violations(self, rows: Floats, points: Floats, steps: Bools) -> Bools:
        """Find the values of `points` that violate a constraint on their own feature.

        Parameters
        ----------
        rows, points : ndarray of shape (..., feature_count)
        steps : ndarray of bool, of shape (feature_count,)
            The features whose step grid is checked.

        Returns
        -------
        ndarray of bool, of shape (..., feature_count)
        """
        low, high = self.limits(rows)
        is_changed = self.changed(rows, points)
        is_allowed = (low <= points) & (points <= high) & (~self.is_whole | (points == np.rint(points)))
        is_allowed &= np.isfinite(points) & ~self._find_forbidden_categories(rows, points)
        if steps.any():
            stored = self.as_stored(rows, points)
            is_allowed &= ~steps | (self.round_up(np.where(is_changed, stored, np.nan), rows=rows) == stored)
        is_violated = is_changed & ~is_allowed
        if self.derived:
            is_violated |= self.changed(self.recompute_derived(rows, points), points)
        return np.asarray(is_violated)

    def exceeds_max_changes(self, rows: Floats, points: Floats) -> Bools:
        """Return which points change more than `max_changes` features that are not derived."""
        change_counts = (self.changed(rows, points) & ~self.is_derived).sum(axis=-1)
        return np.asarray(change_counts > (len(self) if self.max_changes is None else self.max_changes))

    def violations(self, rows: Floats, points: Floats) -> Ints:
        """Count the violated constraints: one for each feature with a value not allowed, and one for `max_changes`.

        A value off an inferred step grid does not count, since validation rounds it.

        Parameters
        ----------
        rows, points : ndarray of shape (point_count, feature_count)

        Returns
        -------
        ndarray of shape (point_count,)
        """
        counts: Ints = self.find_violations(rows, points, self.is_step_declared).sum(axis=-1)
        return counts + self.exceeds_max_changes(rows, points)
