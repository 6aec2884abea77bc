"""The commands that only print import no heavy library."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [(["explain", "--help"], {"numpy", "pydantic"}), (["plugins"], {"pandas", "numba", "scipy", "sklearn"})],
)
def test_command_imports_only_what_it_needs(arguments, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "cfbench", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "cfbench" in imported and not imported & unneeded
