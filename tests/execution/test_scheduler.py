"""The order in which the scheduler gives out tasks."""

from contextlib import closing

from cfbench.execution.pools import open_pool
from cfbench.execution.progress import resume_group
from cfbench.execution.scheduler import MAX_DEFERRING_GROUP_COUNT, Scheduler
from cfbench.registry.dependencies import DependencyChecker
from cfbench.results.entries import get_model_entry


def test_second_slot_prepares_a_few_models_while_a_package_is_in_its_first_task(project):
    plan = project.make_plan(distances=["manhattan", "euclidean"], seeds=list(range(MAX_DEFERRING_GROUP_COUNT + 1)))
    checker = DependencyChecker(project.directory)
    groups = [
        resume_group(plan, group, get_model_entry(project.directory, group.key), checker, force=False)
        for group in plan.groups
    ]
    pool, run = open_pool(plan, None, None, None, True)
    with closing(pool):
        scheduler = Scheduler(plan, groups, pool, run, lambda _: None)

        def run_next_task(slot, *, is_finished=True):
            work = scheduler.get_next_work(slot)
            if is_finished:
                work.on_reply(pool.submit_task(0, work.task, work.model).result())
            return work.task.steps[-1].function.__name__

        assert [run_next_task(0), run_next_task(0, is_finished=False)] == ["prepare_model", "validate_rows"]
        task_names = [run_next_task(1) for _ in range(MAX_DEFERRING_GROUP_COUNT)]
    assert task_names == ["prepare_model"] * (MAX_DEFERRING_GROUP_COUNT - 1) + ["validate_rows"]
