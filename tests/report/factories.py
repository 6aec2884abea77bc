"""Factories for synthetic results, which need no model and no plugin."""

import hashlib
from pathlib import Path

import cfbench_datasets
import numpy as np
import pandas as pd

from cfbench.report.references import read_references
from cfbench.results.frames import Results

BUILT_IN_REFERENCES = Path(cfbench_datasets.__file__).with_name("references.csv")
MODEL_DEFAULTS = {
    "dataset": "loans",
    "model": "forest",
    "seed": 0,
    "dataset_use": "",
    "model_use": "",
    "constrained": False,
    "group_by": "",
    "family": "trees",
    "is_regression": False,
    "r_squared": np.nan,
}
CELL_DEFAULTS = {
    "distance": "euclidean",
    "status": "ok",
    "message": "",
    "log": "",
    "seconds": 1.0,
    "cpu_seconds": 1.0,
    "fit_seconds": 0.0,
    "warm_up_seconds": 0.0,
    "queries": 0.0,
    "declined": False,
    "sweep": {},
}


def make_cell(explainer, distances, bounds=None, **overrides):
    """Make a cell's specification. A NaN distance is a missed row, and an infinite bound is an infeasible row."""
    distances = np.asarray(distances, float)
    bounds = np.full(len(distances), np.nan) if bounds is None else np.asarray(bounds, float)
    defaults = {
        "explainer_use": explainer,
        "base_explainer": explainer,
        "rounding": 0.0,
        "miss": "not_found",
        "threads": 1,
    }
    return (
        MODEL_DEFAULTS
        | CELL_DEFAULTS
        | defaults
        | {"explainer": explainer, "distances": distances, "bounds": bounds}
        | overrides
    )


def build_results(*cells, references=(), features=("income", "job"), labels=("clerk", "cook"), metric="sparsity"):
    """Build `Results`. Each counterfactual adds its distance to feature 0, and changes feature 1 in odd rows."""
    models, rows, parts = {}, [], []
    for index, spec in enumerate(cells):
        name, count = (spec["dataset"], spec["model"], spec["seed"]), len(spec["distances"])
        metadata = {
            "key": spec.get("key", repr(name)),
            "params": {},
            "rows": count,
            "test_rows": count,
            "train_rows": 70,
        }
        sizes = {"features": 2, "classes": 2, "accuracy": 0.75, "trees": 3, "depth": 2, "nodes": 21}
        unprepared = {} if count else dict.fromkeys([*sizes, "rows", "test_rows", "train_rows"], np.nan)
        models.setdefault(
            name, {key: spec[key] for key in MODEL_DEFAULTS} | metadata | sizes | unprepared | {"at": len(models)}
        )
        keys = [*CELL_DEFAULTS, "dataset", "model", "seed", "explainer", "explainer_use", "base_explainer", "threads"]
        rows.append({key: spec[key] for key in keys} | {"params": {}, "model_index": models[name]["at"], "rows": count})
        parts.append(_make_outcomes(index, spec, 0 if spec["status"] == "unsupported" else count, metric))
    outcomes = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    models = pd.DataFrame(models.values()).drop(columns="at")

    def make_frame(offsets, changes):
        positions = np.flatnonzero(~np.isnan(offsets))
        second = pd.Categorical.from_codes(positions % 2 * changes, labels)
        return pd.DataFrame({features[0]: 100 + positions + offsets[positions], features[1]: second}, index=positions)

    def count_changes(index):
        found = ~np.isnan(cells[index]["distances"])
        return pd.Series([found.sum(), found[1::2].sum()], features)

    return Results(
        models=models,
        cells=pd.DataFrame(rows),
        outcomes=outcomes,
        metrics={"euclidean_distance": "lower", metric: "higher"},
        distance_columns=frozenset({"euclidean_distance"}),
        tolerances={spec["distance"]: (1e-7, 1e-12) for spec in cells} | {"cosine": (1e-3, 1e-8)},
        references=read_references(references),
        provenance={
            "format_version": 1,
            "file": "benchmarks.toml",
            "finished": "2025-03-04T05:06:07+00:00",
            "config": {"explainers": {spec["explainer"]: {} for spec in cells}},
            "versions": {"cfbench": "0.1.0"},
            "data_hashes": {spec["dataset"]: hashlib.sha256(spec["dataset"].encode()).hexdigest() for spec in cells},
            "machine": {"cores": 2},
        },
        rows_of=lambda index: make_frame(np.zeros(int(models["rows"][index])), 0),
        counterfactuals_of=lambda index: make_frame(cells[index]["distances"], 1),
        changes_of=count_changes,
    )


