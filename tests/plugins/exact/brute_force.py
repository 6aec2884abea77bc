"""Small random problems, and their optima by enumeration. Nothing here uses the search's grid or kernels."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import cfbench
from cfbench.core.target import TargetRule
from cfbench.models.predictor import Outputs, Predictor
from cfbench.registry.plugins import get_installed_registry

DISTANCES = ["manhattan", "euclidean", "mahalanobis", "squared_mahalanobis", "cosine"]
FEATURE_COST_DISTANCES = ["mad", "gower", "l0", "chebyshev", "percentile"]
THRESHOLDS = [0.5, 1.0, 1.25, 1.75, 2.0, 3.5]
FEATURE_MAXIMUM = 4.0


@dataclass
class TableModel:
    """A stub classifier that traverses a node table in plain NumPy."""

    table: cfbench.NodeTable
    schema = cutoff = None
    get_derived = Predictor.get_derived

    @cached_property
    def derived(self):
        """The cache from which `Problem.table` reads."""
        return {"table": self.table, "mixture": None}

    @property
    def adapted(self):
        return self

    def network(self):
        raise cfbench.Unsupported("a stub has no network")

    def sum_scores(self, points):
        table = self.table
        dtype = np.float32 if table.rule.single_precision else np.float64
        sums = np.tile(table.base, (len(points), 1)).astype(dtype)
        node = np.tile(table.roots, (len(points), 1))
        while (is_split := table.left[node] >= 0).any():
            value = np.take_along_axis(points, table.feature[node], axis=1)
            code = np.clip(np.nan_to_num(value), 0, table.left_categories.shape[1] - 1).astype(int)
            in_set = table.left_categories[table.category_set[node], code]
            left = np.where(table.category_set[node] >= 0, in_set, value <= table.cut[node])
            left = np.where(np.isnan(value), table.missing_left[node], left)
            node = np.where(is_split, np.where(left, table.left[node], table.right[node]), node)
        for leaves in node.T:
            sums += table.scores[leaves].astype(dtype)
        return sums.astype(float) / table.rule.divisor

    def compute_outputs(self, points, **_):
        return Outputs(self.predict(points), np.full(len(points), np.nan))

    def predict(self, points):
        rule, sums = self.table.rule, self.sum_scores(points)
        if sums.shape[1] > 2:
            return sums.argmax(axis=1)
        if not np.isnan(rule.fraction_cutoff):
            return (sums[:, 1] >= rule.fraction_cutoff).astype(int)
        margin = sums[:, 1] - sums[:, 0]
        return np.where(margin == rule.threshold, rule.tie_class, margin > rule.threshold).astype(int)


def make_table(trees, rule, n_features, base=None):
    """A tree is a list of scores, or a tuple (feature, threshold or left flags, left, right[, missing_left])."""
    nodes, sets = [], [[False] * 8]

    def add_node(tree):
        index = len(nodes)
        nodes.append([-1, -1, -1, np.nan, False, -1, tree])
        if isinstance(tree, tuple):
            feature, threshold, left, right, *missing_left = tree
            if isinstance(threshold, list):
                sets.append([*threshold, *[False] * (8 - len(threshold))])
            split = (
                (np.nan, any(missing_left), len(sets) - 1)
                if isinstance(threshold, list)
                else (threshold, any(missing_left), -1)
            )
            nodes[index] = [add_node(left), add_node(right), feature, *split, None]
        return index

    roots = [add_node(tree) for tree in trees]
    left, right, feature, threshold, missing_left, category_set, scores = zip(*nodes, strict=True)
    class_count = len(scores[-1])
    return cfbench.NodeTable(
        roots=roots,
        left=left,
        right=right,
        feature=feature,
        cut=threshold,
        last_left=threshold,
        first_right=np.nextafter(threshold, np.inf),
        missing_left=missing_left,
        category_set=category_set,
        left_categories=sets,
        scores=[[0.0] * class_count if leaf_scores is None else leaf_scores for leaf_scores in scores],
        base=base or [0.0] * class_count,
        rule=rule,
        classes=np.arange(class_count),
        n_features=n_features,
    )


def make_random_table(rng, space):
    class_count, tree_count = rng.choice([2, 2, 2, 3, 4]), rng.integers(1, 9)
    leaf_kind = rng.choice(["votes", "thirds", "tenths", "margins", "single"])
    thresholds = [rng.choice(THRESHOLDS, 3) for _ in space.features]

    def draw_leaf(index):
        if leaf_kind in ("votes", "thirds"):
            draws = 1 if leaf_kind == "votes" else 3
            return (rng.multinomial(draws, np.full(class_count, 1 / class_count)) / draws).tolist()
        value = rng.normal() if leaf_kind == "margins" else rng.integers(-3, 4) / 10
        column = 1 if class_count == 2 else index % class_count
        return (np.eye(class_count)[column] * float(np.float32(value) if leaf_kind == "single" else value)).tolist()

    def draw_tree(index, depth):
        if depth == 0 or rng.random() < 0.1:
            return draw_leaf(index)
        feature_index = rng.integers(len(space))
        labels = space.features[feature_index].categories
        threshold = (rng.random(len(labels)) < 0.5).tolist() if labels else thresholds[feature_index][rng.integers(3)]
        return (feature_index, threshold, draw_tree(index, depth - 1), draw_tree(index, depth - 1), rng.random() < 0.5)

    if leaf_kind in ("votes", "thirds"):
        rule = cfbench.DecisionRule("fractions", divisor=tree_count)
    else:
        rule = cfbench.DecisionRule("margins", tie_class=rng.integers(2), single_precision=leaf_kind == "single")
    if class_count == 2 and rng.random() < 0.25:
        rule = rule.with_cutoff(rng.choice([0.25, 0.4, 0.5, 0.6]))
    depths = rng.choice([1, 2, 3, 6], tree_count, p=[0.3, 0.3, 0.33, 0.07])
    return make_table([draw_tree(index, depth) for index, depth in enumerate(depths)], rule, len(space))


def make_random_feature(rng, name, constrained):
    if not constrained:
        return cfbench.Feature(name, maximum=FEATURE_MAXIMUM)
    kind, is_immutable = rng.choice(["continuous", "continuous", "integer", "categorical"]), rng.random() < 0.1
    if kind == "categorical":
        # The last category may be unknown to training, or stand for a row of zeros.
        size = int(rng.integers(3, 6))
        indicators, last = [(size, size - 1), (size - 1, size - 1), (size - 1, size - 2)][rng.integers(3)]
        return cfbench.Feature(
            name, kind, 0, last, tuple(range(size)), indicators, False, not is_immutable, not is_immutable
        )
    low, high = np.sort(rng.choice([0.25, 1.0, 1.5, 2.0, 3.0, 4.5], 2)).tolist()
    return cfbench.Feature(
        name,
        kind,
        rng.choice([0.0, 0.0, 0.75]),
        FEATURE_MAXIMUM,
        can_increase=not is_immutable and rng.random() > 0.12,
        can_decrease=not is_immutable and rng.random() > 0.12,
        bounds=(low if rng.random() < 0.25 else None, high if rng.random() < 0.25 else None),
    )


def draw_points(rng, space, count):
    common_factor = rng.random((count, 1))
    points = 0.6 * common_factor + 0.4 * rng.random((count, len(space)))
    points = np.where(rng.random(len(space)) < 0.5, points, 1 - points)
    sizes = [len(feature.categories) or FEATURE_MAXIMUM + feature.kind.startswith("int") for feature in space.features]
    return np.where(space.is_whole, np.floor(points * sizes), points * sizes)


def build_problem(model, space, rows, train, distance, target=None):
    """The one place in which these tests call the constructor of `Problem`, for a stub model."""
    rows, train = np.array(rows, dtype=float), np.array(train, dtype=float)
    predicted, target_rule = model.predict(rows), TargetRule(len(model.table.classes), target)
    problem = cfbench.Problem(
        rows=rows,
        row_indices=np.arange(len(rows)),
        predicted=predicted,
        target=target_rule.build_target(predicted),
        target_rule=target_rule,
        model=model,
        space=space,
        distance=get_installed_registry().distances[distance](space, train),
        train=train,
    )
    return problem.select(~problem.flips(rows))


def make_random_problem(seed, distance, constrained):
    rng = np.random.default_rng(seed)
    features = tuple(
        make_random_feature(rng, f"x{index}", constrained) for index in range(rng.integers(1, 5 if constrained else 4))
    )
    space = cfbench.FeatureSpace(features, int(rng.integers(3)) if constrained and rng.random() < 0.3 else None)
    model = TableModel(make_random_table(rng, space))
    rows = draw_points(rng, space, 3)
    rows[0] = np.where(space.is_whole, rows[0], rng.choice([0.0, *THRESHOLDS, 5.0], len(space)))
    if constrained:
        rows[1] += 0.5 * (~space.is_categorical & (rng.random(len(space)) < 0.2))
        rows[rng.random(rows.shape) < 0.08] = np.nan
    target = rng.integers(len(model.table.classes)) if constrained and rng.random() < 0.3 else None
    return build_problem(model, space, rows, draw_points(rng, space, 30), distance, target)


def enumerate_optimum(problem, index):
    """At an optimum, each feature is at an interval's edge, unchanged, or at its minimizer given the others."""
    row, space, table = problem.rows[index], problem.space, problem.table
    low, high = space.limits(row[None])
    candidate_values = []
    for feature_index, feature in enumerate(space.features):
        thresholds = table.cut[table.feature == feature_index]
        edges = (
            np.arange(6.0)
            if space.is_whole[feature_index]
            else [*thresholds, *np.nextafter(thresholds, np.inf), low[0, feature_index], high[0, feature_index]]
        )
        values = {
            row[feature_index],
            *(edge for edge in edges if low[0, feature_index] <= edge <= high[0, feature_index]),
        }
        is_coupled = problem.distance.geometry.kind in ("cosine", "mahalanobis")
        can_be_interior = is_coupled and feature.kind == "continuous" and low[0, feature_index] < high[0, feature_index]
        candidate_values.append([*values, np.inf] if can_be_interior else list(values))
    points = np.array(list(itertools.product(*candidate_values)))
    # Group the points by the bit mask of their free features.
    patterns = np.isinf(points) @ (1 << np.arange(len(space)))
    for pattern in np.unique(patterns[patterns > 0]):
        points[patterns == pattern] = _minimize_free_features(problem, row, points[patterns == pattern])
    points = points[~np.isinf(points).any(axis=1)]
    points = points[space.violations(row[None], points) == 0]
    points = points[problem.targets[index, problem.predict(points)]]
    return problem.distance(row, points).min() if len(points) else np.inf


def _minimize_free_features(problem, row, points):
    """Set the features marked by infinity, the same in every point, to where the distance is stationary."""
    space, is_free = problem.space, np.isinf(points[0])
    columns, origin = space.offsets[:-1][is_free], space.scaled(row[None])[0]
    scaled, precision = space.scaled(np.where(is_free, row, points)), problem.distance.geometry.precision
    if precision is None:
        scaled[:, columns] = 0
        inner_product = scaled @ origin
        row_factor = np.divide(
            (scaled**2).sum(axis=1), inner_product, out=np.ones(len(points)), where=inner_product > 0
        )
        minimizer = row_factor[:, None] * origin[columns]
    else:
        gradient = (scaled - origin) @ precision[:, columns]
        minimizer = origin[columns] - np.linalg.solve(precision[np.ix_(columns, columns)], gradient.T).T
    points[:, is_free] = space.minimum[is_free] + minimizer * space.scale[is_free]
    return points
