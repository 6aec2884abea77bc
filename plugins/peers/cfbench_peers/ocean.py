"""OCEAN (Parmentier and Vidal, ICML 2021), through the constraint programming back end of the package oceanpy.

oceanpy pins OR-Tools 9.14, which has no build for Python 3.14, so `ocean_program.py` runs in another environment.
"""

import shutil
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydantic import Field

import cfbench
from cfbench_peers.peer import Limitation, check_limitations

PYTHON_VERSION = "3.13"
PINNED_REQUIREMENTS = ("oceanpy==2.0.7", "ortools==9.14.6206")
# Written after the installation, so it also marks a complete environment.
REQUIREMENTS_NAME = "requirements.txt"
NORMS = {"manhattan": 1, "euclidean": 2}
MODEL_TYPES = (
    "DecisionTreeClassifier",
    "RandomForestClassifier",
    "ExtraTreesClassifier",
    "AdaBoostClassifier",
    "XGBClassifier",
)


class Ocean(cfbench.Explainer):
    """OCEAN on CP-SAT, under the Manhattan or Euclidean distance. Run `cfbench setup ocean` first."""

    name = "ocean"
    citation = """@inproceedings{parmentier2021optimal,
        title = {Optimal Counterfactual Explanations in Tree Ensembles},
        author = {Parmentier, Axel and Vidal, Thibaut},
        booktitle = {International Conference on Machine Learning},
        year = {2021}
    }"""
    # The environment gets the same versions, so that it loads the exported model unchanged.
    libraries = ("scikit-learn", "skops", "xgboost")
    needs = frozenset({"trees"})

    class Params(cfbench.Params):
        time_limit: float = Field(5.0, gt=0, description="Seconds per row, after which the incumbent is returned.")

    @classmethod
    def build_environment(cls, python: str | None) -> Path:
        if (uv := shutil.which("uv")) is None:
            raise cfbench.InputError("the environment is built with uv, which is not on PATH; run: pip install uv")
        directory = _get_environment_directory()
        for arguments in (
            ["venv", "--clear", "--no-project", "--python", python or PYTHON_VERSION, str(directory)],
            ["pip", "install", "--compile-bytecode", "--python", str(directory), *_list_requirements()],
        ):
            if status := subprocess.call([uv, *arguments]):
                raise cfbench.InputError(
                    f"`uv {arguments[0]}` ended with exit status {status}. ocean needs Python {PYTHON_VERSION}; "
                    "--python gives the path of an interpreter"
                )
        (directory / REQUIREMENTS_NAME).write_text("\n".join(_list_requirements()))
        return directory

    @classmethod
    def check_support(cls, problem: cfbench.Problem) -> None:
        find_interpreter()
        model_type = type(problem.model.native).__name__
        limitations = [
            Limitation(f"models of the type {model_type}", model_type not in MODEL_TYPES),
            Limitation("missing values", bool(problem.model.schema.incomplete)),
            Limitation("a probability cutoff", problem.model.cutoff is not None),
            Limitation("max_changes", problem.space.max_changes is not None),
            Limitation("categorical features", bool(problem.space.is_categorical.any()), is_in_wrapper=True),
        ]
        check_limitations(cls.name, "oceanpy", limitations)
        if _get_norm(problem) is None:
            raise cfbench.Unsupported("cfbench's wrapper for ocean supports only the Manhattan and Euclidean distances")

    def warm_up(self, problem: cfbench.Problem) -> None:
        """Skip the warm-up: nothing is compiled, and one row may take seconds."""

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        self.check_support(problem)
        # With -I, this file cannot shadow the package `ocean`.
        command = [str(find_interpreter()), "-I", str(Path(__file__).with_name("ocean_program.py"))]
        command += [f"--norm={_get_norm(problem)}", f"--time-limit={self.params.time_limit}"]
        command += [f"--threads={problem.threads}"]
        candidates = cfbench.run_external_program(problem, command, cfbench.CellInfo())
        # OCEAN stops just past a threshold. Continue to the next value that the feature can hold.
        space, rows, points = problem.space, problem.rows, candidates.points[:, 0]
        moved = np.where(points > rows, space.round_up(points), space.round_down(points))
        points = np.where(points == rows, rows, np.clip(moved, *space.limits(rows)))
        return replace(candidates, points=points, found=np.asarray(candidates.found)[:, 0])


def find_interpreter() -> Path:
    """Find the Python of OCEAN's environment. Raise `cfbench.Unsupported` if that is absent or outdated."""
    directory = _get_environment_directory()
    interpreter, record = directory / "bin" / "python", directory / REQUIREMENTS_NAME
    if not (interpreter.is_file() and record.is_file()):
        raise cfbench.Unsupported(f"ocean needs a Python {PYTHON_VERSION} environment; run: cfbench setup ocean")
    if record.read_text().split() != _list_requirements():
        raise cfbench.Unsupported("ocean's environment has other library versions; run: cfbench setup ocean")
    return interpreter


def _get_environment_directory() -> Path:
    return cfbench.get_cache_root().absolute() / "environments" / "ocean"


def _list_requirements() -> list[str]:
    return [*PINNED_REQUIREMENTS, *(f"{name}=={version(name)}" for name in Ocean.libraries)]


def _get_norm(problem: cfbench.Problem) -> int | None:
    geometry = problem.distance.geometry
    return None if geometry is None else NORMS.get(geometry.kind)
