"""RobX: move a base method's counterfactual towards stable training rows until it is stable itself."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Bools, Floats, Ints
from cfbench_instances.anchors import find_anchors, is_counterfactual

MIN_THRESHOLD = 0.5
# The threshold is a quantile over at most this many training rows of a class, and of all classes together. The
# second limit keeps the fit linear in the class count, with which each prediction's cost grows too.
THRESHOLD_ROW_COUNT, TOTAL_THRESHOLD_ROW_COUNT = 200, 1000
# Maximum size of one array of perturbed points.
MAX_SAMPLE_VALUES = 2**21
# A point is unstable if its first copies fall short of the threshold by more than this many standard errors.
SCREENING_SAMPLE_COUNTS, SCREENING_STANDARD_ERRORS = (100, 300), 4.0
# The least standard deviation of the copies, so that rounding cannot reject a constant probability.
MIN_DEVIATION = 1e-9


class RobX(cfbench.Explainer):
    """RobX: a base method's counterfactual, moved towards training rows until it is stable under noise."""

    name = "robx"
    citation: ClassVar[str] = """@inproceedings{dutta2022robust,
  title = {Robust Counterfactual Explanations for Tree-Based Ensembles},
  author = {Dutta, Sanghamitra and Long, Jason and Mishra, Saumitra and Tilli, Cecilia and Magazzeni, Daniele},
  booktitle = {Proceedings of the 39th International Conference on Machine Learning},
  series = {Proceedings of Machine Learning Research},
  volume = {162},
  pages = {5742--5756},
  year = {2022}
}"""
    needs = frozenset({"probabilities"})
    wraps_explainers = True
    accepts = frozenset({"min_probability", "weights", "steps", "ordered", "transitions", "rules"})

    class Params(cfbench.Params):
        base: str = Field("nearest_neighbour", description="The installed explainer that gives the starting point.")
        base_params: dict[str, Any] = Field({}, description="The base explainer's parameters.")
        samples: int = Field(1000, ge=2, le=1_000_000, description="Gaussian copies that measure a point's stability.")
        variance: float = Field(0.01, gt=0, description="Variance of the noise on each scaled numeric feature.")
        threshold: float | None = Field(None, le=1, description="Required stability; by default set by `quantile`.")
        quantile: float = Field(0.5, ge=0, le=1, description="Quantile of the training rows' stability to require.")
        anchors: int = Field(3, ge=1, description="Stable training rows to move towards.")
        step: float = Field(0.1, gt=0, le=1, description="Share of the remaining way that one step covers.")
        max_steps: int = Field(100, ge=1, description="The most steps towards one anchor.")
        neighbours: int = Field(4096, ge=1, description="Training rows to test for stability, for each row.")

    def warm_up(self, problem: cfbench.Problem) -> None:
        """Warm up the base explainer, and compile the neighbour search."""
        base = cfbench.create_explainer(self.params.base, self.params.base_params)
        base.cell_info = self.cell_info
        base.warm_up(problem)
        cfbench.NeighbourIndex(problem.space, problem.train[:1]).find_nearest(problem.train[:1])

    def fit(self, problem: cfbench.Problem) -> None:
        """Fit the base explainer, draw the noise, and set each class's stability threshold."""
        self._base = cfbench.create_explainer(self.params.base, self.params.base_params)
        self._base.fit(problem)
        space, rng = problem.space, np.random.default_rng(problem.seed)
        self._index = cfbench.NeighbourIndex(space, problem.train)
        # All points share these draws, so stability is a function of the point alone.
        noise = rng.normal(0, np.sqrt(self.params.variance), (self.params.samples, len(space))) * space.scale
        self.noise = np.where(space.is_categorical, 0.0, np.where(space.is_whole, np.rint(noise), noise))
        self.thresholds = np.array(
            [self._compute_threshold(problem, class_index, rng) for class_index in range(problem.targets.shape[1])]
        )

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        points, found = self._run_base(problem)
        owners = np.flatnonzero(found)
        unstable = owners[~self._is_stable(problem, points[owners], owners, {})]
        if len(unstable):
            points[unstable], found[unstable] = self._stabilize_points(problem.select(unstable), points[unstable])
        return cfbench.Candidates(points, found)

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"quantile": cfbench.Range(0.1, 0.9), "step": cfbench.Range(0.02, 0.5, log=True)}

    def compute_stability(self, problem: cfbench.Problem, points: Floats, classes: Ints) -> Floats:
        """Compute the mean minus the standard deviation of the probability of `classes` over noisy copies."""
        return _reduce_noisy_probabilities(problem, points, classes, self.noise, _estimate_stability)

    def _compute_threshold(self, problem: cfbench.Problem, class_index: int, rng: np.random.Generator) -> float:
        if self.params.threshold is not None:
            return float(self.params.threshold)
        row_count = min(THRESHOLD_ROW_COUNT, math.ceil(TOTAL_THRESHOLD_ROW_COUNT / problem.targets.shape[1]))
        members = rng.permutation(np.flatnonzero(problem.train_predicted == class_index))[:row_count]
        if not len(members):
            return MIN_THRESHOLD
        stability = self.compute_stability(problem, problem.train[members], problem.train_predicted[members])
        return max(float(np.quantile(stability, self.params.quantile)), MIN_THRESHOLD)

    def _run_base(self, problem: cfbench.Problem) -> tuple[Floats, Bools]:
        """Return the base explainer's first candidate for each row, projected, and whether there is one."""
        points, found = problem.rows.copy(), np.ones(len(problem.rows), dtype=bool)
        batch_size = self._base.batch_rows or max(len(points), 1)
        for start in range(0, len(points), batch_size):
            block = slice(start, start + batch_size)
            result = self._base.explain(problem.select(block))
            candidates = result if isinstance(result, cfbench.Candidates) else cfbench.Candidates(result)
            row_count = len(points[block])
            points[block] = np.reshape(candidates.points, (row_count, -1, len(problem.space)))[:, 0]
            if candidates.found is not None:
                found[block] = np.reshape(candidates.found, (row_count, -1))[:, 0]
        return problem.project(np.where(found[:, None], points, problem.rows)), found

    def _is_stable(self, problem: cfbench.Problem, points: Floats, owners: Ints, known: dict[bytes, bool]) -> Bools:
        """Whether each point is a stable counterfactual. `known` caches `_meets_threshold` by the point's bytes."""
        is_stable = is_counterfactual(problem, points, owners)
        valid = points[is_stable]
        keys = [point.tobytes() for point in valid]
        new = {key: index for index, key in enumerate(keys) if key not in known}
        known.update(zip(new, self._meets_threshold(problem, valid[list(new.values())]).tolist(), strict=True))
        is_stable[is_stable] = [known[key] for key in keys]
        return is_stable

    def _meets_threshold(self, problem: cfbench.Problem, points: Floats) -> Bools:
        """Whether each point meets the stability threshold of its predicted class."""
        classes, is_stable = problem.predict(points), np.ones(len(points), dtype=bool)
        counts = [count for count in SCREENING_SAMPLE_COUNTS if count < len(self.noise)]
        screens = [(self.noise[:count], _bound_stability) for count in counts]
        for noise, reduce in [*screens, (self.noise, _estimate_stability)]:
            stability = _reduce_noisy_probabilities(problem, points[is_stable], classes[is_stable], noise, reduce)
            is_stable[is_stable] = stability >= self.thresholds[classes[is_stable]]
        return is_stable

    def _stabilize_points(self, problem: cfbench.Problem, starts: Floats) -> tuple[Floats, Bools]:
        """Step from each start towards each of its anchors; return the stable end point nearest to the row."""

        def find_neighbours(row_index: int, count: int) -> Ints:
            return np.ravel(self._index.find_nearest(starts[[row_index]], count, problem.get_train_flips(row_index))[1])

        # Rows share neighbours, and discrete data repeats them, so each distinct point is sampled once.
        known: dict[bytes, bool] = {}

        def is_stable(points: Floats, owners: Ints) -> Bools:
            return self._is_stable(problem, points, owners, known)

        anchors, owners = find_anchors(problem, find_neighbours, is_stable, self.params.anchors, self.params.neighbours)
        ends, pending = starts[owners], np.arange(len(owners))
        for step_count in range(1, self.params.max_steps + 1):
            if not len(pending):
                break
            start_share = (1 - self.params.step) ** step_count
            mixed = _interpolate_points(problem.space, starts[owners[pending]], anchors[pending], start_share)
            ends[pending] = problem.project(mixed, owners[pending])
            pending = pending[~is_stable(ends[pending], owners[pending])]
        points, distances = starts.copy(), np.full(len(starts), np.inf)
        for index in np.setdiff1d(np.arange(len(owners)), pending):
            owner = owners[index]
            distance = problem.distance(problem.rows[owner], ends[index])[0]
            if distance < distances[owner]:
                points[owner], distances[owner] = ends[index], distance
        return points, np.isfinite(distances)


