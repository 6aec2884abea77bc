"""The compiled variants of the search. They give the same results, and a smaller one compiles sooner."""

from enum import IntEnum
from typing import Any, NamedTuple

import numba

from cfbench_exact.trees.decomposition import Decomposition, allocate_decomposition
from cfbench_exact.trees.links import EMPTY_LINKS
from cfbench_exact.trees.preparation import PreparedSearch
from cfbench_exact.trees.search import advance_search
from cfbench_exact.trees.stack import start_subtree
from cfbench_exact.trees.state import RowBatch
from cfbench_exact.trees.workspace import Extensions, Workspace, allocate_extensions, allocate_workspace


class Variant(IntEnum):
    """Each variant can do all that the earlier ones can. `budget` defines a plain problem."""

    PLAIN = 0
    PLAIN_WITH_HARD_ROWS = 1
    COMPLETE = 2


class Memory(NamedTuple):
    """The buffers that `advance_search` takes. Which of them are None selects the variant."""

    workspace: Workspace
    extensions: Extensions | None
    decomposition: Decomposition | None


_loaded_variants: set[Variant] = set()


def allocate_memory(search: PreparedSearch, variant: Variant, is_worker: bool = False) -> Memory:
    """Allocate one search's buffers. Only a worker's `decomposition` is more than a placeholder."""
    model, decomposition = search.model, None
    if variant > Variant.PLAIN:
        links = model.links if is_worker else EMPTY_LINKS
        decomposition = allocate_decomposition(links, model.ensemble.leaves, search.domain)
    extensions = allocate_extensions(search.metric, model.couplings) if variant == Variant.COMPLETE else None
    return Memory(allocate_workspace(model.ensemble, search.domain), extensions, decomposition)


def find_loaded_variant(min_variant: Variant) -> Variant | None:
    """Return the smallest variant from `min_variant` on that this process has loaded."""
    return min((variant for variant in _loaded_variants if variant >= min_variant), default=None)


def load_variant(min_variant: Variant, search: PreparedSearch, batch: RowBatch) -> Variant:
    """Return `find_loaded_variant`. Without one, compile `min_variant` or load it from disk."""
    if (variant := find_loaded_variant(min_variant)) is not None:
        return variant
    memory = allocate_memory(search, min_variant)
    inputs = (search.states, batch, search.model.ensemble)
    _compile_kernel(advance_search, *inputs, *memory, 0, 0.0)
    if min_variant > Variant.PLAIN:
        _compile_kernel(start_subtree, *inputs, memory.workspace, memory.extensions)
    _loaded_variants.add(min_variant)
    return min_variant


def _compile_kernel(kernel: Any, *arguments: Any) -> None:
    kernel.compile(tuple(numba.typeof(argument) for argument in arguments))
