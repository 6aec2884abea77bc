"""`cfbench plugins`."""

import argparse
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, nargs="?", metavar="FILE", help="also list this benchmark file's plugins")


def execute_command(arguments: argparse.Namespace) -> int:
    from cfbench.registry.plugin_files import PluginFile
    from cfbench.registry.plugins import Registry
    from cfbench.utils.escaping import escape_unprintable

    plugin_files: Iterable[PluginFile] = ()
    if arguments.file:
        from cfbench.benchmark.config import read_config

        plugin_files = read_config(arguments.file).read_plugin_files()
    registry = Registry(plugin_files)
    registry.warn_of_broken()
    for collection in registry.collections.values():
        print(f"{collection.kind.capitalize()}s")
        for name, plugin in collection.classes.items():
            summary = " ".join(inspect.cleandoc(plugin.__doc__ or "").partition("\n\n")[0].split())
            print(
                _format_entry(
                    2, escape_unprintable(name), escape_unprintable(f"{summary} [{collection.origins[name]}]")
                )
            )
            for parameter, description in _describe_parameters(plugin):
                print(_format_entry(6, parameter, escape_unprintable(description)))
        print()
    for attribute in ("needs", "accepts"):
        print(f"What each explainer {attribute}")
        declarations = {name: getattr(each, attribute) for name, each in registry.explainers.classes.items()}
        print(*map(escape_unprintable, _format_matrix(declarations)), sep="\n", end="\n\n")
    return 0


def _format_matrix(declarations: Mapping[str, frozenset[str]]) -> Iterator[str]:
    """Yield a header with every declared capability, and then a line for each explainer."""
    capabilities = sorted(set().union(*declarations.values()))
    rows = [["", *capabilities]]
    rows += [[name, *("yes" if each in own else "-" for each in capabilities)] for name, own in declarations.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()


def _format_entry(indent: int, name: str, text: str) -> str:
    return textwrap.fill(
        text.strip(), 110, initial_indent=f"{' ' * indent}{name} ".ljust(28), subsequent_indent=" " * 28
    )


def _describe_parameters(plugin: Any) -> Iterator[tuple[str, str]]:
    for name, field in plugin.Params.model_fields.items() if hasattr(plugin, "Params") else ():
        default = "required" if field.is_required() else f"default {field.get_default(call_default_factory=True)!r}"
        yield name, f"{field.description or ''} ({default})"