def _make_outcomes(index, spec, count, metric):
    distances, bounds = spec["distances"][:count], spec["bounds"][:count]
    miss = spec["miss"] if spec["status"] == "ok" else spec["status"]
    return {
        "cell": np.full(count, index),
        "row": np.arange(count),
        "status": np.select([~np.isnan(distances), np.isinf(bounds)], ["found", "infeasible"], miss),
        "distance": distances,
        "lower_bound": bounds,
        "rounding": distances * 0 + spec["rounding"],
        "violations": np.zeros(count, int),
        "euclidean_distance": distances,
        metric: distances * 0 + np.arange(count) % 2,
    }


def generate_cells(explainers=10, datasets=3, models=5, distances=4, rows=20, seeds=1):
    """Generate cells with random distances, in which the first explainer proves the optimum."""
    rng = np.random.default_rng(0)
    names = ["exact", "focus", "feature_tweaking", "random_perturbation", "nearest_neighbour", "dace", "dice"]
    names = (names + [f"method_{index}" for index in range(explainers)])[:explainers]
    model_names = ["decision_tree", "random_forest", "adaboost", "xgboost", "lightgbm"] + [
        f"m{n}" for n in range(models)
    ]
    for dataset, model, distance, seed in np.ndindex(datasets, models, distances, seeds):
        use = ["compas", "german", "adult", f"data_{dataset}"][min(dataset, 3)]
        labels = {
            "dataset": use,
            "dataset_use": use,
            "model": model_names[model],
            "model_use": model_names[model],
            "seed": seed,
        }
        labels["distance"] = ["euclidean", "mahalanobis", "manhattan", "cosine"][distance]
        optimum = rng.lognormal(-2, 1, rows)
        yield make_cell(names[0], optimum, optimum, **labels)
        for rank, name in enumerate(names[1:], 1):
            own_distances = optimum * (1 + rng.exponential(rank**2 / 10, rows))
            own_distances[rng.random(rows) < (rank - 1) / 30] = np.nan
            yield make_cell(name, own_distances, seconds=rng.lognormal(rank % 4 - 2, 1), **labels)


SPECIAL_NAMES = [
    "=SUM(A1)",
    "<b>",
    "$x$",
    "a|b_c",
    "007",
    "1e3",
    "_[x](y)*",
    r"\end{x}%#&~^",
    '"><img src=x>',
    "σ=é 中",  # noqa: RUF001
]


def build_special_results(directory):
    """Build results with markup characters in every name, label, source and message."""
    labels = {"dataset": "../<i>$", "model": "@m|$^$", "distance": "+d<u>"}
    reference = {"source": "<s>=$_", "measured_by": "=who", "method": "-m", "measure": labels["distance"], "value": 1}
    pd.DataFrame([reference | labels]).drop(columns="distance").to_csv(directory / "own.csv", index=False)
    cells = [make_cell(name, [1 + index, 2 + index], **labels) for index, name in enumerate(SPECIAL_NAMES)]
    message = "=1 </td><script>alert(1)</script> \x1b[2J"
    cells.append(
        make_cell("line\nbreak", [np.nan] * 2, status="error", message=message, log="javascript:x()", **labels)
    )
    texts = {"features": ("$\\bad$", "<em>"), "labels": ("007", "<q>1e3"), "metric": "<tt>$"}
    return build_results(*cells, references=[directory / "own.csv"], **texts)


def get_table_rows(report, name):
    """Get a table's rows as lists of strings."""
    (table,) = (table for table in report.analysis.tables if table.name == name)
    return [[f"{entry.text} {entry.annotation}".strip() for entry in row] for row in table.rows]


def get_table_data(report, name):
    return next(table.data for table in report.analysis.tables if table.name == name)
