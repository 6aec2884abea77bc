"""Whole commands, each in a new process."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import skops.io
import tomli_w

from cfbench.registry.plugins import get_installed_registry
from cfbench.results.loading import read_results
from sweeps.cases import (
    ADAPTERS,
    BASE,
    BOOSTER,
    CASES,
    EXTERNAL_EXPLAINERS,
    LABEL_COLUMN,
    LARGE_ROW_COUNT,
    LIMIT_PARAMS,
    LINEAR,
    MODELS,
    NETWORK,
    REGRESSION_SHIFT,
    TREE,
    Case,
    scale_case,
)
from sweeps.timing import TableRow, Timer, Usage, format_number

COMPILED_EXPLAINERS = ("exact", "focus", "feature_tweaking")
NATIVE_FILE_NAMES = {"xgboost": "model.ubj", "lightgbm": "model.txt", "catboost": "model.cbm"}
CONSTRAINT_FLAGS = ("--weights", "x0=3", "--steps", "x1=2", "--rules", "x0 - old.x0 >= x2 - old.x2", "--count", "3")


def _prepare_explain_command(timer: Timer, directory: Path, case: Case, rows: int) -> list[object]:
    """Write the files of a `cfbench explain`, and return its arguments."""
    native = case.model.native
    path = directory / NATIVE_FILE_NAMES.get(case.adapter, "m")
    if path.suffix:
        getattr(native, "booster_", native).save_model(path)
    else:
        skops.io.dump(native, path)
    case.train.to_csv(directory / "train.csv", index=False)
    case.get_test_rows(rows).to_csv(directory / "rows.csv", index=False)
    files = {"--model": path, "--train": "train.csv", "--rows": "rows.csv", "--out": "out.csv"}
    files |= {"--target-shift": f"{REGRESSION_SHIFT}:"} if case.is_regression else {}
    return ["explain", "--threads", timer.threads, *(argument for pair in files.items() for argument in pair)]


def measure_startup(timer: Timer) -> Iterator[TableRow]:
    """Seconds for a whole command, with the kernel cache populated (warm) and empty (cold)."""
    for arguments in ("--help", "explain --help", "plugins"):
        seconds = min(timer.run_command(*arguments.split()).seconds for _ in range(3))
        yield {
            "command": f"`cfbench {arguments}`",
            "warm": format_number(seconds),
            "cold": "",
            "compiling": "",
            "notice": "",
        }
    for name in COMPILED_EXPLAINERS:
        with tempfile.TemporaryDirectory() as temporary:
            arguments = [*_prepare_explain_command(timer, Path(temporary), BASE, 1), "--explainer", name]
            yield {"command": f"`cfbench explain`, 1 row, `{name}`"} | _measure_first_run(
                timer, Path(temporary), arguments
            )
    with tempfile.TemporaryDirectory() as temporary:
        path = write_benchmark(Path(temporary), [BASE], 10, COMPILED_EXPLAINERS, ["euclidean", "manhattan"])
        arguments = ["run", path, "--jobs", timer.threads]
        yield {"command": "`cfbench run`, 10 rows, all three"} | _measure_first_run(timer, Path(temporary), arguments)


def _measure_first_run(timer: Timer, directory: Path, arguments: Sequence[object]) -> TableRow:
    command = partial(timer.run_command, *arguments, directory=directory, NUMBA_CACHE_DIR=str(directory / "kernels"))
    cold, _, stderr = command()
    shutil.rmtree(directory / "results", ignore_errors=True)
    warm = command().seconds
    return {
        "warm": format_number(warm),
        "cold": format_number(cold),
        "compiling": format_number(cold - warm),
        "notice": "yes" if "Compiling" in stderr else "no",
    }


def measure_explain(timer: Timer) -> Iterator[TableRow]:
    """`cfbench explain` with `exact`, from a saved model and CSV files to a CSV file."""
    model_labels = ("booster", "linear", "network", "xgboost", "catboost", "booster regressor", "log1p, linear")
    jobs = {label: (MODELS[label], 100) for label in model_labels}
    jobs |= {f"booster, {size}": (case, 100) for size, case in scale_case(BOOSTER).items() if case != BOOSTER}
    for rows in (LARGE_ROW_COUNT // 10, LARGE_ROW_COUNT):
        jobs[f"linear, {rows:,} rows"] = LINEAR, rows
        jobs[f"booster, constraints, {rows // 10:,} rows"] = BOOSTER, rows // 10, *CONSTRAINT_FLAGS
    for label in timer.select_labels(jobs):
        case, rows, *flags = jobs[label]
        with tempfile.TemporaryDirectory() as temporary:
            arguments = _prepare_explain_command(timer, Path(temporary), case, rows)
            usage = timer.run_command(*arguments, *flags, directory=Path(temporary))
        yield {"job": label, "rows": f"{rows:,}"} | _format_usage(usage)


def _format_usage(usage: Usage) -> TableRow:
    return {"seconds": format_number(usage.seconds), "peak MB": f"{usage.megabytes:,.0f}"}


def write_benchmark(
    directory: Path,
    cases: Sequence[Case],
    rows: int,
    explainers: Sequence[str] = ("exact",),
    distances: Sequence[str] = ("manhattan",),
    **settings: object,
) -> Path:
    """Write a benchmark file in which each case is a dataset with one model. `settings` are top-level keys."""
    config = {"distances": distances, "datasets": {}, "models": {}, "exclude": []} | settings
    config["explainers"] = {name: {"params": LIMIT_PARAMS.get(name, {})} for name in explainers}
    labels = [f"case{index}" for index in range(len(cases))]
    for label, case in zip(labels, cases, strict=True):
        case.get_labelled_rows(0, case.train_rows).to_parquet(directory / f"{label}.parquet", index=False)
        case.get_labelled_rows(case.train_rows, rows).to_parquet(directory / f"{label}_test.parquet", index=False)
        config["datasets"][label] = {
            "path": f"{label}.parquet",
            "test": f"{label}_test.parquet",
            "target": LABEL_COLUMN,
        } | ({"target_shift": [REGRESSION_SHIFT, math.inf]} if case.is_regression else {})
        config["models"][label] = {"use": case.adapter, "params": dict(case.params)}
        config["exclude"] += [{"dataset": label, "model": other} for other in labels if other != label]
    (directory / "benchmarks.toml").write_text(tomli_w.dumps(config))
    return directory / "benchmarks.toml"


def measure_run(timer: Timer) -> Iterator[TableRow]:
    """`cfbench run`, from fitting to the report, and `cfbench export`. Memory is that of the largest process."""
    registry = get_installed_registry()
    explainers = [name for name in registry.explainers.classes if name not in EXTERNAL_EXPLAINERS]
    regressors = [case for case in MODELS.values() if case.is_regression]
    write = partial(partial, write_benchmark)
    jobs = {
        "one cell": write(cases=[BASE], rows=1),
        "every explainer": write(cases=[BOOSTER], rows=1, explainers=explainers),
        "every distance": write(cases=[BOOSTER, LINEAR], rows=20, distances=list(registry.distances.classes)),
        "every adapter": write(cases=[*ADAPTERS.values(), LINEAR, NETWORK, *regressors], rows=20),
        "every metric": write(cases=[BOOSTER, LINEAR], rows=100, count=3, metrics=list(registry.metrics.classes)),
        "every shape": write(cases=list(CASES.values()), rows=1),
        "every 10x size": write(cases=list(scale_case(BOOSTER).values()), rows=100),
        "10,000 rows": write(cases=[TREE], rows=LARGE_ROW_COUNT // 10),
        "100,000 rows": write(cases=[TREE], rows=LARGE_ROW_COUNT),
    }
    for label in timer.select_labels(jobs):
        with tempfile.TemporaryDirectory() as temporary:
            path = jobs[label](Path(temporary))
            usage = timer.run_command("run", path, "--jobs", timer.threads, "--threads", 1, directory=path.parent)
            cells = read_results(path.parent / "results").cells
            export = timer.run_command("export", path, "--out", path.parent / "exported")
        explainer_seconds = cells["cpu_seconds" if timer.use_cpu_time else "seconds"].sum() / timer.threads
        yield {
            "benchmark": label,
            "cells run": f"{(cells['status'] == 'ok').sum()} of {len(cells)}",
            **_format_usage(usage),
            "outside the search": f"{1 - explainer_seconds / usage.seconds:.0%}",
            "export, seconds": format_number(export.seconds),
        }
