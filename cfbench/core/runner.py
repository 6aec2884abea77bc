"""The lifecycle of an explainer, shared by run, explain and tune: warm up, fit, explain batches, validate."""

import copy
import logging
import pickle
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pydantic

from cfbench.core.candidate_validation import ValidationResult, validate_candidates
from cfbench.core.capabilities import check_capabilities
from cfbench.core.cell_info import CellInfo
from cfbench.core.context import ProblemContext
from cfbench.core.distance import Distance
from cfbench.core.distance_verification import verify_distance
from cfbench.core.explainer import Candidates, Explainer
from cfbench.core.problem import CacheScope, Problem
from cfbench.utils.arrays import Floats, Ints
from cfbench.utils.seeding import seed_global_generators

BATCH_GROWTH_FACTOR = 4
WARM_UP_ROW_COUNT = 4
# The warm-up rows are chosen among this many training rows, so that its cost does not grow with the training data.
WARM_UP_POOL_SIZE = 256


@dataclass(frozen=True, eq=False)
class ExplainedBatch:
    """The candidates for the problem's rows at `row_indices`, before validation."""

    row_indices: Ints
    candidates: Floats | Candidates
    seconds: float
    cpu_seconds: float
    query_count: int


class ExplainerRunner:
    """Run one explainer with one set of parameters on one problem.

    Call `warm_up` and `fit` once, then `explain_batch` and `validate_batch` for each batch. Every call into the
    explainer starts by seeding the global random generators.

    Parameters
    ----------
    explainer_class, params
        The explainer and its validated parameters.
    context, distance_class, seed, threads
        The problem. Row indices count the context's open rows.
    count
        The number of counterfactuals requested for each row.
    trust_proofs
        Whether the explainer's lower bounds and `infeasible` count. If not, its bounds are dropped and `infeasible`
        becomes `not_found`.
    validation_context
        A copy of `context` that the explainer cannot reach. By default validation shares the model with the
        explainer, but never the rows or the distance object.
    cell_info
        Set on the explainer.
    """

    def __init__(
        self,
        explainer_class: type[Explainer],
        params: pydantic.BaseModel,
        context: ProblemContext,
        distance_class: type[Distance],
        *,
        seed: int,
        threads: int,
        trust_proofs: bool,
        count: int = 1,
        validation_context: ProblemContext | None = None,
        cell_info: CellInfo | None = None,
    ) -> None:
        self._trust_proofs, self._has_reported_claims = trust_proofs, False
        requested_count = count if "count" in explainer_class.accepts else 1
        params_key = _build_params_key(params)
        scope = CacheScope(explainer_class, params_key, distance_class, context.target_rule, requested_count)
        problem = context.build_problem(distance_class, seed, threads)
        self.validation_problem = replace(
            problem if validation_context is None else validation_context.build_problem(distance_class, seed, threads),
            count=count,
        )
        distance = self.validation_problem.distance
        self.validation_problem.per_training((verify_distance, distance), partial(verify_distance, distance))
        self.problem = problem.restrict_to_scope(scope)
        self.fit_seconds = 0.0
        self.fit_query_count = 0
        seed_global_generators(seed)
        started = time.perf_counter()
        self.explainer = explainer_class(params)
        if cell_info is not None:
            self.explainer.cell_info = cell_info
        self.warm_up_seconds = time.perf_counter() - started

    def warm_up(self) -> None:
        """Let the explainer import and compile, on a few training rows. Raises `Unsupported` to decline."""
        started = time.perf_counter()
        check_capabilities(type(self.explainer), self.problem)
        self.warm_up_seconds += time.perf_counter() - started
        self._warm_up_explainer()

    def _warm_up_explainer(self) -> None:
        started = time.perf_counter()
        problem = self.problem.per_training((ExplainerRunner, "warm-up"), partial(build_warm_up_problem, self.problem))
        seed_global_generators(problem.seed)
        self.explainer.warm_up(replace(problem, threads=self.problem.threads))
        self.warm_up_seconds += time.perf_counter() - started

    def fit(self) -> None:
        """Fit the explainer on the training rows that miss their target, and set `fit_seconds`."""
        if not self._has_fit():
            return
        problem = build_training_problem(self.problem)
        seed_global_generators(problem.seed)
        earlier_query_count = problem.model.queries.point_count
        started = time.perf_counter()
        self.explainer.fit(problem)
        self.fit_query_count = problem.model.queries.point_count - earlier_query_count
        self.fit_seconds = time.perf_counter() - started

    def warm_up_and_fit(self) -> None:
        """Call `warm_up` and `fit`, or reuse the explainer that an earlier runner fitted on the same inputs."""
        if not self._has_fit():
            self.warm_up()
            return

        def fit_explainer() -> Explainer:
            self._warm_up_explainer()
            self.fit()
            return self.explainer

        check_capabilities(type(self.explainer), self.problem)
        self.explainer = copy.copy(self.problem.per_training((ExplainerRunner, "fitted"), fit_explainer))

    def split_into_batches(self, row_indices: Ints, first_row_count: int | None = None) -> Iterator[Ints]:
        """Yield consecutive parts of `row_indices`, of at most the explainer's `batch_rows` each; one if that is None.

        With `first_row_count`, the batches grow from that size. Progress then shows early, and yet few batches pay
        the fixed cost of the native prediction that validates each.
        """
        max_size = self.explainer.batch_rows or len(row_indices)
        start, size = 0, first_row_count if first_row_count and self.explainer.batch_rows else max_size
        while start < len(row_indices):
            size = min(size, max_size)
            yield row_indices[start : start + size]
            start, size = start + size, BATCH_GROWTH_FACTOR * size

    def explain_batch(self, row_indices: Ints) -> ExplainedBatch:
        """Get and time the explainer's candidates for the rows at `row_indices`."""
        # Indexing by an array copies the rows, so the explainer cannot edit those that validation uses.
        problem = self.problem.select(row_indices)
        seed_global_generators(problem.seed, int(row_indices[0]))
        earlier_query_count = problem.model.queries.point_count
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        candidates = self.explainer.explain(problem)
        seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
        query_count = problem.model.queries.point_count - earlier_query_count
        return ExplainedBatch(row_indices, candidates, seconds, cpu_seconds, query_count)

    def validate_batch(self, batch: ExplainedBatch) -> ValidationResult:
        """Validate a batch's candidates with the model, the constraints and the distance."""
        validation = validate_candidates(self.validation_problem.select(batch.row_indices), batch.candidates)
        return validation if self._trust_proofs else self._drop_untrusted_claims(validation)

    def _has_fit(self) -> bool:
        return type(self.explainer).fit is not Explainer.fit

    def _drop_untrusted_claims(self, validation: ValidationResult) -> ValidationResult:
        if not self._has_reported_claims and not np.isnan(validation.lower_bound).all():
            self._has_reported_claims = True
            logging.getLogger("cfbench").warning(
                "The lower bounds and `infeasible` claims of %s are ignored. If they are proofs, set trust_proofs.",
                type(self.explainer).__name__,
            )
        status = np.where(validation.status == "infeasible", "not_found", validation.status)
        if (alternatives := validation.alternatives) is not None:
            alternatives = alternatives._replace(lower_bound=np.full_like(alternatives.lower_bound, np.nan))
        return replace(validation, status=status, lower_bound=np.full(len(status), np.nan), alternatives=alternatives)


