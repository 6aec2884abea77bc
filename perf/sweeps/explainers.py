"""`cfbench.explain`, with every model, option, distance and explainer."""

import copy
import gc
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cfbench
from cfbench.registry.plugins import get_installed_registry
from sweeps.cases import (
    BASE,
    CASES,
    CATEGORICAL,
    EXTERNAL_EXPLAINERS,
    FAMILIES,
    LARGE_ROW_COUNT,
    LIMIT_PARAMS,
    MODELS,
    WIDE,
    Case,
    scale_case,
)
from sweeps.timing import TableRow, Timer, format_number

# The rows grow until they add this much search time to that of one row.
SECONDS_PER_JOB = 0.1
ROW_GROWTH_FACTOR = 6
MAX_JOB_ROWS = 1000
# A job whose first row takes longer gets no other.
SLOW_ROW_SECONDS = 0.5
LEVELS = [f"v{code}" for code in range(BASE.categories)]
OPTIONS = {
    "plain": {},
    "immutable, one-way": {"immutable": ["x0", "c0"], "increase_only": ["x1"], "bounds": {"x2": (130, 170)}},
    "max_changes": {"max_changes": 2},
    "weights": {"weights": {"x0": 3, "x1": 0.5, "c0": 0.1}},
    "steps": {"steps": {"x0": 5, "x1": 2, "x2": 1, "x3": 0.5}},
    "ordered": {"ordered": {"c0": LEVELS, "c1": LEVELS}},
    "transitions": {"transitions": {"c0": dict.fromkeys(LEVELS, LEVELS[:2])}},
    "one-feature rule": {"rules": ["x0 <= 1.05 * old.x0"]},
    "two-feature rule": {"rules": ["x0 - old.x0 >= x1 - old.x1"]},
    "derived": {"derived": {"x5": "x0 / x1"}},
    "count": {"count": 3},
    "min_probability": {"min_probability": 0.8},
    "cutoff": {"cutoff": 0.7},
}

type Jobs = Mapping[str, tuple[Case, Mapping[str, Any]]]
"""For each label, a case and further arguments of `cfbench.explain`."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    search_seconds: float
    """The part of `seconds` spent in `Explainer.explain`."""
    megabytes: float
    result: cfbench.Explanation


@cache
def _create_timed_class(timer: Timer, name: str) -> Any:
    """Subclass an explainer, once, since cfbench caches a fit by the explainer's class."""

    class TimedExplainer(get_installed_registry().explainers[name]):
        search_seconds = 0.0

        def warm_up(self, problem: cfbench.Problem) -> None:
            super().warm_up(problem)
            TimedExplainer.search_seconds = 0.0

        def explain(self, problem: cfbench.Problem) -> Any:
            start_time = timer.get_time()
            candidates = super().explain(problem)
            TimedExplainer.search_seconds += timer.get_time() - start_time
            return candidates

    return TimedExplainer


def measure_explain(
    timer: Timer, model: Any, train: Any, rows: Any, explainer: str = "exact", **options: Any
) -> Timing:
    timed_class = _create_timed_class(timer, explainer)
    timed_class.search_seconds = 0.0
    options |= {"explainer": timed_class, "params": LIMIT_PARAMS.get(explainer), "threads": timer.threads}
    gc.freeze()  # A full collection of all the loaded libraries would dominate a short call.
    seconds, megabytes, result = timer.measure_call(
        cfbench.explain, model, rows, train=train, trust_proofs=True, **options
    )
    if result.errors:
        raise result.errors[0]
    return Timing(seconds, timed_class.search_seconds, megabytes, result)


def _measure_jobs(timer: Timer, jobs: Jobs, row_counts: tuple[int, ...] = ()) -> Iterator[TableRow]:
    """Explain one row to fill the caches, then each of `row_counts`, or else a growing number."""
    for label in timer.select_labels(jobs):
        case, options = jobs[label]
        model, train = case.model.native, case.train
        explain = partial(measure_explain, timer, model, train, **case.target, **options)
        try:
            first = explain(case.get_test_rows(1))
        except cfbench.Unsupported:
            yield {"job": label, "first call, ms": "declined"}
            continue
        is_slow = first.search_seconds > SLOW_ROW_SECONDS
        single = first if is_slow else explain(case.get_test_rows(1))
        for count in row_counts:
            yield _format_job(label, first, single, explain(case.get_test_rows(count)), count)
        if not row_counts:
            count, timing = 1, single
            while (
                not is_slow and timing.search_seconds - single.search_seconds < SECONDS_PER_JOB and count < MAX_JOB_ROWS
            ):
                count *= ROW_GROWTH_FACTOR
                timing = explain(case.get_test_rows(count))
            yield _format_job(label, first, single, timing, count)


