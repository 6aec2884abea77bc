"""Run a program on the exported problem, and score what it writes."""

import shutil
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import Field

import cfbench
from cfbench_external.base import ExternalExplainer


class Command(ExternalExplainer):
    """Candidates from a program, which gets the exported directory and the output path as arguments."""

    name = "command"
    stops_before_timeout = True

    class Params(cfbench.Params):
        command: list[str] = Field(min_length=1, description="The program and its arguments; no shell reads them.")
        inputs: tuple[str, ...] = Field((), description="Further files or directories whose change reruns the cells.")

    @classmethod
    def list_input_files(cls, params: Any, cell_info: cfbench.CellInfo) -> list[Path]:
        names = [*params.command, shutil.which(params.command[0]) or ""]
        names += [argument.partition("=")[2] for argument in params.command]
        names += [f"{name.replace('.', '/')}.py" for option, name in pairwise(params.command) if option == "-m"]
        paths = [cell_info.directory / name for name in names]
        for name in params.inputs:
            path = cell_info.directory / Path(name).expanduser()
            if not path.exists():
                raise cfbench.InputError(f"inputs: there is no file or directory {path}")
            paths += [path, *sorted(each for each in path.rglob("*") if "__pycache__" not in each.parts)]
        return [path for path in paths if path.is_file()]

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        return cfbench.run_external_program(problem, self.params.command, self.cell_info)
