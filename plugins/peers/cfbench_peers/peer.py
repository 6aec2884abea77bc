"""The base class of the wrappers."""

import warnings
from abc import abstractmethod
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np

import cfbench
from cfbench import Floats


class Limitation(NamedTuple):
    """A kind of problem that a peer declines."""

    description: str
    applies: bool
    """Whether the current problem is of this kind."""
    is_in_wrapper: bool = False
    """Whether the package supports it, and only the wrapper does not."""


class Peer(cfbench.Explainer):
    """Calls a third-party package on one row at a time, and returns its candidates unvalidated."""

    module: ClassVar[str]
    batch_rows = 1

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        package = self.import_package(problem)
        points = np.repeat(problem.rows[:, None, :], problem.count, axis=1)
        found = np.zeros(points.shape[:2], dtype=bool)
        timed_out = np.zeros(len(points), dtype=bool)
        with warnings.catch_warnings():
            # The packages warn about each unproved or unsolved row, which the row's status already records.
            warnings.simplefilter("ignore")
            for index in range(len(points)):
                try:
                    result = self.explain_row(package, problem.select(slice(index, index + 1)))
                except TimeoutError:
                    timed_out[index] = True
                    continue
                if result is not None:
                    candidates = np.atleast_2d(result)[: problem.count]
                    points[index, : len(candidates)], found[index, : len(candidates)] = candidates, True
        if problem.count == 1:
            points, found = points[:, 0], found[:, 0]
        return cfbench.Candidates(points, found, timed_out=timed_out)

    def warm_up(self, problem: cfbench.Problem) -> None:
        """Only import the package: nothing is compiled, and one row may take seconds."""
        self.import_package(problem)

    @abstractmethod
    def explain_row(self, package: Any, problem: cfbench.Problem) -> Floats | None:
        """Return a one-row problem's candidate, an array of several, or None.

        Raise `TimeoutError` on a timeout without one.
        """

    @classmethod
    @abstractmethod
    def list_limitations(cls, problem: cfbench.Problem) -> list[Limitation]:
        """List the unsupported kinds of problem, the package's before the wrapper's."""

    @classmethod
    def check_support(cls, problem: cfbench.Problem) -> None:
        cls.import_package(problem)

    @classmethod
    def import_package(cls, problem: cfbench.Problem) -> Any:
        """Import the package. Raise `cfbench.Unsupported` if it is not installed, or a limitation applies."""
        if find_spec(cls.module) is None:
            raise cfbench.Unsupported(
                f"{cls.name} needs the package {cls.libraries[0]}. "
                f'In cfbench\'s source directory, run: pip install ".[{cls.name}]"'
            )
        check_limitations(cls.name, cls.libraries[0], cls.list_limitations(problem))
        return import_module(cls.module)


def check_limitations(explainer_name: str, package_name: str, limitations: list[Limitation]) -> None:
    """Raise `cfbench.Unsupported` for the first limitation that applies."""
    limitation = next((each for each in limitations if each.applies), None)
    if limitation is None:
        return
    if limitation.is_in_wrapper:
        raise cfbench.Unsupported(
            f"cfbench's wrapper for {explainer_name} does not support {limitation.description}, "
            f"although the package {package_name} does"
        )
    raise cfbench.Unsupported(f"the package {package_name} does not support {limitation.description}")


def derive_seed(problem: cfbench.Problem) -> int:
    """Derive a seed from a one-row problem's seed and row."""
    return int(problem.rng(0).integers(2**31))
