"""Verify a node table against the native model, on points adjacent to the thresholds, as counterfactuals are."""

import numpy as np

from cfbench.errors import Unsupported
from cfbench.features.schema import Schema, is_sentinel
from cfbench.models.base import Model
from cfbench.models.predictor import Predictor
from cfbench.models.pullback import MAX_PROBE_MAGNITUDE, clip_to_domain
from cfbench.trees.missing_intervals import MAX_ZERO_EDGE
from cfbench.trees.mixture import TreeMixture
from cfbench.trees.table import NodeTable
from cfbench.utils.arrays import Bools, Floats, Ints

# A misread library convention affects nearly every split, so a sample finds it.
PROBED_SPLIT_COUNT = 64
PROBED_MISSING_COUNT = 16
PROBABILITY_TOLERANCE = 1e-4
# A table reports probabilities for its model if they are within a few float32 rounding errors of the native ones.
REPORTED_PROBABILITY_TOLERANCE = 5e-7
# Relative tolerances for summed scores.
FLOAT32_TOLERANCE = 1e-5
FLOAT64_TOLERANCE = 1e-11


def check_table(table: NodeTable, model: Model, schema: Schema, cutoff: float | None = None) -> None:
    """Raise `Unsupported` unless the table and the user's object agree on either side of a sample of the splits.

    A regressor must agree on its values. A classifier must agree on scores and on classes, and with a `cutoff` or a
    calibration also on probabilities.
    """
    points = _generate_probes(table, schema, PROBED_SPLIT_COUNT)
    predictor = Predictor(model, schema, cutoff)
    _check_agreement(model, (_compare_values if table.is_regressor else _compare_classes)(table, predictor, points))


def check_mixture(mixture: TreeMixture, model: Model, schema: Schema) -> None:
    """As `check_table`: the mixture must give the native values, or the native probabilities and classes."""
    if not mixture.has_known_outputs:
        return
    points = _generate_probes(NodeTable.concatenate_tables(mixture.members), schema, PROBED_SPLIT_COUNT)
    predictor, rule = Predictor(model, schema), mixture.rule
    aggregates, predicted = mixture.compute_aggregates(points), predictor.predict_native(points)
    tolerance = max(map(_get_relative_tolerance, mixture.members))
    if model.is_regressor:
        values = rule.compute_outputs(rule.compute_scores(aggregates))
        _check_agreement(model, np.abs(values - predicted) <= tolerance * np.abs(values).max())
        return
    # The predicted class must have the highest mean probability, net of the binary threshold and up to rounding.
    net_scores = aggregates - np.where(np.arange(aggregates.shape[1]) == 1, np.clip(rule.threshold, -2, 2), 0)
    agrees = net_scores[np.arange(len(points)), predicted] >= net_scores.max(axis=1) - PROBABILITY_TOLERANCE
    if rule.has_known_probabilities:
        errors = np.abs(rule.compute_probabilities(aggregates) - predictor.predict_proba_native(points))
        agrees &= errors.max(axis=1) <= (tolerance if rule.link is None else PROBABILITY_TOLERANCE)
    _check_agreement(model, agrees)


def has_native_probabilities(table: NodeTable, predictor: Predictor) -> bool:
    """Return whether a classifier's table gives the probabilities of the user's object, on the probes of its check."""
    points = _generate_probes(table, table.schema or predictor.schema, PROBED_SPLIT_COUNT)
    try:
        errors = np.abs(table.compute_probabilities(points) - predictor.predict_proba_native(points))
    except Unsupported:
        return False
    return bool(errors.max() <= REPORTED_PROBABILITY_TOLERANCE)


def _check_agreement(model: Model, agrees: Bools) -> None:
    if not agrees.all():
        raise Unsupported(
            f"this {type(model.native).__name__} predicts in a way that cfbench cannot read: it disagrees with its "
            f"node table on {(~agrees).sum()} of {len(agrees)} points adjacent to its thresholds"
        )


def _get_relative_tolerance(table: NodeTable) -> float:
    return FLOAT32_TOLERANCE if table.rule.single_precision else FLOAT64_TOLERANCE


def _compare_values(table: NodeTable, predictor: Predictor, points: Floats) -> Bools:
    """Return where a regressor's table gives the native values, up to rounding."""
    values, _ = table.evaluate(points)
    tolerance = _get_relative_tolerance(table) * np.abs(values).max()
    return np.asarray(np.abs(values - predictor.predict_native(points)) <= tolerance)


def _compare_classes(table: NodeTable, predictor: Predictor, points: Floats) -> Bools:
    """Return where a classifier's table gives the native classes, scores and, if they decide, probabilities."""
    rule, cutoff = table.rule, predictor.cutoff
    decision_table = table if cutoff is None else table.with_cutoff(cutoff)
    classes, sums = decision_table.evaluate(points)
    agrees: Bools = classes == predictor.predict_native(points)
    if (margins := predictor.adapted.margins(predictor.schema.decode(points))) is not None:
        table_margins = (sums if cutoff is None else table.evaluate(points)[1]) / rule.divisor
        tolerance = _get_relative_tolerance(table) * (1 + np.abs(table_margins).max(initial=0))
        agrees |= _is_nearly_tied(sums / rule.divisor, decision_table.rule.threshold, tolerance)
        agrees &= np.ptp(table_margins - margins, axis=1) <= tolerance
    if cutoff is not None or rule.link is not None:
        probability = rule.compute_outputs(rule.compute_scores(sums))
        agrees &= np.abs(probability - predictor.predict_proba_native(points)[:, 1]) <= PROBABILITY_TOLERANCE
    return agrees


