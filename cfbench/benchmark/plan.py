"""Expand a benchmark file into the models to prepare and the cells to run on each."""

import hashlib
import itertools
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cfbench.benchmark.config import Config, DatasetTable, ExplainerTable, ModelTable, format_sweep_value, prefix_errors
from cfbench.benchmark.metric_plan import Measure, MeasureGroup, plan_measures
from cfbench.benchmark.preparation import ModelSpec, split_data
from cfbench.core.cell_info import CellInfo
from cfbench.core.dataset import Data
from cfbench.core.explainer import Explainer
from cfbench.errors import InputError, Unavailable, describe_failure, unknown_name
from cfbench.features.formula_binding import find_old_column_names
from cfbench.features.options import Options
from cfbench.io.datasets import load_files
from cfbench.registry.fingerprints import clear_fingerprint_caches, compute_fingerprint, compute_key, hash_data
from cfbench.registry.input_files import hash_input_file
from cfbench.registry.plugins import Registry
from cfbench.utils.validation import validate_values

MAX_CELLS = 100_000
MAX_GROUPS = 50

logger = logging.getLogger("cfbench")


@dataclass(frozen=True)
class Cell:
    """One explainer and distance on one prepared model. `explainer` is the label, and `use` the plugin's name."""

    key: str
    explainer: str
    use: str
    params: Mapping[str, Any]
    distance: str
    timeout: float | None
    memory: float | None
    trust_proofs: bool = False
    """The explainer's lower bounds and `infeasible` count as proofs."""
    count: int = 1
    base_explainer: str = ""
    """The label of its table. `explainer` adds the swept parameters to this."""
    sweep: Mapping[str, Any] = field(default_factory=dict)
    info: CellInfo = field(default_factory=CellInfo)


@dataclass(frozen=True, eq=False)
class Group:
    """The cells that share a dataset, a model and a seed."""

    key: str
    dataset: str
    model: str
    dataset_use: str
    constrained: bool
    """The file changes the dataset's own columns, kinds or constraints, so published numbers do not apply as such."""
    spec: ModelSpec
    timeout: float | None
    cells: tuple[Cell, ...]
    group_by: str
    group_values: tuple[str | None, ...] | None
    """The value of the column `group_by` in each test row."""


@dataclass(frozen=True, eq=False)
class Plan:
    config: Config
    registry: Registry
    groups: tuple[Group, ...]
    measure_groups: tuple[MeasureGroup, ...]
    references: tuple[Path, ...]
    data_hashes: Mapping[str, str]

    @property
    def measures(self) -> list[Measure]:
        return [measure for group in self.measure_groups for measure in group.measures]


def make_plan(config: Config, *, expand_sweeps: bool = True) -> Plan:
    """Load the plugins and the data, and check every name and every explainer's parameters."""
    clear_fingerprint_caches()
    benchmark = config.benchmark
    seeds = benchmark.seeds or (benchmark.seed,)
    with prefix_errors(config.path):
        explainer_count = sum(table.count_combinations() for table in benchmark.explainers.values())
        group_count = len(benchmark.datasets) * len(benchmark.models) * len(seeds)
        _check_cell_count(group_count * explainer_count * len(benchmark.distances))
        registry = Registry(config.read_plugin_files())
        registry.warn_of_broken()
        planner = _Planner(config, registry, expand_sweeps)
        planner.check_names()
        pairs = itertools.product(benchmark.datasets, benchmark.models)
        groups = tuple(group for dataset, model in pairs for group in planner.plan_groups(dataset, model, seeds))
        planner.raise_errors()
        for message, labels in planner.skipped_datasets.items():
            logger.warning("Skipped %s: %s", ", ".join(labels), message)
        if not groups:
            raise InputError("no cell is left to run")
    built_in = [each.references for each in registry.datasets.classes.values() if each.references]
    references = (*dict.fromkeys(built_in), *map(config.resolve_path, benchmark.references))
    return Plan(config, registry, groups, plan_measures(benchmark, registry), references, planner.data_hashes)


