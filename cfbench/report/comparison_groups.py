"""Partition a run into groups of problems that the same explainers take.

A problem is one dataset, model, distance and seed. Every statistic that combines problems is computed within one
group, so all its explainers are measured on the same problems.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cfbench.report.leaderboard import PROBLEM_KEYS, compute_leaderboard
from cfbench.report.scoring import Scores
from cfbench.report.summary import aggregate_cells, compute_proved_fraction
from cfbench.results.frames import CELL, Results


@dataclass(frozen=True, eq=False)
class ComparisonGroup:
    """The cells of all problems that one set of explainers takes."""

    number: int
    """Its position among the run's groups, from 1."""
    label: str
    """Its number and its model families, such as "1: trees"."""
    is_only_group: bool
    summary: pd.DataFrame
    """Its rows of `Analysis.summary`, with their index."""
    reference_explainers: frozenset[str]
    """The run's explainers that provide proofs. They are not ranked."""

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row per cell, aggregated over seeds."""
        return aggregate_cells(self.summary, CELL)

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """One row per explainer: the references, then the others by rank."""
        return compute_leaderboard(self.summary, self.cells, self.reference_explainers)

    @cached_property
    def proved_fraction(self) -> float:
        """The fraction of its rows whose optimum is proved."""
        return compute_proved_fraction(self.summary)

    @property
    def explainers(self) -> list[str]:
        """The explainers' labels, in leaderboard order."""
        return list(self.leaderboard["explainer"])

    @property
    def competitors(self) -> list[str]:
        """The labels of the explainers that are not references, in leaderboard order."""
        return [name for name in self.explainers if name not in self.reference_explainers]

    def qualify_name(self, name: str) -> str:
        """Add the group's number to the file name stem `name`, unless this is the first group."""
        return name if self.number == 1 else f"{name}_group_{self.number}"

    def qualify_title(self, title: str) -> str:
        """Add the group's label to `title`, unless the run has no other group."""
        return title if self.is_only_group else f"{title} (group {self.label})"


def find_reference_explainers(results: Results, scores: Scores) -> frozenset[str]:
    """Find the explainers with a finite lower bound in an unrefuted cell. Only trusted bounds are stored."""
    has_bound = np.isfinite(results.outcomes["lower_bound"].to_numpy(float))
    proving_cells = np.setdiff1d(scores.cell[has_bound], scores.refutations["claimant"])
    return frozenset(results.cells["explainer"].iloc[proving_cells])


def find_comparison_groups(results: Results, scores: Scores, summary: pd.DataFrame) -> list[ComparisonGroup]:
    """Group the problems by the set of explainers that take them, in the file's order of models.

    An explainer takes a problem unless it has no such cell, or its declarations rule the cell out. Groups without a
    scored row are omitted; if all are, the whole run is one group.
    """
    references = find_reference_explainers(results, scores)
    is_unsupported_reference = summary["explainer"].isin(references) & (summary["status"] == "unsupported")
    taken = summary[~(results.cells["declined"] | is_unsupported_reference)]
    cell_indices: dict[frozenset[str], list[int]] = {}
    for _, explainers in taken.groupby(PROBLEM_KEYS, sort=False)["explainer"]:
        cell_indices.setdefault(frozenset(explainers), []).extend(explainers.index)
    parts = [summary.loc[sorted(indices)] for indices in cell_indices.values()]
    parts = [part for part in parts if part["score"].count()] or [summary]
    model_order = pd.Index(summary["model"].unique())
    parts.sort(key=lambda part: model_order.get_indexer(part["model"]).min())

    groups = []
    for number, part in enumerate(parts, 1):
        families = results.models["family"][results.cells["model_index"][part.index]].unique()
        label = f"{number}: {', '.join(filter(None, families))}".rstrip(": ")
        groups.append(ComparisonGroup(number, label, len(parts) == 1, part, references))
    return groups


def concatenate_by_group(groups: list[ComparisonGroup], frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate one frame per group, with the group's label in a last column, `group`."""
    labelled = [frame.assign(group=group.label) for group, frame in zip(groups, frames, strict=True)]
    return pd.concat(labelled, ignore_index=True)


def get_group_keys(groups: list[ComparisonGroup]) -> list[str]:
    """Get the key columns that a table needs to tell `groups` apart."""
    return ["group"] if len(groups) > 1 else []
