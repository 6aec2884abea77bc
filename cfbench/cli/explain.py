"""Find counterfactuals for the rows of a file, with a saved model."""

import argparse
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfbench.errors import InputError, unknown_name
from cfbench.explanation.defaults import DEFAULT_SHOWN_ROW_COUNT

if TYPE_CHECKING:
    import pandas as pd

    from cfbench.explanation.result import Explanation
    from cfbench.io.table import Table
    from cfbench.models.base import Model
    from cfbench.utils.arrays import Ints

KIND_HELP = {
    "continuous": "columns that may take any number",
    "integer": "columns of integers",
    "categorical": "columns of labels, even if they look like numbers",
}
DIRECTION_HELP = {
    "immutable": "columns that must not change",
    "increase_only": "columns that may only increase",
    "decrease_only": "columns that may only decrease",
}

OPTION_HELP = {
    "weights": ("COLUMN=FACTOR", "multiply the cost of changing a column (default: 1)"),
    "steps": ("COLUMN=STEP", "a change is a multiple of the step"),
    "ordered": ("COLUMN=LEVEL,LEVEL", "a category's levels, lowest first; or a TOML array"),
    "transitions": ("COLUMN=FROM:TO,TO", "the only categories that FROM may become; or a TOML inline table"),
    "rules": ("RULE", "linear inequalities, such as 'income <= 1.3 * old.income'"),
    "derived": ("COLUMN=FORMULA", "columns computed from others, such as 'ratio=debt / income'"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files = parser.add_argument_group("files (data is CSV or TSV, optionally gzipped, Parquet or .xlsx)")
    _add_file_argument(files, "--model", "an XGBoost, LightGBM, CatBoost, Keras or skops file", required=True)
    _add_file_argument(
        files, "--train", "the training data, which sets each column's kind, range and scale", required=True
    )
    _add_file_argument(files, "--rows", "the rows to explain", required=True)
    _add_file_argument(files, "--out", "write the counterfactuals here, in the columns and order of --rows")
    _add_file_argument(files, "--alternatives", "write every counterfactual of --count here, with its row and rank")
    files.add_argument("--trust-pickle", action="store_true", help="load a pickle or joblib model, which runs its code")
    _add_list_argument(files, "drop", "COLUMN", "non-feature columns; needed only if the model has no column names")
    files.add_argument("--encoding", default="utf-8", metavar="NAME", help="of --train and --rows (default: utf-8)")

    metadata = parser.add_argument_group("what XGBoost and LightGBM files do not store")
    metadata.add_argument("--label", metavar="COLUMN", help="the label column of --train, which gives the classes")
    metadata.add_argument("--classes", nargs="+", metavar="LABEL", help="the labels, in the model's output order")
    metadata.add_argument(
        "--missing-value", "--missing_value", type=float, metavar="X", help="XGBoost's `missing` parameter, or nan"
    )

    constraints = parser.add_argument_group("constraints")
    for key, help_text in DIRECTION_HELP.items():
        _add_list_argument(constraints, key, "COLUMN", help_text)
    _add_list_argument(
        constraints, "bounds", "COLUMN=LOW:HIGH", "where a changed value must lie; either end may be left out"
    )
    for key, (metavar, help_text) in OPTION_HELP.items():
        _add_list_argument(constraints, key, metavar, help_text)
    constraints.add_argument("--max-changes", "--max_changes", type=int, metavar="N", help="change at most N features")

    target = parser.add_argument_group("target")
    target.add_argument(
        "--target",
        "--target-class",
        "--target_class",
        "--target-range",
        "--target_range",
        metavar="LABEL|LOW:HIGH",
        help="the class to reach (default: any other class), or a regressor's interval; either end may be left out",
    )
    target.add_argument(
        "--target-shift", "--target_shift", metavar="LOW:HIGH", help="an interval relative to each row's prediction"
    )
    target.add_argument(
        "--min-probability", "--min_probability", type=float, metavar="P", help="required of the target class"
    )
    target.add_argument(
        "--cutoff", type=float, metavar="P", help="the probability from which the second of two classes is predicted"
    )

    kinds = parser.add_argument_group("column kinds (default: inferred, and shown)")
    for key, help_text in KIND_HELP.items():
        _add_list_argument(kinds, key, "COLUMN", help_text)
    _add_list_argument(kinds, "one_hot", "GROUP=COLUMN,COLUMN", "0/1 columns that together encode one category")

    search = parser.add_argument_group("search")
    search.add_argument("--explainer", default="exact", metavar="NAME", help="default: exact")
    search.add_argument("--distance", default="manhattan", metavar="NAME", help="default: manhattan")
    _add_list_argument(search, "params", "NAME=VALUE", "the explainer's parameters, with values as in TOML")
    _add_file_argument(
        search, "--plugin", "a Python file with an explainer, distance or model adapter", action="append", default=[]
    )
    search.add_argument(
        "--trust-proofs", action="store_true", help="count the explainer's lower bounds and `infeasible` as proofs"
    )
    search.add_argument("--count", type=int, default=1, metavar="N", help="counterfactuals for each row; default: 1")
    search.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    search.add_argument("--threads", type=int, metavar="N", help="default: all cores")

    output = parser.add_argument_group("output")
    output.add_argument("--id", metavar="COLUMN", help="name each printed row by this column, not by its number")
    output.add_argument(
        "--show", type=int, metavar="N", help=f"print N rows (default: all, or {DEFAULT_SHOWN_ROW_COUNT} with --out)"
    )
    output.add_argument(
        "--with-status", action="store_true", help="add status, distance, lower_bound and proved to the file"
    )


def _add_file_argument(group: Any, flag: str, help_text: str, **keywords: Any) -> None:
    group.add_argument(flag, type=Path, metavar="FILE", help=help_text, **keywords)


def _add_list_argument(group: Any, key: str, metavar: str, help_text: str) -> None:
    """Add an option that takes several values. The benchmark file's form of `key` is a hidden alias."""
    flag = f"--{key.replace('_', '-')}"
    group.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=help_text)
    if "_" in key:
        group.add_argument(f"--{key}", nargs="+", action="extend", default=[], help=argparse.SUPPRESS)


def execute_command(arguments: argparse.Namespace) -> int:
    from cfbench.explanation.api import explain
    from cfbench.features.options import Options
    from cfbench.io.model_columns import read_for_model
    from cfbench.io.reading import open_table
    from cfbench.registry.plugin_files import PluginFile
    from cfbench.registry.plugins import Registry, get_installed_registry
    from cfbench.utils.validation import validate_values

    _check_outputs(arguments)
    if arguments.plugin:
        registry = Registry(map(PluginFile.read_sources, arguments.plugin))
        registry.warn_of_broken()
    else:
        registry = get_installed_registry()
    explainer, distance = registry.explainers[arguments.explainer], registry.distances[arguments.distance]
    params = {name: _parse_toml_value(value) for name, value in _parse_pairs(arguments.params, "--params", "sigma=5")}
    validate_values(explainer.Params, params, "--params")

    train_file, rows_file = (open_table(path, arguments.encoding) for path in (arguments.train, arguments.rows))
    headers = {*train_file.columns, *rows_file.columns}
    model = registry.load_model(arguments.model.read_bytes(), str(arguments.model), arguments.trust_pickle)
    options = validate_values(Options, _parse_options(arguments, headers) | _parse_target(arguments, model))
    label_columns = [] if arguments.label is None else [arguments.label]
    train_file = train_file.rename_columns(label_columns)
    train_file.require_columns(label_columns, "the column of --label")
    excluded = [*_parse_column_names(arguments.drop, headers), *label_columns]
    train, rows = read_for_model(model, train_file, rows_file, excluded, options)
    _set_model_metadata(model, train_file, train, arguments)
    row_indices = rows_file.get_row_indices(len(rows))
    rows = rows.set_axis(_get_row_names(rows, row_indices, arguments))
    result = explain(
        model,
        rows,
        train=train,
        explainer=explainer,
        distance=distance,
        params=params,
        count=arguments.count,
        seed=arguments.seed,
        threads=arguments.threads,
        trust_proofs=arguments.trust_proofs,
        **dict(options.normalize_column_names(train.columns)),
    )

    if arguments.out:
        _write_output(result, rows_file, row_indices, arguments)
    if arguments.alternatives:
        _write_alternatives(result, arguments.alternatives)
    print(result.describe(DEFAULT_SHOWN_ROW_COUNT if arguments.out and arguments.show is None else arguments.show))
    return int(any(status in ("error", "timeout", "rejected") for status in result.status))


def _set_model_metadata(model: Model, train_file: Table, features: pd.DataFrame, arguments: argparse.Namespace) -> None:
    """Apply --missing-value, --classes and --label, and refuse input that is ambiguous without them."""
    from cfbench.io.model_metadata import assign_classes, assign_missing_value, check_target_index, infer_classes

    assign_missing_value(model, arguments.missing_value, features)
    if model.is_regressor:
        return
    if arguments.classes:
        assign_classes(model, arguments.classes)
    elif arguments.label is not None and "classes" in model.unsaved_attributes:
        labels = train_file.read_labels(arguments.label).rename(arguments.label)
        assign_classes(model, infer_classes(model, features, labels))
    else:
        check_target_index(model, arguments.target, train_file.read_other_columns(features.columns))


def _check_outputs(arguments: argparse.Namespace) -> None:
    from cfbench.io.writing import get_output_format

    if arguments.show is not None and arguments.show < 0:
        raise InputError(f"--show must be 0 or more, not {arguments.show}")
    if arguments.out and arguments.alternatives and arguments.out.resolve() == arguments.alternatives.resolve():
        raise InputError("--out and --alternatives must name different files")
    for flag, output_path in (("--out", arguments.out), ("--alternatives", arguments.alternatives)):
        if output_path is None:
            continue
        for input_path in (arguments.model, arguments.train, arguments.rows, *arguments.plugin):
            if output_path.exists() and input_path.exists() and output_path.samefile(input_path):
                raise InputError(f"{flag} would overwrite the input {input_path}; give it another name")
        if output_path.is_dir():
            raise InputError(f"{flag} must name a file, and {output_path} is a directory")
        get_output_format(output_path)


def _parse_target(arguments: argparse.Namespace, model: Model) -> dict[str, Any]:
    options = {"min_probability": arguments.min_probability, "cutoff": arguments.cutoff}
    if arguments.target_shift is not None:
        options["target_shift"] = _parse_interval(arguments.target_shift, "--target-shift", "")
    if arguments.target is not None and model.is_regressor:
        return options | {"target_range": _parse_interval(arguments.target, "for a regressor, --target", "")}
    return options | {"target_class": arguments.target}


def _parse_options(arguments: argparse.Namespace, headers: Collection[str]) -> dict[str, Any]:
    groups = _parse_pairs(arguments.one_hot, "--one-hot", "job=job_clerk,job_cook")
    return {
        **{key: _parse_column_names(getattr(arguments, key), headers) for key in (*KIND_HELP, *DIRECTION_HELP)},
        "max_changes": arguments.max_changes,
        "bounds": {
            name: _parse_interval(text, "--bounds", f"{name}=")
            for name, text in _parse_pairs(arguments.bounds, "--bounds", "hours=0:60", True)
        },
        "one_hot": {group: _parse_column_names([columns], headers) for group, columns in groups},
        "weights": dict(_parse_pairs(arguments.weights, "--weights", "income=10", True)),
        "steps": dict(_parse_pairs(arguments.steps, "--steps", "term=6", True)),
        "ordered": {
            name: _parse_toml_value(text) if text.startswith("[") and text.endswith("]") else _parse_labels(text)
            for name, text in _parse_pairs(arguments.ordered, "--ordered", "savings=none,low,high")
        },
        "transitions": _parse_transitions(arguments.transitions),
        "rules": arguments.rules,
        "derived": {name.strip(): text for name, text in _parse_pairs(arguments.derived, "--derived", "ratio=a/b")},
    }


def _parse_labels(text: str) -> list[str]:
    return [label.strip() for label in text.split(",") if label.strip()]


def _parse_transitions(values: Sequence[str]) -> dict[str, dict[str, Any]]:
    example = "housing=rent:own,free"
    transitions: dict[str, dict[str, Any]] = {}
    for name, text in _parse_pairs(values, "--transitions", example):
        if isinstance(table := _parse_toml_value(text), dict):
            transitions.setdefault(name, {}).update(table)
            continue
        source, separator, destinations = text.partition(":")
        if not separator:
            raise InputError(f"--transitions takes values such as {example}, not {f'{name}={text}'!r}")
        transitions.setdefault(name, {}).setdefault(source.strip(), []).extend(_parse_labels(destinations))
    return transitions


def _parse_column_names(values: Sequence[str], headers: Collection[str]) -> list[str]:
    """Split `values` at commas, except a value that is itself one of `headers`."""
    return [
        name.strip() for value in values for name in ([value] if value in headers else value.split(",")) if name.strip()
    ]


def _parse_pairs(values: Sequence[str], flag: str, example: str, split_at_last: bool = False) -> list[tuple[str, str]]:
    """Split each NAME=VALUE. `split_at_last` allows names that contain "="."""
    for value in values:
        if "=" not in value:
            raise InputError(f"{flag} takes values such as {example}, not {value!r}")
    return [(value.rpartition("=") if split_at_last else value.partition("="))[::2] for value in values]


def _parse_interval(text: str, flag: str, prefix: str) -> list[float | None]:
    """Parse LOW:HIGH. `flag` and `prefix` are what precedes it, for the error message."""
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise InputError(
            f"{flag} takes plain numbers, as in {prefix}0:60, {prefix}0: or {prefix}:60, not {text!r}"
        ) from None
    return [low, high]


def _parse_toml_value(text: str) -> Any:
    """Parse a TOML value; text that is not valid TOML is a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _get_row_names(rows: pd.DataFrame, row_indices: Ints, arguments: argparse.Namespace) -> Any:
    from cfbench.features.name_matching import match_names

    if arguments.id is None:
        return row_indices + 1
    renamed_rows = rows.rename(columns=match_names([arguments.id], rows.columns.tolist()))
    if arguments.id not in renamed_rows:
        raise InputError(f"--id: {unknown_name('column', arguments.id, rows.columns)}")
    return renamed_rows[arguments.id].to_numpy(object)


def _write_output(result: Explanation, rows_file: Table, row_indices: Ints, arguments: argparse.Namespace) -> None:
    """Write the counterfactuals under the headers of `rows_file`, keeping any padding in the model's names."""
    from cfbench.io.writing import write_table

    frame = result.counterfactuals.set_axis(row_indices)
    headers = [*rows_file.saved_index, *rows_file.columns]
    frame.columns = [name if name.strip() == header else header for name, header in zip(frame, headers, strict=True)]
    for key in ("status", "distance", "lower_bound", "proved") if arguments.with_status else ():
        name = key
        while name in frame:
            name = f"counterfactual_{name}"
        frame = frame.assign(**{name: getattr(result, key)})
    if rows_file.empty_lines:
        # Nullable dtypes keep integers and booleans from becoming floats in the presence of empty rows.
        dtypes = frame.select_dtypes(["integer", "bool"]).convert_dtypes().dtypes
        frame = frame.astype(dict(dtypes))
        frame = frame.reindex(range(len(frame) + len(rows_file.empty_lines)))
    write_table(frame, arguments.out)


def _write_alternatives(result: Explanation, path: Path) -> None:
    from cfbench.io.writing import write_table

    frame = result.alternatives
    write_table(frame.reset_index(names=[name + "_" * (name in frame) for name in frame.index.names]), path)
