"""Compute and cache the statistics and tables of a run."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from cfbench.report import cell_tables, fairness, ranking_tables, reference_matching, reference_tables
from cfbench.report.comparison_groups import (
    ComparisonGroup,
    concatenate_by_group,
    find_comparison_groups,
    get_group_keys,
)
from cfbench.report.frontier import FRONTIER_COLUMNS
from cfbench.report.leaderboard import PROBLEM_KEYS
from cfbench.report.metric_gap_tables import build_metric_gap_tables
from cfbench.report.scoring import compute_scores, describe_contradictions
from cfbench.report.significance import Significance, compute_dataset_scores, compute_significance
from cfbench.report.significance_tables import build_significance_tables
from cfbench.report.summary import aggregate_cells, compute_medians, compute_proved_fraction, summarize_by_seed
from cfbench.report.sweeps import Sweep, build_ablation_table, find_sweeps
from cfbench.report.table import Table
from cfbench.results.frames import CELL, Results


class Analysis:
    """The statistics of `results`, and the tables built from them. Each is computed at most once."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.scores = compute_scores(results)
        self.summary = summarize_by_seed(results, self.scores)
        self.contradictions = describe_contradictions(results, self.scores)
        self.proved_fraction = compute_proved_fraction(self.summary)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row per cell, aggregated over seeds."""
        return aggregate_cells(self.summary, CELL)

    @cached_property
    def models(self) -> pd.DataFrame:
        """One row per dataset and model, averaged over seeds."""
        return cell_tables.aggregate_models(self.results.models)

    @cached_property
    def groups(self) -> list[ComparisonGroup]:
        """The groups of problems that the same explainers take; at least one."""
        return find_comparison_groups(self.results, self.scores, self.summary)

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """One row per group and explainer. `coverage` is the explainer's fraction of the problems of all groups."""
        leaderboard = concatenate_by_group(self.groups, [group.leaderboard for group in self.groups])
        problem_count = sum(len(group.summary.drop_duplicates(PROBLEM_KEYS)) for group in self.groups)
        return leaderboard.assign(coverage=leaderboard.groupby("explainer")["cells"].transform("sum") / problem_count)

    @cached_property
    def significance(self) -> dict[ComparisonGroup, Significance]:
        """The tests of each group that has at least two datasets and two competitors."""
        data_hashes = self.results.provenance["data_hashes"]
        tests = {group: compute_significance(compute_dataset_scores(group, data_hashes)) for group in self.groups}
        return {group: test for group, test in tests.items() if test}

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """Each swept explainer's variants, in each group."""
        return [sweep for group in self.groups for sweep in find_sweeps(self.results, group)]

    @cached_property
    def recourse_costs(self) -> pd.DataFrame:
        """One row per problem and `group_by` value."""
        return fairness.compute_recourse_costs(self.results, self.scores)

    @cached_property
    def measured_metrics(self) -> dict[str, str]:
        """The metrics that have a value, each with its better direction. Gap and frontier columns are omitted."""
        auxiliary_columns = {*self.results.gaps.values(), *FRONTIER_COLUMNS}
        return {
            name: better
            for name, better in self.results.metrics.items()
            if name not in auxiliary_columns and self.cells[f"mean_{name}"].count()
        }

    @cached_property
    def general_metrics(self) -> dict[str, str]:
        """The measured metrics that can be averaged across cells. Distances cannot, since their scales differ."""
        distance_columns = self.results.distance_columns
        return {name: better for name, better in self.measured_metrics.items() if name not in distance_columns}

    @cached_property
    def reference_matches(self) -> pd.DataFrame:
        """The reference values that apply to the run's models."""
        return reference_matching.match_references(self.results)

    @cached_property
    def _distances(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        run_distances = reference_matching.compute_run_distances(self.results, self.scores, self.summary)
        return reference_matching.check_comparability(self.reference_matches, run_distances), run_distances

    def build_leaderboard_table(self) -> Table:
        """Build the leaderboard table."""
        ranked = set(self.leaderboard["explainer"])
        unranked = [name for name in self.summary["explainer"].unique() if name not in ranked]
        return ranking_tables.build_leaderboard_table(self.leaderboard, self.groups, self.proved_fraction, unranked)

    def build_headline_tables(self) -> list[Table]:
        """Build one table per headline that has a reference value for a cell of the run."""
        headlines = reference_matching.find_headlines(self.results.references)
        tables = [reference_tables.build_headline_table(headline, *self._distances) for headline in headlines]
        return [table for table in tables if table.rows]

    def build_reference_tables(self, sources: set[str]) -> list[Table]:
        """Build the tables of `sources`, without the values that headline tables show, and list unused references."""
        (distances, run_distances), matches = self._distances, self.reference_matches
        selected = distances[distances["source"].isin(sources)]
        for headline in reference_matching.find_headlines(self.results.references):
            selected = selected.drop(headline.select_rows(selected).index)
        unused = reference_matching.find_unused_references(self.results.references, matches, distances)
        return [
            *reference_tables.build_source_tables(selected, run_distances),
            *reference_tables.build_model_tables(matches[matches["source"].isin(sources)], self.models),
            *reference_tables.build_unused_tables(unused),
        ]

    @cached_property
    def sections(self) -> dict[str, list[Table]]:
        """All tables, by the page's section heading."""
        cells, groups, group_keys = self.cells, self.groups, get_group_keys(self.groups)
        overview_keys = ["dataset", "explainer"]
        overview = concatenate_by_group(groups, [aggregate_cells(group.summary, overview_keys) for group in groups])
        medians = [compute_medians(group.cells, ["explainer"]).reset_index() for group in groups]
        sections = {
            "Leaderboard": [self.build_leaderboard_table()],
            "Ablations": [build_ablation_table(sweep, list(self.general_metrics)) for sweep in self.sweeps],
            "Significance": [table for item in self.significance.items() for table in build_significance_tables(*item)],
            "Fairness": [] if self.recourse_costs.empty else [fairness.build_recourse_table(self.recourse_costs)],
            "Results": [
                *([ranking_tables.build_membership_table(groups)] if group_keys else []),
                cell_tables.build_score_table(cells),
                cell_tables.build_reliability_table(cells),
                cell_tables.build_distance_table(cells),
                *([cell_tables.build_gap_table(cells)] if self.has_bounds else []),
                *build_metric_gap_tables(cells, self.results.gaps),
                cell_tables.build_time_table(cells),
                cell_tables.build_timer_table(concatenate_by_group(groups, medians), [*group_keys, "explainer"]),
                cell_tables.build_outcome_table(cells),
                cell_tables.build_failure_table(self.summary),
            ],
            "Pairwise": ranking_tables.build_pairwise_tables(groups, self.scores),
            "Metrics": [
                cell_tables.build_metric_table(
                    "metrics", "Metrics", overview, [*group_keys, *overview_keys], self.general_metrics
                ),
                cell_tables.build_metric_table(
                    "metrics_by_cell", "Metrics in each cell", cells, CELL, self.measured_metrics
                ),
            ],
            "Models": [cell_tables.build_accuracy_table(self.models), cell_tables.build_size_table(self.models)],
        }
        sections = {heading: [table for table in tables if table.rows] for heading, tables in sections.items()}
        used_names = {"all", "summary_by_seed", *(table.name for tables in sections.values() for table in tables)}
        sources = set(self.reference_matches["source"])
        comparisons = [*self.build_headline_tables(), *self.build_reference_tables(sources)]
        sections["Published"] = _deduplicate_names(comparisons, used_names)
        return {heading: tables for heading, tables in sections.items() if tables}

    @property
    def tables(self) -> list[Table]:
        """All tables, in page order."""
        return [table for tables in self.sections.values() for table in tables]

    @property
    def has_bounds(self) -> bool:
        """Whether any explainer proved a lower bound."""
        return bool(self.proved_fraction or np.isfinite(self.summary["optimum_gap_high"]).any())


def _deduplicate_names(tables: list[Table], used_names: set[str]) -> list[Table]:
    """Add a numeric suffix to each name that is already used. Names come from reference files and become file names."""
    counts = Counter(used_names)
    renamed = []
    for table in tables:
        counts[table.name] += 1
        renamed.append(table if counts[table.name] == 1 else replace(table, name=f"{table.name}-{counts[table.name]}"))
    return renamed