def _reduce_noisy_probabilities(
    problem: cfbench.Problem, points: Floats, classes: Ints, noise: Floats, reduce: Callable[[Floats], Floats]
) -> Floats:
    """Apply `reduce` to the probabilities of `classes` at the noisy copies, of shape (point_count, sample_count)."""
    space, values = problem.space, np.empty(len(points))
    block_size = max(MAX_SAMPLE_VALUES // noise.size, 1)
    for start in range(0, len(points), block_size):
        block = slice(start, start + block_size)
        centres = points[block, None, :]
        samples = np.clip(centres + noise, np.fmin(space.minimum, centres), np.fmax(space.maximum, centres))
        outputs = problem.predict_proba(samples.reshape(-1, len(space))).reshape(*samples.shape[:2], -1)
        values[block] = reduce(outputs[np.arange(len(outputs)), :, classes[block]].astype(np.float64))
    return values


def _estimate_stability(probabilities: Floats) -> Floats:
    return np.asarray(probabilities.mean(axis=1) - probabilities.std(axis=1))


def _bound_stability(probabilities: Floats) -> Floats:
    """Compute an upper confidence bound of the stability, with the delta method's standard error."""
    residuals = probabilities - probabilities.mean(axis=1, keepdims=True)
    deviations = np.maximum(probabilities.std(axis=1, keepdims=True), MIN_DEVIATION)
    influences = residuals - residuals**2 / (2 * deviations)
    standard_errors = np.maximum(influences.std(axis=1), MIN_DEVIATION) / np.sqrt(probabilities.shape[1])
    return np.asarray(_estimate_stability(probabilities) + SCREENING_STANDARD_ERRORS * standard_errors)


def _interpolate_points(space: cfbench.FeatureSpace, starts: Floats, anchors: Floats, start_share: float) -> Floats:
    """Mix numbers linearly. A category is that of the point with the larger share, as with one-hot columns."""
    categories = starts if start_share > 1 / 2 else anchors
    return np.where(space.is_categorical, categories, anchors + start_share * (starts - anchors))