def build_training_problem(problem: Problem) -> Problem:
    """Build the problem for `Explainer.fit`: its rows are the training rows that miss their target."""
    return problem.select_training_rows(np.arange(len(problem.train)), problem.train_outputs)


def build_warm_up_problem(problem: Problem) -> Problem:
    """Build the problem for `Explainer.warm_up`: its rows are a few training rows."""
    indices = np.arange(0, len(problem.train), max(1, len(problem.train) // WARM_UP_POOL_SIZE))
    outputs = problem.compute_outputs(problem.train[indices])
    rule = problem.target_rule
    if rule.build_target(outputs.predicted).contains_outputs(outputs).all():
        # Any target that these rows miss serves to import and compile.
        interval = rule.interval and (1.0, np.inf)
        problem = replace(problem, target_rule=replace(rule, class_index=None, interval=interval, is_relative=True))
    problem = problem.select_training_rows(indices, outputs)
    # Complete rows come first: an explainer may decline missing values that the rows to explain do not have.
    is_incomplete = np.isnan(problem.rows).any(axis=1)
    return problem.select(np.argsort(is_incomplete, kind="stable")[:WARM_UP_ROW_COUNT])


def _build_params_key(params: pydantic.BaseModel) -> Hashable:
    """Build a key that is equal only for equal parameters, which may be unhashable."""
    try:
        return pickle.dumps((vars(params), sorted(params.model_fields_set), params.model_extra))
    except pickle.PicklingError, TypeError, AttributeError:
        # A value that cannot be pickled, such as a lambda, cannot be compared either, so nothing is reused.
        return object()
