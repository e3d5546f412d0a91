"""The notebooks and the manual's code run, each in a process of its own, as a reader's would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MARKDOWN = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MARKDOWN if PYTHON_BLOCK.search(page.read_text("utf-8"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SECONDS = 300


def as_script(markdown):
    """The python blocks in order, each on the lines that it has in the page."""
    script = ""
    for block in PYTHON_BLOCK.finditer(markdown):
        script += "\n" * (markdown.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.fixture(autouse=True)
def this_checkout(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def test_blocks_keep_their_line_numbers():
    page = "text\n```python\na = 1\n```\n```sh\nls\n```\n```python\nb = a\n```\n"
    assert as_script(page).splitlines() == ["", "", "a = 1", *[""] * 5, "b = a"]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.delenv("COORDINATOR", raising=False)  # with it, scaling.md would join a cluster
    script = Path(f"{page.stem}_page.py")
    script.write_text(as_script(page.read_text("utf-8")), "utf-8")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode == 0, done.stderr


def anchors(page):
    """The headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.*)", PYTHON_BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MARKDOWN, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_is_stored_without_outputs(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_runs_and_draws(path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), timeout=SECONDS).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output.text for output in outputs if "Warning: " in output.get("text", "")] == []
