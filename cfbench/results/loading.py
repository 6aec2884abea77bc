"""Load a finished run, without its plugins or models."""

import itertools
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfbench.core.candidate_validation import Alternatives
from cfbench.errors import InputError
from cfbench.results.directory import read_manifest
from cfbench.results.entries import OUTCOME_COLUMNS, BatchRecord, CellEntry, ModelEntry, get_model_entry
from cfbench.results.frames import Results
from cfbench.results.metadata import FeatureMetadata, ModelMetadata
from cfbench.results.migrations import add_reference_declarations
from cfbench.results.parquet import DamagedFileError
from cfbench.utils.arrays import Floats, Ints

MODEL_COLUMNS = ["dataset", "model", "seed", "dataset_use", "model_use", "key", "params", "constrained", "group_by"]
UNPREPARED_MODEL = {"family": "", "is_regression": False}
MODEL_SIZE_COLUMNS = ["rows", "test_rows", "train_rows", "features", "classes", "trees", "depth", "nodes"]
MODEL_NUMERIC_COLUMNS = [*MODEL_SIZE_COLUMNS, "accuracy", "r_squared"]
CELL_LABEL_COLUMNS = ["explainer", "distance", "explainer_use", "base_explainer", "params", "sweep", "model_index"]
CELL_COLUMNS = [*CELL_LABEL_COLUMNS, "status", "declined", "message", "log"]
PROVENANCE_KEYS = ["format_version", "file", "finished", "config", "versions", "data_hashes", "machine"]
ROW_STATUSES = ["found", "not_found", "infeasible", "invalid", "timeout", "error"]


def read_results(directory: Path | str) -> Results:
    return StoredRun(Path(directory)).read_results()


