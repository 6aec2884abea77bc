"""Run another program on an exported problem."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from cfbench.core.cell_info import CellInfo
from cfbench.core.explainer import Candidates
from cfbench.core.problem import Problem
from cfbench.errors import InputError
from cfbench.io.candidates import build_empty_candidates, read_candidates
from cfbench.io.problem_export import serialize_problem

OUTPUT_NAME = "counterfactuals.csv"
# The share of a cell's timeout that is kept for reading the output of a program that does not finish.
TIMEOUT_RESERVE = 0.05


def run_external_program(problem: Problem, command: Sequence[str], cell_info: CellInfo) -> Candidates:
    """Export a problem to a temporary directory, run a program on it, and read the program's candidates.

    Parameters
    ----------
    problem : Problem
    command : sequence of str
        The program and its arguments, which no shell interprets. Two more are appended: the exported directory, and
        the path at which it must write a file that `read_candidates` reads.
    cell_info : CellInfo
        The program runs in its `directory`. At 95% of its `timeout` the program is killed, and the complete lines of
        its output are read. Each row without a candidate has then timed out.

    Returns
    -------
    Candidates

    Raises
    ------
    InputError
        If the program cannot start, fails, or writes no valid file.
    """
    start_time = time.monotonic()
    deadline = None if cell_info.timeout is None else start_time + (1 - TIMEOUT_RESERVE) * cell_info.timeout
    with _create_temporary_directory() as directory:
        for name, content in serialize_problem(problem, cell_info).items():
            (directory / name).write_bytes(content)
        output_path = directory / OUTPUT_NAME
        try:
            _run_program([*command, str(directory), str(output_path)], cell_info.directory, deadline)
        except subprocess.TimeoutExpired:
            return _read_partial_output(problem, output_path)
        if not output_path.is_file():
            raise InputError(f"the program {command[0]!r} wrote no file at the output path, its last argument")
        return _read_output(problem, output_path)


def _run_program(arguments: list[str], directory: Path, deadline: float | None) -> None:
    """Run a program. At `deadline`, a value of `time.monotonic`, kill it and raise `subprocess.TimeoutExpired`."""
    try:
        process = subprocess.Popen(arguments, cwd=directory, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise InputError(f"cannot start {arguments[0]!r} in {directory}: {error.strerror}") from None
    try:
        status = process.wait(None if deadline is None else deadline - time.monotonic())
    finally:
        if process.poll() is None:
            _kill_process_tree(psutil.Process(process.pid))
            process.wait()
    if status != 0:
        raise InputError(f"the program {arguments[0]!r} ended with exit status {status}")


def _kill_process_tree(root: psutil.Process) -> None:
    """Kill `root` and its descendants, since a launcher such as `uv run` starts the program as a child."""
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _read_output(problem: Problem, output_path: Path) -> Candidates:
    try:
        return read_candidates(problem, output_path)
    except InputError as error:
        raise InputError(str(error).replace(str(output_path), "the program's output")) from None


def _read_partial_output(problem: Problem, output_path: Path) -> Candidates:
    """Read the output of a killed program. A last line without a line break may be truncated, so it is dropped."""
    content = output_path.read_bytes() if output_path.is_file() else b""
    if b"\n" in content:
        output_path.write_bytes(content[: content.rindex(b"\n") + 1])
        candidates = _read_output(problem, output_path)
    else:
        candidates = build_empty_candidates(problem)
    return replace(candidates, timed_out=~np.asarray(candidates.found).any(axis=1))


@contextmanager
def _create_temporary_directory() -> Iterator[Path]:
    """Create a directory that is deleted after the block, even if a timeout kills this process group."""
    directory = tempfile.mkdtemp(prefix="cfbench-export-")
    # `read` returns when its pipe closes: at the end of the block, or when this process dies.
    cleanup_command = ["/bin/sh", "-c", 'read _; rm -rf -- "$0"', directory]
    with subprocess.Popen(cleanup_command, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(directory)
