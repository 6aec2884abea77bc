"""Upgrade the contents of results directories that earlier releases wrote."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from cfbench.results.generated import FileGroup, GeneratedFiles
from cfbench.utils.file_names import make_counterfactuals_name, make_file_stem


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest of any format version with the keys of the current one. `format_version` is unchanged."""
    if manifest["format_version"] > 1:
        return manifest
    return manifest | {
        "count": 1,
        "distance_columns": [name for name in manifest["metrics"] if name.endswith("_distance")],
        "gaps": {},
        "citations": {"datasets": {}, "explainers": {}},
        "models": list(map(_migrate_version_1_model, manifest["models"])),
        "cells": list(map(_migrate_version_1_cell, manifest["cells"])),
    }


def _migrate_version_1_model(model: dict[str, Any]) -> dict[str, Any]:
    model = model | {"group_by": "", "groups": None}
    if "signature" not in model:
        return model  # Its preparation failed.
    family = "other" if model["trees"] is None else "trees"
    return model | {
        "is_regression": False,
        "r_squared": None,
        "family": family,
        "options_in_use": [],
        "unmet_needs": {},
    }


def _migrate_version_1_cell(cell: dict[str, Any]) -> dict[str, Any]:
    unrecorded = {"warm_up_seconds": None, "queries": None, "fit_queries": None}
    return cell | {
        "base_explainer": cell["explainer"],
        "sweep": {},
        "declined": False,
        "batches": [batch | unrecorded for batch in cell["parts"]],
        "metrics": [cell["metrics"]] if cell["metrics"] else [],
    }


def add_reference_declarations(references: pd.DataFrame) -> pd.DataFrame:
    """Add the declaration columns that release 0.1.0 did not store. An undeclared value is the empty string."""
    defaults = tomllib.loads(files(__package__).joinpath("reference_defaults.toml").read_text("utf-8"))
    missing_columns = {
        column: [values.get(key, "") for key in references[key_column]]
        for column, mapping in defaults.items()
        for key_column, values in mapping.items()
        if column not in references
    }
    return references.assign(**missing_columns)


def record_generated_files(directory: Path, manifest: dict[str, Any]) -> None:
    """Record the files that release 0.1.0 generated, which its manifest and tables/all.md identify."""
    models = manifest["models"]
    if any("dependencies" in model for model in models):
        return  # A later release wrote this manifest, and recorded its own files.
    exports = [directory / make_counterfactuals_name(model["dataset"], model["model"]) for model in models]

    all_tables = directory / "tables/all.md"
    all_text = all_tables.read_bytes() if all_tables.is_file() else b""
    markdown_paths = [
        path for path in directory.glob("tables/*.md") if (text := path.read_bytes()) and text in all_text
    ]
    tables = [path.with_suffix(suffix) for path in markdown_paths for suffix in (".md", ".csv", ".tex")]

    stems = [make_file_stem(dataset) for dataset in {model["dataset"] for model in models}]
    plot_names = [f"changes_{number}_{stem}".rstrip("_") for number in range(1, len(stems) + 1) for stem in stems]
    plot_names += ["gap_against_time", "within_factor"]
    plots = [directory / f"plots/{name}{suffix}" for name in plot_names for suffix in (".pdf", ".svg")]

    for group, paths in ((FileGroup.EXPORTS, exports), (FileGroup.TABLES, tables), (FileGroup.PLOTS, plots)):
        GeneratedFiles(directory, group).record_files(filter(Path.is_file, paths))
