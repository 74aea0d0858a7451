"""The manual's links, and the settings that it gives."""

import re

import pytest
from gpuledger.outputs.families import FAMILIES, PREFIX

from scripts.servers import REPOSITORY
from tests.support.manual import droppable_job_series

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def links(page):
    """Each one's file, and its anchor or ""."""
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [(path.name, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))]
    assert not broken


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {path for path, _ in links(PAGES[0])}


def test_no_rule_reads_the_series_that_a_site_may_drop():
    dropped = {PREFIX + name for name in FAMILIES if re.fullmatch(droppable_job_series(), PREFIX + name)}
    read = {word for path in REPOSITORY.glob("alerts/*.rules.yml") for word in re.findall(r"\w+", path.read_text())}
    assert dropped and not dropped & read
