"""What `cfbench.explain` returns."""

import html
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfbench.core.problem import Problem
from cfbench.explanation import formatting
from cfbench.explanation.advice import Advice, Advisor
from cfbench.explanation.counterfactuals import Outcomes, compute_target_outputs
from cfbench.explanation.defaults import DEFAULT_SHOWN_ROW_COUNT
from cfbench.explanation.inputs import Inputs
from cfbench.utils.arrays import Bools, Floats
from cfbench.utils.escaping import escape_unprintable

STATUS_MESSAGES = {
    "infeasible": "no counterfactual exists within the allowed moves (proved)",
    "not_found": "no counterfactual was found, though one may exist",
    "invalid": "the explainer's candidate was refused: it breaks a constraint or does not flip the model",
    "timeout": "the explainer ran out of time; a counterfactual may exist",
    "error": "the explainer failed",
}
STATUS_SUMMARIES = {
    "infeasible": "with no counterfactual (proved)",
    "not_found": "not found",
    "invalid": "refused as invalid",
    "timeout": "out of time",
    "error": "failed",
    "rejected": "that the model cannot predict",
}


class _Section(NamedTuple):
    """The text of one counterfactual, or of a row without one."""

    title: str
    outcome: str
    changes: list[formatting.ChangeText]


class Explanation:
    """The counterfactuals of one `cfbench.explain` call. Print it to see what to change.

    Each array has one entry for each row.

    Attributes
    ----------
    counterfactuals : same type as the rows
        The nearest counterfactual of each row, in the index, columns and units of the rows. A row without one is
        all missing values.
    status : ndarray of str
        "found", "not_found", "infeasible" (proved), "invalid" (validation refused the candidate), "timeout",
        "error", or "rejected" (the model cannot predict the row).
    distance : ndarray
        NaN unless found.
    lower_bound : ndarray
        No counterfactual is nearer. NaN if the explainer gives no trusted bound, and infinite if none exists.
    proved : ndarray of bool
        Whether the counterfactual is proved nearest, or it is proved that there is none.
    predicted : ndarray
        The model's label for each original row, or a regressor's value. None, or NaN, for a rejected row.
    output_before, output_after : ndarray
        The target's probability, or a regressor's value, at the row and at its counterfactual. NaN if the model
        gives no probabilities, and `output_after` also unless found.
    errors : tuple of Exception
        What the explainer raised for the rows whose status is "error".
    """

    def __init__(self, inputs: Inputs, problem: Problem, outcomes: Outcomes, errors: tuple[Exception, ...]) -> None:
        context, ranked = inputs.context, outcomes.counterfactuals
        self._inputs, self._ranked, self._count = inputs, ranked, problem.count
        # The user may refit the model, so nothing that is printed reads it later.
        self._classes = context.model.adapted.classes.copy()
        self.status: NDArray[np.str_] = outcomes.status
        self.errors = errors
        self.distance: Floats = outcomes.scatter_nearest(ranked.distance, np.nan)
        self.lower_bound: Floats = outcomes.lower_bound
        self.proved: Bools = outcomes.scatter_nearest(ranked.proved, False) | (self.status == "infeasible")
        self.predicted: NDArray[Any] = context.predicted if problem.is_regression else self._classes[context.predicted]
        is_rejected = self.status == "rejected"
        if is_rejected.any():
            no_prediction: Any = np.nan if problem.is_regression else None
            self.predicted = np.where(is_rejected, no_prediction, self.predicted)
        points = outcomes.scatter_nearest(ranked.points, np.nan)
        self.counterfactuals: Any = inputs.restore_counterfactuals(points, self.found)

        row_outputs, self._outputs_before, self._outputs_after = compute_target_outputs(context, ranked)
        nearest_before = outcomes.scatter_nearest(self._outputs_before, np.nan)
        self.output_before: Floats = np.where(self.found, nearest_before, np.where(is_rejected, np.nan, row_outputs))
        self.output_after: Floats = outcomes.scatter_nearest(self._outputs_after, np.nan)
        self._problem = context.select(ranked.owners).build_whole_problem(type(problem.distance), problem.seed, 1)
        self._advisor = Advisor(self._problem, ranked, self._count_counterfactuals(DEFAULT_SHOWN_ROW_COUNT))

    @property
    def found(self) -> Bools:
        """Whether the status of each row is "found"."""
        return np.asarray(self.status == "found")

    @property
    def alternatives(self) -> pd.DataFrame:
        """Every counterfactual, indexed by (row, rank) with ranks from 1: the features, `distance` and `proved`.

        Where a feature has one of those two names, it keeps it, and the added column gets a trailing underscore.
        """
        ranked = self._ranked
        frame = self._inputs.restore_alternatives(ranked.points, ranked.owners)
        index = pd.MultiIndex.from_arrays([self._get_row_names(ranked.owners), ranked.ranks], names=["row", "rank"])
        added = {"distance": ranked.distance, "proved": ranked.proved}
        return frame.set_axis(index).assign(**{name + "_" * (name in frame): added[name] for name in added})

    @property
    def changes(self) -> pd.DataFrame:
        """One line for each changed feature: `row`, `feature`, `old`, `new`, `valid_min` and `valid_max`.

        Every value from `valid_min` to `valid_max` works with the other changes held; they are NaN for a category.
        With `count` above 1 the lines cover every counterfactual, and a `rank` column follows `row`.
        """
        ranked, rows, space = self._ranked, self._problem.rows, self._problem.space
        indices, feature_indices = np.nonzero(space.changed(rows, ranked.points))
        features = [space.features[index] for index in feature_indices]
        ranges = self._advisor.get_advice(len(rows)).valid_ranges[indices, feature_indices]
        columns = {
            "row": self._get_row_names(ranked.owners[indices]),
            **({"rank": ranked.ranks[indices]} if self._count > 1 else {}),
            "feature": [feature.name for feature in features],
            "old": list(map(formatting.get_feature_value, features, rows[indices, feature_indices], strict=True)),
            "new": list(
                map(formatting.get_feature_value, features, ranked.points[indices, feature_indices], strict=True)
            ),
            "valid_min": ranges[:, 0],
            "valid_max": ranges[:, 1],
        }
        return pd.DataFrame(columns)

    def describe(self, rows: int | None = DEFAULT_SHOWN_ROW_COUNT) -> str:
        """Describe what to change, and how all the rows ended.

        Parameters
        ----------
        rows : int or None, default=20
            The number of leading rows to describe; None for all.
        """
        shown_row_count = len(self.status[:rows])
        lines = []
        for section in self._iter_sections(shown_row_count):
            lines.append(f"{section.title}: {section.outcome}")
            for change in section.changes:
                lines.append(f"    {change.feature} {change.old} -> {change.new}")
                if change.valid_range:
                    lines.append(f"        any value from {change.valid_range} works")
        return "\n".join([*map(escape_unprintable, lines), *self._summarize_rows(shown_row_count)])

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        """Render the text of `describe` as a table, for notebooks."""
        shown_row_count = len(self.status[:DEFAULT_SHOWN_ROW_COUNT])
        records = [
            (section.title, section.outcome, *change)
            for section in self._iter_sections(shown_row_count)
            for change in section.changes or [formatting.ChangeText("", "", "", "")]
        ]
        table = pd.DataFrame(records, columns=["row", "outcome", "feature", "old", "new", "values that work"])
        summary = "".join(f"<p>{html.escape(line)}</p>" for line in self._summarize_rows(shown_row_count))
        # The class keeps MathJax from reading dollar signs in the user's text as formulas.
        return str(table.set_index(["row", "outcome", "feature"]).to_html(classes="tex2jax_ignore")) + summary

    def _count_counterfactuals(self, row_count: int) -> int:
        """Count the counterfactuals of the first `row_count` rows."""
        return int(np.searchsorted(self._ranked.owners, row_count))

    def _get_row_names(self, rows: NDArray[Any]) -> pd.Index:
        return self._inputs.frame.index.to_flat_index()[rows]

    def _iter_sections(self, row_count: int) -> Iterator[_Section]:
        context = self._inputs.context
        advice = self._advisor.get_advice(self._count_counterfactuals(row_count))
        for row, name in enumerate(self._get_row_names(np.arange(row_count)).tolist()):
            prediction = self._format_prediction(context.predicted[row])
            if (reason := self._inputs.rejections.get(row)) is not None:
                yield _Section(f"row {name}", f"the model cannot predict it; {reason}", [])
            elif context.meets_target[row]:
                verb = "is" if len(self._classes) else "meets"
                yield _Section(f"row {name}", f"{prediction} {verb} the target already", [])
            elif self.status[row] != "found":
                yield _Section(f"row {name}", f"{prediction}; {STATUS_MESSAGES[self.status[row]]}", [])
            else:
                for index in range(self._count_counterfactuals(row), self._count_counterfactuals(row + 1)):
                    option = f", option {self._ranked.ranks[index]}" if self._count > 1 else ""
                    outcome = f"{prediction} -> {self._format_outcome(index)}"
                    yield _Section(f"row {name}{option}", outcome, self._format_changes(index, advice))

    def _format_prediction(self, predicted: Any) -> str:
        return str(self._classes[predicted]) if len(self._classes) else formatting.format_output(predicted)

    def _format_outcome(self, index: int) -> str:
        ranked, before, after = self._ranked, self._outputs_before[index], self._outputs_after[index]
        distance = formatting.format_distance(
            ranked.distance[index], ranked.lower_bound[index], ranked.proved[index], ranked.ranks[index]
        )
        probability = f", probability {before:.2f} -> {after:.2f}" if len(self._classes) and after >= 0 else ""
        return f"{self._format_prediction(ranked.predicted[index])}, distance {distance}{probability}"

    def _format_changes(self, index: int, advice: Advice) -> list[formatting.ChangeText]:
        space, row = self._problem.space, self._problem.rows[index]
        rounded, ranges = advice.rounded_points[index], advice.valid_ranges[index]
        return [
            formatting.format_change(space.features[feature], row[feature], rounded[feature], ranges[feature])
            for feature in np.flatnonzero(space.changed(row, self._ranked.points[index]))
        ]

    def _summarize_rows(self, shown_row_count: int) -> list[str]:
        counts = Counter(self.status.tolist())
        unchanged_count = int((self._inputs.context.meets_target & self.found).sum())
        proved_count = int((self.proved & self.found).sum()) - unchanged_count
        parts = [f"{counts['found'] - unchanged_count:,} found"]
        if proved_count:
            parts[0] += f" ({proved_count:,} proved nearest)"
        if unchanged_count:
            parts.append(f"{unchanged_count:,} in the target {'class' if len(self._classes) else 'interval'} already")
        parts += [f"{counts[status]:,} {summary}" for status, summary in STATUS_SUMMARIES.items() if counts[status]]
        summary = f"{formatting.format_row_count(len(self.status))}: {', '.join(parts)}"
        hidden_count = len(self.status) - shown_row_count
        return [f"... and {formatting.format_row_count(hidden_count)} more", summary] if hidden_count else [summary]
