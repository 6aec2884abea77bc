"""What an explainer may know about its benchmark cell."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CellInfo:
    """The labels of a cell, and the location of its benchmark file. Outside a benchmark the defaults apply.

    Attributes
    ----------
    directory : Path
        The directory of the benchmark file, from which a relative path in a parameter counts.
    dataset, model, distance : str or None
        The cell's labels.
    seed : int or None
    has_several_seeds : bool
        Whether the benchmark repeats the cell with other seeds.
    label_column : str
        The name of the dataset's label column.
    timeout : float or None
        The cell's timeout in seconds, if it has one and the explainer sets `stops_before_timeout`.
    is_timed : bool
        False under `cfbench.explain`, where `warm_up` need not prepare for what the rows may not need.
    """

    directory: Path = Path()
    dataset: str | None = None
    model: str | None = None
    distance: str | None = None
    seed: int | None = None
    has_several_seeds: bool = False
    label_column: str = "label"
    timeout: float | None = None
    is_timed: bool = True