class StoredRun:
    """The entries that a results directory's manifest lists."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.manifest = directory, read_manifest(directory)
        self.models: list[dict[str, Any]] = self.manifest["models"]
        self.cells: list[dict[str, Any]] = self.manifest["cells"]
        self.count: int = self.manifest["count"]
        if not all(re.fullmatch("[0-9a-f]+", each["key"]) for each in self.models + self.cells):
            raise InputError(f"{directory / 'manifest.json'} is damaged: a key is not a hash")
        self._read_rows = lru_cache(4)(lambda index: self._get_model_entry(index).read_rows())
        self._metadata = {
            index: ModelMetadata.model_validate(model)
            for index, model in enumerate(self.models)
            if "signature" in model
        }

    def read_results(self) -> Results:
        try:
            outcomes = self._read_outcomes()
            alternatives = self._read_alternatives() if self.count > 1 else None
        except DamagedFileError as error:
            raise InputError(f"{self.directory} is damaged, and `cfbench run` can repair it: {error}") from None
        metrics = self.manifest["metrics"]
        if alternatives is not None:
            set_sizes = alternatives.groupby(["cell", "row"]).size().astype(float).rename("set_size")
            outcomes, metrics = outcomes.join(set_sizes, on=["cell", "row"]), metrics | {"set_size": "higher"}
        model_columns = [*MODEL_COLUMNS, *UNPREPARED_MODEL, *MODEL_NUMERIC_COLUMNS]
        models = pd.DataFrame([UNPREPARED_MODEL | model for model in self.models], columns=model_columns)
        return Results(
            models=models.astype(dict.fromkeys(MODEL_NUMERIC_COLUMNS, float)),
            cells=pd.DataFrame([self._build_cell_record(cell) for cell in self.cells]),
            outcomes=outcomes,
            metrics=metrics,
            tolerances={name: tuple(each) for name, each in self.manifest["tolerances"].items()},
            references=add_reference_declarations(pd.DataFrame(**self.manifest["references"])),
            provenance={key: self.manifest[key] for key in PROVENANCE_KEYS},
            rows_of=lambda index: self.decode_points(index, *self._read_rows(index)),
            counterfactuals_of=self._read_nearest_counterfactuals,
            changes_of=self._count_changes,
            count=self.count,
            alternatives=alternatives,
            distance_columns=frozenset(self.manifest["distance_columns"]),
            gaps=self.manifest["gaps"],
            citations=self.manifest["citations"],
        )

    def read_counterfactuals(self, index: int, count: int) -> tuple[Ints, Ints, Alternatives]:
        """Read the test set index, the rank and the values of each of a cell's counterfactuals up to rank `count`."""
        cell = self.cells[index]
        if not cell["batches"]:
            points = np.empty((0, len(self._get_features(cell["model_index"]))))
            return np.empty(0, np.int64), np.empty(0, np.int64), Alternatives(points, *np.empty((3, 0)))
        batches = (BatchRecord(**batch) for batch in cell["batches"])
        owners, sets = self._get_cell_entry(cell).read_sets(batches, count)
        set_indices, offsets = np.nonzero(~np.isnan(sets.distance))
        test_indices = self._read_rows(cell["model_index"])[0][owners[set_indices]]
        return test_indices, offsets + 1, Alternatives._make(array[set_indices, offsets] for array in sets)

    def _read_nearest_counterfactuals(self, index: int) -> pd.DataFrame:
        test_indices, _, counterfactuals = self.read_counterfactuals(index, 1)
        return self.decode_points(self.cells[index]["model_index"], test_indices, counterfactuals.points)

    def _read_alternatives(self) -> pd.DataFrame:
        frames = []
        for index in range(len(self.cells)):
            test_indices, ranks, counterfactuals = self.read_counterfactuals(index, self.count)
            scalars = {name: values for name, values in counterfactuals._asdict().items() if name != "points"}
            frames.append(pd.DataFrame({"cell": index, "row": test_indices, "rank": ranks} | scalars))
        return pd.concat(frames, ignore_index=True)

    def decode_points(self, model_index: int, test_indices: Ints, points: Floats) -> pd.DataFrame:
        """Decode `points` to the user's units and labels."""
        features = self._get_features(model_index)
        columns = {each.name: _decode_feature(each, values) for each, values in zip(features, points.T, strict=True)}
        return pd.DataFrame(columns, index=pd.Index(test_indices, name="row"))

    def get_metadata(self, model_index: int) -> ModelMetadata:
        """Get the metadata of a model that was prepared."""
        return self._metadata[model_index]

    def _get_features(self, model_index: int) -> list[FeatureMetadata]:
        return self._metadata[model_index].columns if model_index in self._metadata else []

    def _get_model_entry(self, index: int) -> ModelEntry:
        return get_model_entry(self.directory, self.models[index]["key"])

    def _get_cell_entry(self, cell: Mapping[str, Any]) -> CellEntry:
        return self._get_model_entry(cell["model_index"]).get_cell_entry(cell["key"])

    def _build_cell_record(self, cell: Mapping[str, Any]) -> dict[str, Any]:
        model = self.models[cell["model_index"]]
        batches = [BatchRecord(**batch) for batch in cell["batches"]]

        def get_values(name: str) -> Floats:
            return np.array([getattr(batch, name) for batch in batches] or [None], dtype=float)

        # Each worker that shares a cell repeats its warm-up and its fit, so they count once.
        return (
            {key: model[key] for key in ("dataset", "model", "seed")}
            | {key: cell[key] for key in CELL_COLUMNS}
            | {name: get_values(name).sum() for name in ("seconds", "cpu_seconds")}
            | {name: get_values(name).max() for name in ("fit_seconds", "warm_up_seconds", "threads")}
            | {"queries": get_values("queries").sum() + get_values("fit_queries").max(), "rows": model.get("rows", 0)}
        )

    def _count_changes(self, index: int) -> pd.Series:
        cell = self.cells[index]
        names = [each.name for each in self._get_features(cell["model_index"])]
        return pd.Series(np.sum([[0] * len(names), *(batch["changes"] for batch in cell["batches"])], axis=0), names)

    def _read_outcomes(self) -> pd.DataFrame:
        """Read the outcome of every row. A row that is in no stored batch gets the status of its cell."""
        row_counts = [
            0 if cell["status"] == "unsupported" else self.models[cell["model_index"]].get("rows", 0)
            for cell in self.cells
        ]
        total = sum(row_counts)
        columns: dict[str, Any] = {
            "cell": np.repeat(np.arange(len(row_counts)), row_counts),
            "row": np.empty(total, np.int64),
            "status": np.repeat(_encode_statuses(pa.array([cell["status"] for cell in self.cells])), row_counts),
        }
        columns |= {name: np.full(total, np.nan) for name in (*OUTCOME_COLUMNS[1:], *self.manifest["metrics"])}
        columns["violations"] = np.zeros(total, np.int64)
        for cell, count, end in zip(self.cells, row_counts, np.cumsum(row_counts), strict=True):
            if count:
                self._fill_outcomes(cell, {name: values[end - count : end] for name, values in columns.items()})
        columns["status"] = pd.array(ROW_STATUSES, dtype="str").take(columns["status"])
        if any(model["groups"] for model in self.models):
            groups = [self._read_groups(cell["model_index"]) for cell in itertools.compress(self.cells, row_counts)]
            columns["group"] = pa.chunked_array(groups, pa.string()).to_pandas().astype("category")
        return pd.DataFrame(columns, copy=False)

    def _read_groups(self, model_index: int) -> pa.Array:
        """Read the `group_by` value of each explained row of a model."""
        test_indices, key = self._read_rows(model_index)[0], self.models[model_index]["groups"]
        if key is None:
            return pa.nulls(len(test_indices), pa.string())
        return self._get_model_entry(model_index).read_groups(key).take(test_indices).combine_chunks()

    def _fill_outcomes(self, cell: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
        entry = self._get_cell_entry(cell)
        columns["row"][:] = self._read_rows(cell["model_index"])[0]
        for batch in cell["batches"]:
            table = entry.read_outcomes(batch["start"], batch["stop"])
            for name, values in zip(table.column_names, table.columns, strict=True):
                stored = _encode_statuses(values) if name == "status" else values.to_numpy()
                columns[name][batch["start"] : batch["stop"]] = stored
        found = ~np.isnan(columns["distance"])
        for table in map(entry.read_metrics, cell["metrics"]):
            for name, values in zip(table.column_names, table.columns, strict=True):
                columns[name][found] = values.to_numpy()


def _encode_statuses(statuses: pa.Array | pa.ChunkedArray) -> Ints:
    import pyarrow.compute as pc

    return np.asarray(pc.index_in(statuses, pa.array(ROW_STATUSES)).fill_null(ROW_STATUSES.index("error")))


def _decode_feature(feature: FeatureMetadata, values: Floats) -> Any:
    if feature.kind == "categorical":
        return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(np.int64), feature.categories)
    return values
