"""The manual's samples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import doc_samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_SAMPLES = [page for page in PAGES if any(doc_samples.python_blocks(page.read_text(encoding="utf-8")))]


def run_samples(page):
    """In a new process, since samples may change settings of the whole process."""
    command = [sys.executable, doc_samples.__file__, page]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda page: page.name)
def test_samples_run(page):
    done = run_samples(page)
    assert done.returncode == 0, done.stderr


def test_a_broken_sample_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n- item\n  ```python\n  1 / x\n  ```\n")
    done = run_samples(page)
    assert done.returncode == 1 and 'page.md", line 6' in done.stderr and "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


def test_operators_page_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "generate_operator_docs.py"))
    is_current = script["generate"]() == script["PAGE"].read_text(encoding="utf-8")
    assert is_current, "run scripts/generate_operator_docs.py"
