"""Bind the texts of `rules` and `derived` to the features that they name."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd

from cfbench.errors import InputError, unknown_name
from cfbench.features.columns import Columns
from cfbench.features.derived import AffineFunction, DerivedFeature
from cfbench.features.expressions import (
    Column,
    Comparison,
    Expression,
    Operation,
    build_linear_form,
    iter_columns,
    parse_formula,
    parse_rule,
    quote_text,
    rename_columns,
)
from cfbench.features.feature import Feature
from cfbench.features.name_matching import match_names
from cfbench.features.rules import FLOAT32_RULE_TOLERANCE, RULE_TOLERANCE, Rule, Rules
from cfbench.utils.arrays import Floats

# A formula gets a warning if it misses most training values by more than this share of the column's standard deviation.
MAX_FORMULA_ERROR = 0.1

logger = logging.getLogger("cfbench")


def build_rules(texts: Sequence[str], features: Sequence[Feature]) -> Rules:
    """Build the inequalities of the option `rules`, or raise `InputError` with the part that is invalid."""
    inequalities: list[Rule] = []
    for text in texts:
        with _prefix_errors(f"rules: in {quote_text(text)}"):
            for comparison in parse_rule(text):
                inequalities.extend(_build_inequalities(text, comparison, features))
    return Rules(tuple(inequalities), tuple(feature.name for feature in features))


def build_derived_features(formulas: Mapping[str, str], features: Sequence[Feature]) -> tuple[DerivedFeature, ...]:
    """Build the formulas of the option `derived`, each after those that it uses."""
    names = [feature.name for feature in features]
    by_index = {}
    for index, name in enumerate(names):
        if name in formulas:
            with _prefix_errors(f"derived: in the formula of {name!r}"):
                by_index[index] = _build_derived_feature(index, formulas[name], features)
    try:
        order = list(TopologicalSorter({index: formula.inputs for index, formula in by_index.items()}).static_order())
    except CycleError as error:
        cycle = " -> ".join(repr(names[index]) for index in error.args[1])
        raise InputError(f"derived: a column cannot be computed from itself, as in {cycle}") from None
    return tuple(by_index[index] for index in order if index in by_index)


def warn_of_formula_mismatch(formula: DerivedFeature, name: str, train: Floats) -> None:
    """Log a warning if `formula` does not reproduce its column, `name`, in most training rows."""
    expected, computed = train[:, formula.feature], formula.compute_values(train)
    is_defined = np.isfinite(expected) & np.isfinite(computed)
    expected, computed = expected[is_defined], computed[is_defined]
    errors = np.where(np.isclose(expected, computed), 0.0, np.abs(expected - computed))
    if len(errors) and np.median(errors) > MAX_FORMULA_ERROR * expected.std():
        index = errors.argmax()
        logger.warning(
            f"derived: {formula.text!r} does not reproduce {name!r} in most training rows; it gives "
            f"{computed[index]:g} where the column has {expected[index]:g}."
        )


def find_old_column_names(texts: Sequence[str], headers: Sequence[str]) -> list[str]:
    """Find those of `headers` that the rules `texts` name as `old.NAME`."""
    operands = (side for text in texts for left, _, right in parse_rule(text) for side in (left, right))
    names = {column.name for operand in operands for column in iter_columns(operand) if column.is_old}
    matches = match_names(sorted(names), headers)
    return [header for header in headers if header in names or header in matches]


def read_extra_columns(rules: Rules, rows: pd.DataFrame) -> Floats | None:
    """Read `rules.extra_column_names` from the user's rows; None if there are no such names."""
    if not rules.extra_column_names:
        return None
    headers = {str(header): header for header in rows.columns}
    headers |= {name: headers[header] for header, name in match_names(rules.extra_column_names, [*headers]).items()}
    with _prefix_errors("rules: in old.NAME"):
        if unknown := [name for name in rules.extra_column_names if name not in headers]:
            raise unknown_name("column", unknown[0], rows.columns)
        names = [headers[name] for name in rules.extra_column_names]
        if dates := [name for name in names if rows[name].dtype.kind in "mM"]:
            raise InputError(f"column {dates[0]!r} holds dates or times; convert it to numbers")
        return np.array(Columns(rows).read_numbers(names), order="C")


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}, {error}") from None


def _resolve_names(expression: Expression, features: Sequence[Feature]) -> Expression:
    """Give each column its feature's name. An old value that is not a numeric feature is left to the user's rows."""
    by_name = {feature.name: feature for feature in features}

    def resolve_name(column: Column) -> str:
        name = match_names([*by_name], [column.name]).get(column.name, column.name)
        if name in by_name and by_name[name].kind == "categorical":
            raise InputError(f"{name!r} is categorical, where a numeric column is required")
        if name not in by_name and not column.is_old:
            raise unknown_name("feature", name, by_name)
        return name

    return rename_columns(expression, resolve_name)


def _build_inequalities(text: str, comparison: Comparison, features: Sequence[Feature]) -> Iterator[Rule]:
    left, operator, right = comparison
    form = build_linear_form(_resolve_names(Operation("-", (left, right)), features))
    coefficients = np.array([form.coefficients.get(feature.name, 0.0) for feature in features])
    if not coefficients.any() or not np.isfinite(coefficients).all():
        raise InputError("no feature's new value has a finite, nonzero coefficient")
    magnitudes = [max(abs(feature.minimum), abs(feature.maximum)) or 1.0 for feature in features]
    strict_magnitude = float(np.abs(coefficients) @ magnitudes) if operator in ("<", ">") else None
    has_float32 = coefficients[[feature.single_precision for feature in features]].any()
    tolerance = FLOAT32_RULE_TOLERANCE if has_float32 else RULE_TOLERANCE
    for sign in (1.0, -1.0) if operator == "==" else (1.0 if "<" in operator else -1.0,):
        bound = Operation("*", (-sign, form.constant))
        yield Rule(text, tuple((sign * coefficients + 0.0).tolist()), bound, tolerance, strict_magnitude)


def _build_derived_feature(index: int, text: str, features: Sequence[Feature]) -> DerivedFeature:
    expression = _resolve_names(parse_formula(text), features)
    columns = list(dict.fromkeys(iter_columns(expression)))
    if old_columns := [column for column in columns if column.is_old]:
        raise InputError(f"'old.{old_columns[0].name}' is allowed only in rules")
    if not columns:
        raise InputError(f"{quote_text(text)} names no feature")
    names = [feature.name for feature in features]
    input_names = tuple(column.name for column in columns)
    inputs = tuple(map(names.index, input_names))
    return DerivedFeature(index, text, expression, inputs, input_names, *_split_ratio(expression, names))


def _split_ratio(expression: Expression, names: Sequence[str]) -> tuple[AffineFunction | None, AffineFunction | None]:
    """Split a formula into a linear numerator and denominator. A linear one has no denominator, and others neither."""

    def build_affine_function(part: Expression) -> AffineFunction:
        coefficients, constant = build_linear_form(part)
        assert isinstance(constant, float)
        return AffineFunction(tuple(coefficients.get(name, 0.0) for name in names), constant)

    with suppress(InputError):
        return build_affine_function(expression), None
    factor = 1.0
    match expression:
        case Operation("*", (float(number), operand)) | Operation("*", (operand, float(number))):
            factor, expression = number, operand
    if isinstance(expression, Operation) and expression.operator == "/":
        numerator, denominator = expression.operands
        with suppress(InputError):
            if isinstance(numerator, float):
                return build_affine_function(factor * numerator), build_affine_function(denominator)
            return build_affine_function(Operation("*", (factor, numerator))), build_affine_function(denominator)
    return None, None