def _check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise InputError(f"the file makes too many cells: the limit is {MAX_CELLS:,}")


class _Planner:
    """Collects every error in the file, so that one run reports them all."""

    def __init__(self, config: Config, registry: Registry, expand_sweeps: bool) -> None:
        self.config, self.registry = config, registry
        self._expand_sweeps = expand_sweeps
        self._cell_count = 0
        self._hash_input_file = cache(hash_input_file)
        self.errors: dict[str, None] = {}
        self.skipped_datasets: dict[str, dict[str, None]] = {}
        self.data_hashes: dict[str, str] = {}
        self._loaded: dict[str, tuple[Data, str]] = {}

    @contextmanager
    def _collect_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.update(dict.fromkeys(str(error).splitlines()))

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError("\n".join(self.errors))

    def check_names(self) -> None:
        benchmark, registry = self.config.benchmark, self.registry
        lookups: list[tuple[str, Any, str]] = [("distances", registry.distances, name) for name in benchmark.distances]
        lookups += [("metrics", registry.metrics, name) for name in benchmark.metrics or ()]
        for section in ("datasets", "models", "explainers"):
            overridden = [item for each in benchmark.override for item in getattr(each, section).items()]
            labels_with_source = {label for label, keys in overridden if "use" in keys or "path" in keys}
            for label, table in getattr(benchmark, section).items():
                if label not in labels_with_source and getattr(table, "path", None) is None:
                    lookups.append((f"{section}.{label}", getattr(registry, section), table.use or label))
        for key, collection, name in lookups:
            with self._collect_errors(), prefix_errors(key):
                collection[name]
        self.raise_errors()

    def plan_groups(self, dataset: str, model: str, seeds: tuple[int, ...]) -> Iterator[Group]:
        pair = {"dataset": dataset, "model": model}
        cells_by_seed = {seed: list(self._plan_cells(pair | {"seed": str(seed)})) for seed in seeds}
        if not all(cells_by_seed.values()):
            return
        with self._collect_errors():
            data_table = self.config.resolve_table(DatasetTable, pair)
            model_table = self.config.resolve_table(ModelTable, pair)
            try:
                with prefix_errors(f"datasets.{dataset}"):
                    data, self.data_hashes[dataset] = self._load_data(dataset, data_table)
            except Unavailable as error:
                if not data_table.optional:
                    raise
                self.skipped_datasets.setdefault(str(error).removeprefix(f"datasets.{dataset}: "), {})[dataset] = None
                return
            options = validate_values(Options, _merge_options(data.options, data_table), f"datasets.{dataset}")
            spec = ModelSpec(data, options, data_table.test_share, data_table.rows, seeds[0], params=model_table.params)
            with prefix_errors(f"models.{model}"):
                spec, source = self._add_model(spec, model, model_table)
            dataset_use = "" if data_table.path else data_table.use or dataset
            constrained = bool(_get_explicit_options(data_table) or data_table.drop)
            for seed in seeds:
                inputs = (options.model_dump(), spec.test_share, spec.rows, spec.params, seed)
                key = compute_key(self.data_hashes[dataset], source, inputs)
                info = CellInfo(
                    directory=self.config.path.parent.absolute(),
                    dataset=dataset,
                    model=model,
                    seed=seed,
                    has_several_seeds=len(seeds) > 1,
                    label_column=str(data.target),
                )
                keyed_cells = tuple(self._bind_cell(cell, key, info) for cell in cells_by_seed[seed])
                seeded_spec = replace(spec, seed=seed)
                yield Group(
                    key=key,
                    dataset=dataset,
                    model=model,
                    dataset_use=dataset_use,
                    constrained=constrained,
                    spec=seeded_spec,
                    timeout=model_table.timeout,
                    cells=keyed_cells,
                    group_by=data_table.group_by or "",
                    group_values=self._read_group_values(dataset, data_table, seeded_spec),
                )

    def _bind_cell(self, cell: Cell, group_key: str, info: CellInfo) -> Cell:
        """Complete a cell's `info`, and its key with its group's and with the content of its input files."""
        explainer, info = self.registry.explainers[cell.use], replace(info, distance=cell.distance)
        with prefix_errors(f"explainers.{cell.base_explainer}.params"):
            paths = explainer.list_input_files(validate_values(explainer.Params, cell.params), info)
        key = compute_key(group_key, cell.key, *map(self._hash_input_file, paths))
        if explainer.stops_before_timeout:
            key, info = compute_key(key, cell.timeout), replace(info, timeout=cell.timeout)
        return replace(cell, key=key, info=info)

    def _plan_cells(self, pair: Mapping[str, str]) -> Iterator[Cell]:
        benchmark = self.config.benchmark
        used_keys: set[str] = set()
        for label, distance in itertools.product(benchmark.explainers, benchmark.distances):
            labels = {**pair, "explainer": label, "distance": distance}
            if any(where.match_labels(labels) for where in benchmark.exclude):
                continue
            with self._collect_errors():
                table = self.config.resolve_table(ExplainerTable, labels)
                with prefix_errors(f"explainers.{label}"):
                    explainer = self.registry.explainers[table.use or label]
                yield from self._plan_sweep(label, table, explainer, distance, used_keys)

    def _plan_sweep(
        self, label: str, table: ExplainerTable, explainer: type[Explainer], distance: str, used_keys: set[str]
    ) -> Iterator[Cell]:
        """Yield a cell for each combination of the table's swept parameters."""
        benchmark = self.config.benchmark
        # An override may have a longer sweep than the table that `make_plan` counted.
        self._cell_count += table.count_combinations()
        _check_cell_count(self._cell_count)
        fingerprints = compute_fingerprint(explainer), compute_fingerprint(self.registry.distances[distance])
        is_trusted = table.trust_proofs or self.registry.has_trusted_proofs(explainer)
        for combination in table.iter_combinations() if self._expand_sweeps else [{}]:
            params = table.params | combination
            validate_values(explainer.Params, params, f"explainers.{label}.{'sweep' if combination else 'params'}")
            suffix = ", ".join(f"{name}={format_sweep_value(value)}" for name, value in combination.items())
            cell_label = f"{label}[{suffix}]" if suffix else label
            if suffix and cell_label in benchmark.explainers:
                raise InputError(f"explainers.{label}.sweep: the label {cell_label!r} is also that of another table")
            key = compute_key(explainer.name, params, distance, benchmark.count, fingerprints, is_trusted)
            if key in used_keys:
                # Labels that differ only in their limits would overwrite each other's batches.
                key = compute_key(key, cell_label)
            used_keys.add(key)
            yield Cell(
                key=key,
                explainer=cell_label,
                use=explainer.name,
                params=params,
                distance=distance,
                timeout=table.timeout,
                memory=table.memory,
                trust_proofs=is_trusted,
                count=benchmark.count,
                base_explainer=label,
                sweep=combination,
            )

    def _read_group_values(self, label: str, table: DatasetTable, spec: ModelSpec) -> tuple[str | None, ...] | None:
        """Read the `group_by` value of each test row, as text."""
        if (name := table.group_by) is None:
            return None
        with prefix_errors(f"datasets.{label}: group_by"):
            if name in table.drop:
                undropped = table.model_copy(update={"drop": tuple(each for each in table.drop if each != name)})
                spec = replace(spec, data=self._load_data(label, undropped)[0])
            test = split_data(spec)[1]
            if name in spec.options.one_hot:
                indicators = test.filter(spec.options.one_hot[name])
                values = pd.from_dummies(indicators.eq(1), default_category="none").squeeze("columns")
            elif name in test:
                values = test[name]
            else:
                raise unknown_name("column", name, [*test.columns, *spec.options.one_hot, *table.drop])
            if values.nunique() > MAX_GROUPS:
                raise InputError(f"{name!r} has {values.nunique():,} distinct values, and the limit is {MAX_GROUPS}")
            if not spec.options.is_regression and spec.options.target_class is None:
                raise InputError(
                    "set `target_class` to the favourable label; without it, the cost of recourse would include "
                    "the distance from that class to the others"
                )
        return tuple(None if pd.isna(value) else str(value) for value in values.convert_dtypes())

    def _load_data(self, label: str, table: DatasetTable) -> tuple[Data, str]:
        source = compute_key(label, table.model_dump(exclude={"rows", "test_share"}))
        if source not in self._loaded:
            data = self._load_files(table) if table.path else self._load_plugin_dataset(table.use or label, table)
            self._loaded[source] = data, hash_data(data)
        return self._loaded[source]

    def _load_files(self, table: DatasetTable) -> Data:
        path, test = (each and self.config.resolve_path(each) for each in (table.path, table.test))
        assert path and table.target
        if table.optional and not path.exists():
            raise Unavailable(f"there is no file {path}")
        options = validate_values(Options, _get_explicit_options(table))
        return load_files(path, table.target, test, table.drop, options, table.encoding)

    def _load_plugin_dataset(self, name: str, table: DatasetTable) -> Data:
        drop = table.drop
        try:
            with redirect_stdout(sys.stderr):
                data = self.registry.datasets[name]().load()
        except InputError:
            raise
        except Exception as error:
            raise Unavailable(f"its plugin failed to load it: {describe_failure(error)}") from error
        if not isinstance(data, Data) or data.target not in data.table:
            raise InputError("its plugin must return a cfbench.Data, whose `target` is a column of its `table`")
        features = [column for column in data.table.columns if column != data.target]
        if unknown_columns := [column for column in drop if column not in features]:
            raise InputError(f"drop: {unknown_name('column', unknown_columns[0], features)}")
        # A rule may still read a dropped column, as `old.NAME`.
        rules = _get_explicit_options(table).get("rules", data.options.get("rules", ()))
        extra_columns = (*data.extra_columns, *find_old_column_names(rules, drop))
        removed = [column for column in drop if column not in extra_columns]
        train, test = (None if each is None else each.drop(columns=removed) for each in (data.table, data.test))
        options = {key: _omit_columns(value, drop) for key, value in data.options.items()}
        return replace(data, table=train, test=test, options=options, extra_columns=extra_columns)

    def _add_model(self, spec: ModelSpec, label: str, table: ModelTable) -> tuple[ModelSpec, Any]:
        """Return `spec` with its model, and the model's part of the cache key."""
        if table.path is None:
            adapter = self.registry.models[table.use or label]
            return replace(spec, use=adapter.name), (adapter.name, compute_fingerprint(adapter))
        path = self.config.resolve_path(table.path)
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        content = path.read_bytes()
        fingerprints = [compute_fingerprint(adapter) for adapter in self.registry.models.classes.values()]
        saved = replace(spec, saved=content, file_name=path.name, trust_pickle=table.trust_pickle)
        saved = replace(saved, classes=table.classes, missing_value=table.missing_value)
        return saved, (hashlib.sha256(content).hexdigest(), fingerprints, table.classes, repr(table.missing_value))


def _omit_columns(value: Any, dropped: Sequence[str]) -> Any:
    """Remove the `dropped` columns from an option's list or table."""
    if isinstance(value, Mapping):
        return {column: entry for column, entry in value.items() if column not in dropped}
    return [column for column in value if column not in dropped] if isinstance(value, list | tuple) else value


def _merge_options(defaults: Mapping[str, Any], table: DatasetTable) -> dict[str, Any]:
    """Override a dataset's own options. Either kind of target interval replaces the other too."""
    explicit = _get_explicit_options(table)
    replaced = {"target_range", "target_shift"} if table.is_regression else set()
    return {key: value for key, value in defaults.items() if key not in replaced} | explicit


def _get_explicit_options(table: DatasetTable) -> dict[str, Any]:
    return {key: getattr(table, key) for key in table.model_fields_set if key in Options.model_fields}
