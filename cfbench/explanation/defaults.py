"""Defaults that `cfbench explain --help` shows, and so must load without NumPy or pandas."""

DEFAULT_SHOWN_ROW_COUNT = 20