def _is_nearly_tied(scores: Floats, threshold: float, tolerance: float) -> Bools:
    """Return where the probabilities of two classes may round to one value. Excludes exact ties."""
    gap = np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1)
    if scores.shape[1] == 2:
        gap = np.abs(scores[:, 1] - scores[:, 0] - threshold)
    return np.asarray((gap > 0) & (gap <= tolerance) & (scores != scores[:, :1]).any(axis=1))


def _generate_probes(table: NodeTable, schema: Schema, count: int) -> Floats:
    """Return points that reach `count` random splits, with a value just left of each, just right of it, or NaN."""
    rng = np.random.default_rng(0)
    splits = np.flatnonzero(table.left >= 0)
    if len(splits) == 0:
        return clip_to_domain(np.zeros((1, table.n_features)), table.domain_minimum)
    sampler = _BranchSampler(table, schema, rng)
    probed = rng.choice(splits, min(count, len(splits)), replace=False)
    points = _generate_path_points(table, probed, sampler)

    # Features off the path also lie adjacent to a threshold, which probes the other trees too.
    compact_features = table.feature[splits].astype(np.min_scalar_type(table.n_features))  # Sorts in linear time.
    by_feature = splits[np.argsort(compact_features, kind="stable")]
    counts = np.bincount(table.feature[splits], minlength=table.n_features)
    row, feature = np.nonzero(np.isnan(points) & (counts > 0))
    adjacent_splits = by_feature[(np.cumsum(counts) - counts)[feature] + rng.integers(counts[feature])]
    points[row, feature] = sampler.sample_values(adjacent_splits, rng.random(len(adjacent_splits)) < 0.5)
    points = np.nan_to_num(points)

    left, right, missing = points.copy(), points.copy(), points
    at_split = np.arange(len(probed)), table.feature[probed]
    left[at_split], right[at_split] = (
        sampler.sample_values(probed, np.full(len(probed), side)) for side in (True, False)
    )
    missing[at_split] = np.nan
    is_nullable = np.array([source.name in schema.incomplete for source in schema.sources])[table.feature[probed]]
    points = np.concatenate([left, right, missing[is_nullable][: count * PROBED_MISSING_COUNT // PROBED_SPLIT_COUNT]])
    if schema.missing_value is not None:
        points[is_sentinel(points, schema.missing_value) & (sampler.category_counts == 0)] = np.nan
    return schema.round_to_dtypes(clip_to_domain(points, table.domain_minimum))


class _BranchSampler:
    """Samples values that take a given branch of a split, as near its threshold as the column's dtype allows."""

    def __init__(self, table: NodeTable, schema: Schema, rng: np.random.Generator) -> None:
        self.table, self.rng = table, rng
        self.category_counts, self.is_integer = schema.category_counts, schema.is_integer
        self.is_single = np.array([source.dtype == np.float32 for source in schema.sources])

    def sample_values(self, nodes: Ints, left: Bools) -> Floats:
        table, feature = self.table, self.table.feature[nodes]
        threshold = np.where(np.abs(table.cut[nodes]) < MAX_PROBE_MAGNITUDE, table.cut[nodes], 0.0)
        values = np.where(left, threshold, np.nextafter(threshold, np.inf))
        # LightGBM reads the first float above its threshold of -1e-35 as zero only in dense input; probe zero.
        values = np.where(~left & (threshold < 0) & (threshold > -MAX_ZERO_EDGE), 0.0, values)
        single = values.astype(np.float32)
        outward = np.nextafter(single, np.where(left, -np.inf, np.inf).astype(np.float32))
        values = np.where(self.is_single[feature], np.where((single <= threshold) == left, single, outward), values)
        values = np.where(self.is_integer[feature], np.floor(threshold) + ~left, values)
        if len(sets := np.flatnonzero(table.category_set[nodes] >= 0)):
            takes_branch = table.left_categories[table.category_set[nodes[sets]]] == left[sets, None]
            exists = np.arange(takes_branch.shape[1]) < self.category_counts[feature[sets], None]
            values[sets] = ((takes_branch + self.rng.random(takes_branch.shape, dtype=np.float32)) * exists).argmax(
                axis=1
            )
        return values


def _generate_path_points(table: NodeTable, nodes: Ints, sampler: _BranchSampler) -> Floats:
    """Return a point that reaches each of `nodes`, with NaN in the features that the path does not test."""
    splits = np.flatnonzero(table.left >= 0)
    parent = np.full(len(table.left), -1)
    parent[table.left[splits]] = parent[table.right[splits]] = splits
    levels = [(np.arange(len(nodes)), nodes)]
    while len(has_parent := np.flatnonzero(parent[levels[-1][1]] >= 0)):
        levels.append((levels[-1][0][has_parent], parent[levels[-1][1][has_parent]]))
    row, child = (np.concatenate(part) for part in zip(*levels, strict=True))
    row, child = row[parent[child] >= 0], child[parent[child] >= 0]
    # The deepest split on a feature comes first, and is the tightest.
    _, deepest = np.unique(row * table.n_features + table.feature[parent[child]], return_index=True)
    row, child, split = row[deepest], child[deepest], parent[child[deepest]]
    points = np.full((len(nodes), table.n_features), np.nan)
    points[row, table.feature[split]] = sampler.sample_values(split, table.left[split] == child)
    return points
