"""Runs the examples of each docs page in order, in an empty directory.

A block with a title is written to that file. `python` and `sh` blocks run; other kinds are for reading.
A `text` block directly after one that runs shows its output, and is compared with it.
"""

import os
import re
import runpy
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def build_script(page):
    lines = ["import pathlib, subprocess"]
    for block in MarkdownIt().parse(page.read_text()):
        if title := re.search(r'title="(.+)"', block.info):
            lines.append(f"pathlib.Path({title[1]!r}).parent.mkdir(parents=True, exist_ok=True)")
            lines.append(f"pathlib.Path({title[1]!r}).write_text({block.content!r})")
        elif block.info == "python":
            lines.append(block.content)
        elif block.info == "sh":
            lines.append(f"subprocess.run(['sh', '-ec', {block.content!r}], check=True)")
    return "\n".join(lines) if len(lines) > 1 else None


@pytest.mark.parametrize("page", [page for page in PAGES if build_script(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capfd):
    (tmp_path / "page_examples.py").write_text(build_script(page))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CFBENCH_HOME", str(tmp_path / "cache"))
    # One worker per run, since each worker imports the libraries again.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    # The README checks a new interpreter, and a page with Python files of its own would leave them in `sys.modules`.
    if page.name == "README.md" or '.py"' in page.read_text():
        subprocess.run([sys.executable, "page_examples.py"], check=True)
    else:
        runpy.run_path("page_examples.py")
    printed = "".join(capfd.readouterr())
    blocks = [block for block in MarkdownIt().parse(page.read_text()) if block.type == "fence"]
    for example, output in pairwise(blocks):
        if example.info in ("python", "sh") and output.info == "text" and output.map[0] == example.map[1] + 1:
            assert [line for line in output.content.splitlines() if line not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text())) == {page.name for page in PAGES[1:]} - {
        "index.md"
    }
