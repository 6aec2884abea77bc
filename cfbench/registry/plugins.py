"""Discover and load plugins. One that fails to load does not affect the others."""

import logging
import sys
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy
import pydantic

from cfbench import hookspecs
from cfbench.core.dataset import Dataset
from cfbench.core.distance import Distance
from cfbench.core.explainer import Explainer
from cfbench.core.metric import Metric
from cfbench.errors import InputError, Unsupported, describe_failure, unknown_name
from cfbench.models.base import Model, ModelAdapter
from cfbench.registry.plugin_files import PluginFile, plugin_file_by_class, unload_plugin_files
from cfbench.utils.validation import validate_values


@dataclass
class PluginCollection[Plugin: (Dataset, Distance, Explainer, Metric, ModelAdapter)]:
    """The registered classes of one kind, by name."""

    kind: str
    base: type
    classes: dict[str, type[Plugin]] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    built_ins: set[type[Plugin]] = field(default_factory=set)
    """The classes that cfbench's own distribution provides, shadowed or not."""

    def __getitem__(self, name: str) -> type[Plugin]:
        if name not in self.classes:
            raise unknown_name(self.kind, name, sorted(self.classes))
        return self.classes[name]

    def validate_class(self, plugin: Any) -> None:
        if not (isinstance(plugin, type) and issubclass(plugin, self.base)):
            raise TypeError(f"{plugin!r} is not a subclass of cfbench.{self.base.__name__}")
        name = getattr(plugin, "name", None)
        if not isinstance(name, str):
            raise TypeError(f"{plugin.__name__} has no `name`")
        if issubclass(plugin, Explainer) and not issubclass(plugin.Params, pydantic.BaseModel):
            raise TypeError(f"{plugin.__name__}.Params is not a subclass of cfbench.Params")
        for attribute in ("needs", "accepts") if issubclass(plugin, Explainer) else ():
            if not isinstance(getattr(plugin, attribute), Set):
                raise TypeError(f"{plugin.__name__}.{attribute} is not a set of names")
        if issubclass(plugin, Metric) and not set(plugin.gaps.values()) <= set(plugin.columns or [name]):
            raise ValueError(f"{plugin.__name__}.gaps names a column that is not in its `columns`")
        if name in self.classes and self.classes[name] not in self.built_ins:
            raise ValueError(f"the {self.kind} name {name!r} is taken by {self.origins[name]}")


