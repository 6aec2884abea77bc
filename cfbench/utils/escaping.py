"""Escape user-supplied text for each output format."""

import re
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# A signed number is not a formula, and must remain numeric when the file is read back.
_FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")

# An underscore inside a word has no meaning in Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]|$~#&<>]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}

_GREEK = {chr(code): unicodedata.name(chr(code)).split()[-1].lower() for code in range(0x3B1, 0x3CA)}
_LATEX = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    # Without braces, the line break before a row would take these as its arguments.
    **{sign: "{" + sign + "}" for sign in "[]*"},
    **{letter: f"$\\{name.replace('lamda', 'lambda')}$" for letter, name in _GREEK.items() if name != "omicron"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "²": r"\textsuperscript{2}",
}
# Accented letters that pdfLaTeX supports in any font encoding.
_LATIN = set("ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿĆćČčĚěĞğŁłŃńŐőŒœŘřŚśŞşŠšŰűŹźŻżŽž")


def escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy `frame` for CSV output, with an apostrophe before each name or value that a spreadsheet would evaluate."""
    escaped = frame.rename(columns=quote_formula)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            column = frame.iloc[:, position].astype(object)
            if replacements := {value: quote_formula(value) for value in column.unique() if _is_formula(value)}:
                escaped.isetitem(position, column.mask(column.isin(replacements), column.map(replacements)))
    return escaped


def _is_formula(value: object) -> bool:
    return isinstance(value, str) and _FORMULA.match(value) is not None


def quote_formula(value: object) -> object:
    """Put an apostrophe before `value` if a spreadsheet would evaluate it."""
    return f"'{value}" if _is_formula(value) else value


def escape_unprintable(text: str) -> str:
    """Replace control characters with escape sequences, so that `text` is one line and cannot control a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    )


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it verbatim."""
    return _MARKDOWN.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), escape_unprintable(text))


def escape_latex(text: str) -> str:
    """Escape `text` for pdfLaTeX without extra packages. An unsupported character becomes its code point."""
    characters = (
        character if character.isascii() or character in _LATIN or character in _LATEX else f"(U+{ord(character):04X})"
        for character in escape_unprintable(text)
    )
    # Two hyphens would form a dash ligature.
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(character, character) for character in characters))
