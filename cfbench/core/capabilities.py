"""Match what an explainer declares, in `needs`, `accepts` and `check_support`, against a problem."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import numpy as np

from cfbench.core.explainer import Explainer
from cfbench.core.problem import Problem
from cfbench.errors import Unsupported, unknown_name


class MissingCapabilityError(Unsupported):
    """An explainer's own declarations rule out a problem."""


def check_capabilities(explainer_class: type[Explainer], problem: Problem) -> None:
    """Raise `MissingCapabilityError`, with the reason, unless the explainer's declarations admit `problem`."""
    if reason := find_decline_reason(explainer_class, problem.options_in_use, {}):
        raise MissingCapabilityError(reason)
    try:
        for need in sorted(explainer_class.needs):
            if need not in NEED_CHECKS:
                raise unknown_name("need", need, NEED_CHECKS)
            NEED_CHECKS[need](problem)
        explainer_class.check_support(problem.select(slice(0)))
    except Unsupported as error:
        raise MissingCapabilityError(str(error)) from error


def find_decline_reason(
    explainer_class: type[Explainer], options_in_use: Iterable[str], unmet_needs: Mapping[str, str]
) -> str | None:
    """Return why the explainer's declarations rule out a problem with these options and unmet needs, or None."""
    if unaccepted := sorted(set(options_in_use) - explainer_class.accepts):
        return f"it does not accept {', '.join(unaccepted)}"
    return next((unmet_needs[need] for need in sorted(explainer_class.needs) if need in unmet_needs), None)


def find_unmet_needs(problem: Problem) -> dict[str, str]:
    """Find the needs that the problem's model lacks under any distance, each with the reason."""
    unmet_needs = {}
    for need, check_need in NEED_CHECKS.items():
        # Any other failure recurs in `check_capabilities`, and is an error of the cells that have this need.
        with suppress(Exception):
            try:
                check_need(problem)
            except Unsupported as error:
                unmet_needs[need] = str(error)
    return {need: reason for need, reason in unmet_needs.items() if need != "geometry"}


def find_capable_explainers(explainer_classes: Mapping[str, type[Explainer]], problem: Problem) -> list[str]:
    """Find the names of the explainers that declare their `needs`, and whose declarations admit `problem`."""
    names = []
    for name, explainer_class in explainer_classes.items():
        if any("needs" in vars(base) for base in explainer_class.__mro__ if base is not Explainer):
            with suppress(Unsupported):
                check_capabilities(explainer_class, problem)
                names.append(name)
    return names


def _check_geometry(problem: Problem) -> None:
    if problem.distance.geometry is None:
        raise Unsupported(f"it needs a distance with a `geometry`, which {problem.distance.name!r} lacks")


def _check_probabilities(problem: Problem) -> None:
    if not problem.is_regression:
        problem.predict_proba(problem.rows[:1])


def _check_trees_or_network(problem: Problem) -> None:
    with suppress(Unsupported):
        if problem.tree_mixture is not None:
            return
    reasons = []
    for need in ("trees", "network"):
        try:
            NEED_CHECKS[need](problem)
        except Unsupported as error:
            reasons.append(str(error))
        else:
            return
    raise Unsupported("; ".join(dict.fromkeys(reasons)))


NEED_CHECKS: dict[str, Callable[[Problem], object]] = {
    "trees": lambda problem: problem.table,
    "probabilities": _check_probabilities,
    "network": lambda problem: problem.network,
    "trees_or_network": _check_trees_or_network,
    "gradients": lambda problem: problem.compute_gradient(problem.rows[:1], np.zeros_like),
    "geometry": _check_geometry,
}
"""For each name allowed in `Explainer.needs`, a function that raises `Unsupported` where a problem lacks it."""