class Registry:
    """Installed plugins, then those in files. `broken` names each one that failed to load, with the reason.

    A user's plugin shadows a built-in of the same name, so that a new built-in breaks no plugin. `notices` lists those.
    """

    def __init__(self, files: Iterable[PluginFile] = ()) -> None:
        self.datasets: PluginCollection[Dataset] = PluginCollection("dataset", Dataset)
        self.models: PluginCollection[ModelAdapter] = PluginCollection("model", ModelAdapter)
        self.explainers: PluginCollection[Explainer] = PluginCollection("explainer", Explainer)
        self.distances: PluginCollection[Distance] = PluginCollection("distance", Distance)
        self.metrics: PluginCollection[Metric] = PluginCollection("metric", Metric)
        self.collections: dict[str, PluginCollection[Any]] = {
            "cfbench_datasets": self.datasets,
            "cfbench_model_adapters": self.models,
            "cfbench_explainers": self.explainers,
            "cfbench_distances": self.distances,
            "cfbench_metrics": self.metrics,
        }
        self.files = tuple(files)
        self.broken: list[str] = []
        self.notices: list[str] = []
        entries = sorted(entry_points(group="cfbench"), key=lambda each: each.value)
        # A distribution parses its metadata whenever its name is read, so each is asked once.
        distributions = {entry.dist for entry in entries}
        own_distributions = {each for each in distributions if each and each.name == "cfbench-trees"}
        for entry in (entry for entry in entries if entry.dist in own_distributions):
            self._load_plugin(entry.value, entry.load)
        for collection in self.collections.values():
            collection.built_ins.update(collection.classes.values())
        for entry in (entry for entry in entries if entry.dist not in own_distributions):
            self._load_plugin(entry.value, entry.load)
        if self.files:
            unload_plugin_files()
        for file in self.files:
            plugin_file_by_class.update(dict.fromkeys(self._load_plugin(file.name, file.load), file))

    def _load_plugin(self, origin: str, load: Callable[[], object]) -> list[type]:
        registered: list[type] = []
        notices: list[str] = []
        snapshots = [
            (collection, dict(collection.classes), dict(collection.origins)) for collection in self.collections.values()
        ]
        try:
            # Standard output is for tables, and the user's paths are relative to the working directory.
            with redirect_stdout(sys.stderr), chdir(Path.cwd()):
                manager = self._create_manager(load())
            for hook, collection in self.collections.items():
                for returned in getattr(manager.hook, hook)():
                    for each in returned if isinstance(returned, list | tuple) else [returned]:
                        collection.validate_class(each)
                        if each in collection.built_ins and collection.classes[each.name] is each:
                            continue
                        if each.name in collection.classes:
                            notices.append(f"The {collection.kind} {each.name!r} of {origin} shadows the built-in one.")
                        collection.classes[each.name], collection.origins[each.name] = each, origin
                        registered.append(each)
        except (Exception, SystemExit) as error:
            for collection, classes, origins in snapshots:
                collection.classes, collection.origins = classes, origins
            self.broken.append(f"The plugin {origin} is broken and left out: {describe_failure(error)}")
            return []
        self.notices += notices
        return registered

    def has_trusted_proofs(self, explainer_class: type[Explainer]) -> bool:
        """Return whether the class is a built-in that itself declares `provides_proofs`. Trust is never inherited."""
        return explainer_class in self.explainers.built_ins and vars(explainer_class).get("provides_proofs") is True

    def _create_manager(self, module: object) -> pluggy.PluginManager:
        """Create a manager for one plugin: a shared one would skip a repeated name, and stop at the first failure."""
        manager = pluggy.PluginManager("cfbench")
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        hooks = [caller.name for caller in manager.get_hookcallers(module) or []]
        for hook in hooks:
            if hook not in self.collections:
                raise unknown_name("hook", hook, self.collections)
        if not hooks:
            raise ValueError("it has no function marked with @cfbench.hookimpl")
        return manager

    def warn_of_broken(self) -> None:
        for message in self.broken + self.notices:
            logging.getLogger("cfbench").warning(message)

    def wrap(self, native: Any) -> Model:
        """Wrap a fitted object with the first adapter that supports its type."""
        if isinstance(native, Model):
            return native
        for adapter in self._create_adapters():
            if (model := adapter.wrap(native)) is not None:
                return model
        raise Unsupported(f"{type(native).__name__} is not a fitted classifier that any model adapter knows")

    def load_model(self, content: bytes, file_name: str, trust_pickle: bool) -> Model:
        """Load a saved model with the first adapter that supports its format."""
        for adapter in self._create_adapters():
            if (native := adapter.load(content, file_name, trust_pickle)) is not None:
                model = self.wrap(native)
                model.unsaved_attributes = tuple(
                    name for name in adapter.unsaved_attributes if not (name == "classes" and model.is_regressor)
                )
                return model
        raise InputError(f"{file_name} is not a saved model: use an XGBoost, LightGBM, CatBoost, Keras or skops file")

    def _create_adapters(self) -> list[ModelAdapter]:
        adapters = [adapter() for adapter in sorted(self.models.classes.values(), key=lambda each: each.last_resort)]
        for adapter in adapters:
            adapter.wrap_step = self.wrap  # type: ignore[method-assign]
        return adapters


@cache
def get_installed_registry() -> Registry:
    """Get the registry of the plugins of installed packages."""
    registry = Registry()
    registry.warn_of_broken()
    return registry


def create_explainer(name: str, params: Mapping[str, Any] | None = None) -> Explainer:
    """Create an installed explainer, for use inside another.

    The caller must call its `fit` before `explain`, and should set `wraps_explainers = True` on its own class, so that
    its stored results are recomputed when an installed explainer changes.

    Parameters
    ----------
    name
        As `cfbench plugins` lists it.
    params
        Values for its `Params`.

    Raises
    ------
    InputError
        If `name` is unknown, or `params` is invalid.
    """
    explainer_class = get_installed_registry().explainers[name]
    return explainer_class(validate_values(explainer_class.Params, params or {}, name))
