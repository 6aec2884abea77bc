"""The format-independent table model, and number formatting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isnan, nan
from typing import Any, NamedTuple

import pandas as pd

MISSING_TEXT = "-"

SCORE_RANGE_NOTE = "A range covers unproved rows: it runs from their lower bounds to their nearest known distances."


class Entry(NamedTuple):
    """One field of a table. `text` is unescaped."""

    text: str
    value: float | None = None
    """The sort key: None for text, NaN for a missing number."""
    annotation: str = ""
    """Secondary text, shown after `text`."""
    highlight: str = ""
    """Either "best" or "error", for the formats that support highlighting."""
    link: str = ""


MISSING_ENTRY = Entry(MISSING_TEXT, nan)
Record = Mapping[str, Any]
EntryFormatter = Callable[[Record], Entry | str]
Formatters = Mapping[str, EntryFormatter]


@dataclass(frozen=True, eq=False)
class Table:
    """A table's content, independent of the output format."""

    name: str
    """The file name stem and the HTML anchor."""
    title: str
    notes: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    key_count: int
    """The number of leading columns that identify a row."""
    data: pd.DataFrame
    """The values in full precision, for CSV."""
    pinned_count: int = 0
    """The number of columns after the keys that every panel of a split table repeats."""
    has_model_columns: bool = False
    """Whether each column after the keys is a model, which the page's model filter can hide."""
    scope: Mapping[str, str] = field(default_factory=dict)
    """The dataset, model, distance or group that the whole table is about, for the page's filters."""

    def restrict_to(self, **scope: str) -> Table:
        """Return a table with this `scope`."""
        return replace(self, scope=scope)

    @property
    def notes_with_bold(self) -> Sequence[str]:
        """The notes, plus a legend for the formats that render the best entries in bold."""
        has_bold = any(entry.highlight == "best" for row in self.rows for entry in row)
        return [*self.notes, "Bold: the nearest of those that miss the fewest rows."] if has_bold else self.notes

    def is_numeric(self, column_index: int) -> bool:
        """Return whether any entry of the column has a numeric value."""
        return any(row[column_index].value is not None for row in self.rows)

    def select_columns(self, column_indices: Sequence[int]) -> Table:
        """Return a table with only the columns at `column_indices`."""
        rows = [[row[index] for index in column_indices] for row in self.rows]
        return replace(self, header=[self.header[index] for index in column_indices], rows=rows)

    def truncate_to(self, max_rows: int, max_columns: int) -> Table:
        """Limit the table's size. A truncated table gets a note that names its complete CSV file."""
        sizes = {"rows": (max_rows, len(self.rows)), "columns": (max_columns, len(self.header))}
        truncations = [f"{limit:,} of {size:,} {name}" for name, (limit, size) in sizes.items() if size > limit]
        if not truncations:
            return self
        note = f"These are the first {' and '.join(truncations)}; tables/{self.name}.csv has them all."
        truncated = replace(self, rows=self.rows[:max_rows], notes=[*self.notes, note])
        return truncated.select_columns(range(min(max_columns, len(self.header))))


def build_table(
    name: str, title: str, notes: Sequence[str], data: pd.DataFrame, keys: Sequence[str], columns: Formatters
) -> Table:
    """Build a table with one row per row of `data`. Each formatter in `columns` receives that row as a dict."""
    rows = [
        [Entry(str(record[key])) for key in keys]
        + [_to_entry(format_entry(record)) for format_entry in columns.values()]
        for record in to_records(data)
    ]
    return Table(name, title, notes, [*map(str.capitalize, keys), *columns], rows, len(keys), data)


def build_pivot_table(
    name: str, title: str, notes: Sequence[str], data: pd.DataFrame, keys: Sequence[str], format_entry: EntryFormatter
) -> Table:
    """Build a table with one column per model and one row per combination of `keys`."""
    entries: dict[tuple[str, ...], dict[str, Entry]] = {}
    for record in to_records(data):
        entries.setdefault(tuple(record[key] for key in keys), {})[record["model"]] = _to_entry(format_entry(record))
    models, key_orders = list(data["model"].unique()), [pd.Index(data[key].unique()) for key in keys]
    row_keys = sorted(entries, key=lambda labels: list(map(pd.Index.get_loc, key_orders, labels, strict=False)))
    rows = [
        [*map(Entry, labels), *(entries[labels].get(model, MISSING_ENTRY) for model in models)] for labels in row_keys
    ]
    return Table(
        name, title, notes, [*map(str.capitalize, keys), *models], rows, len(keys), data, has_model_columns=True
    )


def to_records(data: pd.DataFrame) -> list[Record]:
    """Convert `data` to a list of dicts, several times faster than `to_dict("records")`."""
    names, columns = list(data), [column.tolist() for _, column in data.items()]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _to_entry(value: Entry | str) -> Entry:
    return Entry(value) if isinstance(value, str) else value


def format_number(value: float) -> str:
    """Format with three decimals, or three significant digits for small and large magnitudes."""
    if value == 0 or 0.1 <= abs(value) < 100:
        return f"{value:.3f}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else format_significant(value)


def format_significant(value: float) -> str:
    """Format with three significant digits, or as an integer from 100 up."""
    if 99.95 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def format_fraction(value: float) -> str:
    """Format as a percentage that is 100% or 0% only if `value` is 1 or 0."""
    value = round(value, 12)
    return f"{min(max(value, 0.001), 0.999):.1%}" if 0 < value < 1 else f"{value:.0%}"


def format_gap(value: float) -> str:
    """Format a relative gap as a percentage, with fewer digits as it grows."""
    return f"{value:.1%}" if value < 10 else f"{value:,.0%}" if value < 1e4 else f"{100 * value:.1e}%"


def format_count(value: float) -> str:
    """Format as an integer with thousands separators."""
    return f"{value:,.0f}"


def format_milliseconds(seconds: float) -> str:
    """Format `seconds` in milliseconds."""
    return format_significant(1000 * seconds)


def make_formatter(column: str, format_value: Callable[[float], str] = format_number) -> Callable[[Record], Entry]:
    """Make a formatter for `column`. It appends the standard deviation over seeds, if the record has one."""

    def format_entry(record: Record) -> Entry:
        value, spread = record[column], record.get(f"{column}_spread", nan)
        if isnan(value):
            return MISSING_ENTRY
        return Entry(format_value(value) if isnan(spread) else f"{format_value(value)} ± {format_value(spread)}", value)

    return format_entry


def format_score(record: Record) -> Entry:
    """Format `score`, as a range from `score_low` if some rows have a lower bound but no proof."""
    entry = make_formatter("score", "{:.3f}".format)(record)
    low = f"{record['score_low']:.3f}"
    if record["score_low"] > 0 and low != f"{record['score']:.3f}":
        return entry._replace(text=f"{low} to {entry.text}")
    return entry


def make_range_formatter(
    low_column: str, high_column: str, format_value: Callable[[float], str] = format_number
) -> Callable[[Record], Entry]:
    """Make a formatter for the range between two columns. Ends that print the same are shown once."""

    def format_entry(record: Record) -> Entry:
        low, high = record[low_column], record[high_column]
        if isnan(low):
            return MISSING_ENTRY
        return Entry(" to ".join(dict.fromkeys([format_value(low), format_value(high)])), low)

    return format_entry
