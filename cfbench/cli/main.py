"""The `cfbench` command."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from cfbench.errors import InputError

COMMANDS = {
    "run": "run every cell of a benchmark file, or those still missing, and print the tables",
    "report": "rebuild the tables and the page from a results directory",
    "tune": "search for explainers' best parameters, and write them where `run` finds them",
    "explain": "find counterfactuals for rows of your own, with your own model",
    "export": "write each model with its data, rows and constraints, for a method in another environment",
    "setup": "build the separate environment that an explainer needs",
    "fetch": "download datasets, by default the FOCUS authors' data and models",
    "plugins": "list the datasets, models, explainers, distances and metrics, with their parameters",
    "init": "write a starter benchmark file",
}
INPUT_ERROR_STATUS = 2
# More than the objects that importing pandas, Numba and a model's library creates.
GARBAGE_COLLECTION_THRESHOLD = 600_000


def run_program() -> int:
    """Run `main` as the entry point of a process."""
    # A fifth of the start-up and most of the exit would be garbage collection of the libraries' objects.
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imported after the parsing, which ends the process for --help.
    import logging

    logger = logging.getLogger("cfbench")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        status: int = arguments.execute_command(arguments)
        sys.stdout.flush()
    except InputError as error:
        logger.error("cfbench: %s", error)
        return INPUT_ERROR_STATUS
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        logger.error("cfbench: %s", f"{error.filename}: {error.strerror}" if error.filename else error)
        return INPUT_ERROR_STATUS
    except KeyboardInterrupt:
        logger.error("cfbench: interrupted")
        return 128 + signal.SIGINT
    return status


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cfbench",
        description="Benchmark counterfactual explanation methods against the proven nearest counterfactual.",
    )
    parser.add_argument("--version", action="version", version=_format_version() if "--version" in argv else "")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            module = import_module(f"cfbench.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(execute_command=module.execute_command)
    return parser.parse_args(argv)


def _format_version() -> str:
    from importlib.metadata import version

    return f"cfbench {version('cfbench-trees')}"
