"""The manifest of a finished run."""

import inspect
import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from cfbench.benchmark.metric_plan import DISTANCES_HOOK
from cfbench.benchmark.plan import Plan
from cfbench.core.dataset import Dataset
from cfbench.core.explainer import Explainer
from cfbench.execution.progress import CellProgress, GroupProgress
from cfbench.registry.fingerprints import get_library_versions, get_version
from cfbench.results.directory import FORMAT_VERSION


def make_manifest(
    plan: Plan, groups: Sequence[GroupProgress], references: pd.DataFrame, directory: Path
) -> dict[str, Any]:
    registry = plan.registry
    datasets = {group.dataset_use: registry.datasets[group.dataset_use] for group in plan.groups if group.dataset_use}
    explainers = {cell.use: registry.explainers[cell.use] for group in plan.groups for cell in group.cells}
    return {
        "format_version": FORMAT_VERSION,
        "file": plan.config.path.name,
        "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "config": plan.config.written,
        "versions": _collect_versions(plan),
        "data_hashes": plan.data_hashes,
        "machine": {"system": platform.system(), "processor": platform.machine(), "cores": psutil.cpu_count()},
        "count": plan.config.benchmark.count,
        "metrics": {column: measure.better for measure in plan.measures for column in measure.columns},
        "distance_columns": [measure.columns[0] for measure in plan.measures if measure.hook == DISTANCES_HOOK],
        "gaps": {gap: column for measure in plan.measures for gap, column in measure.gaps},
        "citations": {"datasets": _collect_citations(datasets), "explainers": _collect_citations(explainers)},
        "tolerances": {name: registry.distances[name].proof_tolerance for name in plan.config.benchmark.distances},
        "references": json.loads(references.to_json(orient="split", index=False, double_precision=15)),
        "models": [_describe_model(each) for each in groups],
        "cells": [_describe_cell(cell, index, directory) for index, each in enumerate(groups) for cell in each.cells],
    }


def _collect_citations(plugins: Mapping[str, type[Dataset | Explainer]]) -> dict[str, str]:
    return {name: inspect.cleandoc(plugin.citation).strip() for name, plugin in plugins.items() if plugin.citation}


def _collect_versions(plan: Plan) -> dict[str, str]:
    plugins: set[type] = {plan.registry.explainers[cell.use] for group in plan.groups for cell in group.cells}
    for use in {group.spec.use for group in plan.groups}:
        plugins.update([plan.registry.models[use]] if use else plan.registry.models.classes.values())
    libraries = {name: version for plugin in plugins for name, version in get_library_versions(plugin).items()}
    versions = {"cfbench": get_version("cfbench-trees"), "python": platform.python_version()}
    return {name: version for name, version in (versions | dict(sorted(libraries.items()))).items() if version}


def _describe_model(progress: GroupProgress) -> dict[str, Any]:
    group, spec = progress.group, progress.group.spec
    options = spec.options.model_dump(exclude_defaults=True)
    return {
        "key": group.key,
        "dataset": group.dataset,
        "model": group.model,
        "seed": spec.seed,
        "dataset_use": group.dataset_use,
        "model_use": spec.use,
        "params": spec.params,
        "options": options,
        "constrained": group.constrained,
        "group_by": group.group_by,
        "groups": progress.groups_key,
        "dependencies": progress.dependencies,
    } | (progress.metadata.model_dump() if progress.metadata else {})


def _describe_cell(progress: CellProgress, model_index: int, directory: Path) -> dict[str, Any]:
    cell, failure, log_path = progress.cell, progress.failure, progress.entry.log_path
    metrics_files = progress.metrics_files.values()
    return {
        "key": cell.key,
        "model_index": model_index,
        "explainer": cell.explainer,
        "explainer_use": cell.use,
        "base_explainer": cell.base_explainer,
        "params": cell.params,
        "sweep": cell.sweep,
        "timeout": cell.timeout,
        "distance": cell.distance,
        "status": failure.status if failure else "ok",
        "declined": bool(failure and failure.is_declined),
        "message": failure.message if failure else "",
        "log": log_path.relative_to(directory).as_posix() if log_path.exists() else "",
        "batches": [asdict(batch) for batch in progress.batches],
        "metrics": sorted(key for key, _ in metrics_files),
        "dependencies": progress.dependencies
        | {path: digest for _, files in metrics_files for path, digest in files.items()},
    }
