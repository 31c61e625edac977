"""Every relative link in the docs leads to a file, and to a heading if it names one."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATTERNS = "README.md", "docs/**/*.md", "benchmarks/*.md", "examples/**/*.md"
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"^ *```\w*\n.*?^ *```$", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `x.y` z\n```sh\n# remark\n```\n"
        "[`a`](#xy-z) [a](a.md#xy-z) [a](https://xdsl.dev) [`b`](b.md) [a](a.md#remark)"
    )
    assert list(broken_links(page)) == ["b.md", "a.md#remark"]


def test_the_index_names_every_page():
    docs = ROOT / "docs"
    named = set(re.findall(r"\]\(([^)#]+)", prose(docs / "README.md")))
    assert {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")} - named == {
        "README.md"
    }