def _format_job(label: str, first: Timing, single: Timing, timing: Timing, row_count: int) -> TableRow:
    return {
        "job": label,
        "first call, ms": format_number(1000 * first.seconds),
        "one row, ms": format_number(1000 * single.seconds),
        "rows": f"{row_count:,}",
        "ms per row": format_number(1000 * timing.seconds / row_count),
        "outside the search": f"{1 - timing.search_seconds / timing.seconds:.0%}",
        "peak MB": f"{max(first.megabytes, timing.megabytes):,.0f}",
        "found": f"{timing.result.found.mean():.0%}",
        "proved": f"{timing.result.proved.mean():.0%}",
    }


def measure_models(timer: Timer) -> Iterator[TableRow]:
    """`exact` on each kind of model, with 6 numeric and 2 categorical columns of 12 categories and 3,000 training
    rows. The first call has one row, and includes conversion and any loading of kernels.
    """
    return _measure_jobs(timer, {label: (case, {}) for label, case in MODELS.items()})


def measure_shapes(timer: Timer) -> Iterator[TableRow]:
    """`exact` on tree models of unusual size. The base case is XGBoost with 100 trees of depth 4 and 6 columns."""
    return _measure_jobs(timer, {label: (case, {}) for label, case in CASES.items()})


def _cross_with_families(options_by_label: Mapping[str, Mapping[str, Any]]) -> Jobs:
    return {
        f"{family}, {label}": (replace(case, has_ratio="derived" in options), options)
        for family, case in FAMILIES.items()
        for label, options in options_by_label.items()
    }


def measure_options(timer: Timer) -> Iterator[TableRow]:
    """`exact` under each constraint and target, on a booster, a linear model and a ReLU network."""
    return _measure_jobs(timer, _cross_with_families(OPTIONS))


def measure_distances(timer: Timer) -> Iterator[TableRow]:
    """`exact` under each distance."""
    names = get_installed_registry().distances.classes
    return _measure_jobs(timer, _cross_with_families({name: {"distance": name} for name in names}))


def measure_growth(timer: Timer) -> Iterator[TableRow]:
    """`exact` at ten times the usual columns, categories, classes and training rows."""
    jobs = {
        f"{family}, {size}": (scaled, {})
        for family, case in FAMILIES.items()
        for size, scaled in scale_case(case).items()
    }
    return _measure_jobs(timer, jobs)


def measure_rows(timer: Timer) -> Iterator[TableRow]:
    """`exact` on 10,000 and 100,000 rows."""
    jobs = {family: (FAMILIES[family], {}) for family in ("booster", "linear")}
    return _measure_jobs(timer, jobs, (LARGE_ROW_COUNT // 10, LARGE_ROW_COUNT))


def measure_methods(timer: Timer) -> Iterator[TableRow]:
    """Each other explainer, at the usual size and at ten times each dimension: on the network if it needs gradients,
    and else on the booster. Per row, DACE gets 1 s, treecf 0.3 s, and DiCE 30 queries.
    """
    jobs = {
        f"{name}, {size}": (scaled, {"explainer": name})
        for name, explainer_class in get_installed_registry().explainers.classes.items()
        if name not in ("exact", *EXTERNAL_EXPLAINERS)
        for size, scaled in scale_case(
            FAMILIES["network" if "gradients" in explainer_class.needs else "booster"]
        ).items()
    }
    return _measure_jobs(timer, jobs)


def measure_latency(timer: Timer) -> Iterator[TableRow]:
    """Median milliseconds for one row through `cfbench.explain` with `exact`, kernels loaded. Models have 100 trees of
    depth 4 unless stated otherwise.
    """
    lightgbm = {"adapter": "lightgbm", "params": (("max_depth", 4),)}
    models = {
        "XGBoost": BASE,
        "XGBoost, defaults": BASE.replace_model("xgboost"),
        "XGBoost, 7 categorical": CATEGORICAL,
        "XGBoost, 500 features": WIDE,
        "LightGBM": replace(BASE, **lightgbm),
        "LightGBM, defaults": BASE.replace_model("lightgbm"),
        "LightGBM, 7 categorical": replace(CATEGORICAL, **lightgbm),
        "LightGBM, 500 features": replace(WIDE, **lightgbm),
        "histogram boosting": BASE.replace_model("hist_gradient_boosting", max_depth=4),
        "random forest": BASE.replace_model("random_forest", max_depth=4),
    }
    for label in timer.select_labels(models):
        case = models[label]
        model, train, frame = case.model.native, case.train, case.get_test_rows(201)
        rows = [frame[index : index + 1] for index in range(len(frame))]
        new = [measure_explain(timer, copy.deepcopy(model), train, row, "exact") for row in rows[:15]]
        reused = [measure_explain(timer, model, train, row, "exact") for row in rows]
        columns = {
            "a new model": [each.seconds for each in new],
            "a reused model": [each.seconds for each in reused],
            "of which the search": [each.search_seconds for each in reused],
        }
        yield {"model": label} | {name: format_number(1000 * statistics.median(each)) for name, each in columns.items()}
