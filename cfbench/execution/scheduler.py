"""Choose the next task of an idle worker slot, and handle its reply.

In order of priority, a slot continues its cell, starts a new cell, prepares a new model, or takes batches of a cell
that another slot is running. So few models are in memory at once, and one large cell still uses every slot.

A plugin package's first task may compile its kernels, and a second slot would only wait for that. So its other
cells are deferred until the first task ends, as long as there is other work.
"""

import logging
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cfbench.benchmark.metric_plan import MeasureGroup
from cfbench.benchmark.plan import Plan
from cfbench.execution.dispatch import WorkItem
from cfbench.execution.measurement import MeasureRequest
from cfbench.execution.progress import CellProgress, GroupProgress
from cfbench.execution.steps import (
    build_installation_step,
    build_load_model_step,
    build_open_cell_step,
    build_prepare_step,
    build_validation_step,
    build_warm_up_step,
)
from cfbench.execution.tasks import Failure, Pool, Reply, RunContext, Setup, Stage, Step, Task
from cfbench.execution.worker import WorkerSession
from cfbench.execution.worker_process import LOG_BYTES
from cfbench.registry.fingerprints import compute_fingerprint

# The benchmark file sets no timeout for metrics, so this stops one that hangs, unless it is `on_request`.
METRICS_TIMEOUT_SECONDS = 300
METRICS_TIMEOUT_SECONDS_PER_POINT = 0.01
MAX_VALUES_PER_CHUNK = 2_000_000
# No further model is prepared while this many have deferred cells, since each stays in memory.
MAX_DEFERRING_GROUP_COUNT = 4

logger = logging.getLogger("cfbench")


@dataclass(eq=False)
class _ActiveGroup:
    """A prepared model with work left."""

    progress: GroupProgress
    model: Any
    unstarted: deque[CellProgress]
    unfinished: set[CellProgress] = field(default_factory=set)
    metric_chunks: deque[tuple[MeasureGroup, list[CellProgress]]] = field(default_factory=deque)


class Scheduler:
    """Assigns tasks to idle worker slots (prepare a model, explain a batch, compute metrics) and stores the replies."""

    def __init__(
        self,
        plan: Plan,
        groups: Sequence[GroupProgress],
        pool: Pool,
        run: RunContext,
        update_progress: Callable[[float], object],
    ) -> None:
        """`update_progress` is called with the number of newly finished cells."""
        self._plan, self._pool, self._run, self._update_progress = plan, pool, run, update_progress
        self._unprepared = deque(groups)
        self._active_groups: list[_ActiveGroup] = []
        self._last_cell_by_slot: dict[Hashable, tuple[_ActiveGroup, CellProgress]] = {}
        self._has_replied: dict[str, bool] = {}
        """For each plugin package that has been given a task."""
        self._installation_step = build_installation_step(_list_plugin_fingerprints(plan))

    def get_next_work(self, slot: Hashable) -> WorkItem | None:
        last = self._last_cell_by_slot.pop(slot, None)
        if last and last[1].pending_batches:
            return self._create_explain_work(slot, *last)
        self._active_groups = [each for each in self._active_groups if each.unfinished or each.metric_chunks]
        for group in sorted(self._active_groups, key=lambda each: not last or each is not last[0]):
            for progress in group.unstarted:
                if self._has_replied.get(self._get_package_name(progress), True):
                    return self._start_cell(slot, group, progress)
            if group.metric_chunks:
                return self._create_metrics_work(group, *group.metric_chunks.popleft())
        deferring_groups = [each for each in self._active_groups if each.unstarted]
        if self._unprepared and len(deferring_groups) < MAX_DEFERRING_GROUP_COUNT:
            return self._create_prepare_work(self._unprepared.popleft())
        if deferring_groups:
            # Another explainer of the package may have kernels of its own.
            running = {cell.cell.use for _, cell in self._last_cell_by_slot.values() if cell.running_count}
            group = deferring_groups[0]
            return self._start_cell(slot, group, min(group.unstarted, key=lambda each: each.cell.use in running))
        splittable = [
            (group, cell) for group in self._active_groups for cell in group.unfinished if cell.pending_batches
        ]
        if not splittable:
            return None
        return self._create_explain_work(slot, *max(splittable, key=lambda each: len(each[1].pending_batches)))

    def _get_package_name(self, progress: CellProgress) -> str:
        return self._plan.registry.explainers[progress.cell.use].__module__.partition(".")[0]

    def _start_cell(self, slot: Hashable, group: _ActiveGroup, progress: CellProgress) -> WorkItem:
        group.unstarted.remove(progress)
        return self._create_explain_work(slot, group, progress)

    def _create_prepare_work(self, progress: GroupProgress) -> WorkItem:
        step = build_prepare_step(progress.group)
        return WorkItem(
            Task(self._run, (self._installation_step, step)), partial(self._handle_prepared_model, progress)
        )

    def _handle_prepared_model(self, progress: GroupProgress, reply: Reply) -> None:
        group, prepared = progress.group, reply.value
        if isinstance(prepared, Failure) and prepared.is_input_error:
            # Report the error now, although the other models continue.
            logger.error("models.%s on datasets.%s: %s", group.model, group.dataset, prepared.message)
        stored = progress.metadata
        if stored and not isinstance(prepared, Failure) and prepared.metadata.signature != stored.signature:
            prepared = Failure("error", "the refitted model differs from the stored one; use --force")
        if isinstance(prepared, Failure):
            for cell in progress.cells:
                if cell.pending_batches or stored is None:
                    cell.log = reply.log
                    cell.record_failure(prepared)
                    self._finish_cell(cell)
            return
        if progress.metadata is None:
            progress.store_model(
                prepared.metadata, prepared.test_indices, prepared.rows, prepared.dependencies, self._plan
            )
        progress.delete_outdated_results()
        cells = [cell for cell in progress.cells if cell.pending_batches]
        if stored is None:
            self._update_progress(len(progress.cells) - len(cells))
        self._active_groups.append(
            _ActiveGroup(progress, self._pool.share_model(prepared.pickled_context), deque(cells), set(cells))
        )
        self._enqueue_metrics_if_finished(self._active_groups[-1])

    def _build_model_steps(self, group: _ActiveGroup) -> tuple[Step, Step]:
        return self._installation_step, build_load_model_step(group.progress.group)

    def _create_explain_work(self, slot: Hashable, group: _ActiveGroup, progress: CellProgress) -> WorkItem:
        self._last_cell_by_slot[slot] = group, progress
        progress.running_count += 1
        cell = progress.cell
        self._has_replied.setdefault(self._get_package_name(progress), False)
        explainer_class, timeout_message = self._plan.registry.explainers[cell.use], _format_timeout_message(progress)
        steps = (
            *self._build_model_steps(group),
            build_open_cell_step(cell, group.progress.group.spec.seed),
            build_warm_up_step(cell, explainer_class, cell.params, Setup(Stage.WARMED_UP, cell.key)),
            Step(WorkerSession.fit, (), progress.remaining_fit_seconds, timeout_message, Setup(Stage.FITTED, cell.key)),
            Step(
                WorkerSession.explain_rows,
                progress.pending_batches.popleft(),
                progress.remaining_seconds,
                timeout_message,
            ),
            build_validation_step(WorkerSession.validate_rows, cell),
        )
        return WorkItem(
            Task(self._run, steps, cell.memory), partial(self._handle_explained_batch, group, progress), group.model
        )

    def _handle_explained_batch(self, group: _ActiveGroup, progress: CellProgress, reply: Reply) -> None:
        progress.running_count -= 1
        self._has_replied[self._get_package_name(progress)] = True
        progress.log = (progress.log + reply.log)[-LOG_BYTES:]
        if isinstance(reply.value, Failure):
            progress.record_failure(reply.value)
        elif not progress.is_within_timeout(reply.value[0]):
            progress.record_failure(Failure("timeout", _format_timeout_message(progress)))
        elif progress.failure is None or progress.failure.status != "unsupported":
            group.progress.store_batch(progress, *reply.value)
        self._update_progress(0)
        if progress.is_finished:
            self._finish_cell(progress)
            group.unfinished.remove(progress)
            self._enqueue_metrics_if_finished(group)

    def _finish_cell(self, progress: CellProgress) -> None:
        progress.batches.sort(key=lambda batch: batch.start)
        progress.entry.write_log(progress.log)
        progress.log = ""
        self._update_progress(1)

    def _enqueue_metrics_if_finished(self, group: _ActiveGroup) -> None:
        if group.unfinished:
            return
        for measure_group in self._plan.measure_groups:
            cells = group.progress.find_unmeasured_cells(measure_group)
            chunks = [[cell] for cell in cells] if measure_group.needs_distance else _split_into_chunks(cells)
            group.metric_chunks.extend((measure_group, chunk) for chunk in chunks)

    def _create_metrics_work(
        self, group: _ActiveGroup, measure_group: MeasureGroup, cells: list[CellProgress]
    ) -> WorkItem:
        progress, spec = group.progress, group.progress.group.spec
        count = cells[0].cell.count if measure_group.measures_sets else 1
        owners, sets = zip(*(cell.entry.read_sets(cell.batches, count) for cell in cells), strict=True)
        ends = np.cumsum([len(each) for each in owners])
        points = np.concatenate([each.points if measure_group.measures_sets else each.points[:, 0] for each in sets])
        request = MeasureRequest(measure_group, np.concatenate(owners), points, cells[0].cell.distance, spec.seed)
        timeout_seconds = METRICS_TIMEOUT_SECONDS + METRICS_TIMEOUT_SECONDS_PER_POINT * len(points)
        step = Step(
            WorkerSession.compute_measures,
            (request, spec if measure_group.needs_refits else None),
            None if measure_group.on_request else timeout_seconds,
            f"metric computation exceeded timeout_seconds={timeout_seconds:.0f}",
        )

        def handle_reply(reply: Reply) -> None:
            if isinstance(reply.value, Failure):
                dataset, model = progress.group.dataset, progress.group.model
                logger.warning("Metrics of %s x %s are omitted: %s", dataset, model, reply.value.message)
                return
            measured, dependencies = reply.value
            for cell, start, stop in zip(cells, [0, *ends], ends, strict=False):
                if cell_values := {measure: values[start:stop] for measure, values in measured.items()}:
                    progress.store_metrics(cell, measure_group, cell_values, dependencies)

        return WorkItem(Task(self._run, (*self._build_model_steps(group), step)), handle_reply, group.model)


def _format_timeout_message(progress: CellProgress) -> str:
    return f"not finished within the timeout of {progress.cell.timeout or 0:g} s"


def _split_into_chunks(cells: list[CellProgress]) -> Iterator[list[CellProgress]]:
    chunk: list[CellProgress] = []
    value_count = 0
    for cell in cells:
        chunk.append(cell)
        value_count += sum((batch.stop - batch.start) * len(batch.changes) for batch in cell.batches)
        if value_count >= MAX_VALUES_PER_CHUNK or cell is cells[-1]:
            yield chunk
            chunk, value_count = [], 0


def _list_plugin_fingerprints(plan: Plan) -> tuple[tuple[str, str, str], ...]:
    names = {(measure.hook, measure.name) for measure in plan.measures}
    names |= {("cfbench_model_adapters", group.spec.use) for group in plan.groups if group.spec.use}
    names |= {("cfbench_explainers", cell.use) for group in plan.groups for cell in group.cells}
    return tuple(
        (hook, name, compute_fingerprint(plan.registry.collections[hook][name])) for hook, name in sorted(names)
    )
