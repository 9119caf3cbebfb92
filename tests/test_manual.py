"""The manual's examples work, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.bench import CHECKOUT

import benchyard

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*/*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def is_run(kind, title, text):
    return not title and (kind in ("python", "console") or (kind == "yaml" and re.search("^(run|tasks):", text, re.M)))


def has_examples(page):
    return any(is_run(*block) or block[1].endswith(".yaml") for block in BLOCK.findall(page.read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_work_in_order(bench, monkeypatch, page):
    """A block with a title is saved under that name. Campaigns, Python and the lines after `$ ` are run."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    names = {}
    for number, (kind, title, text) in enumerate(BLOCK.findall(page.read_text())):
        if title:
            path = bench.write(text, title)
            if kind == "yaml" and re.search("^(run|tasks):", text, re.M):
                assert benchyard.load(path).name
        elif kind == "python":
            exec(text, names)
        elif kind == "console":
            for command in re.findall(r"^\$ (.*)", text, re.M):
                done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True)
                assert done.returncode == 0, f"{command}\n{done.stderr}"
        elif is_run(kind, title, text):
            path = bench.write(text, f"example{number}.yaml")
            assert benchyard.load(path).run().ok, text
            path.unlink()


def test_links_lead_to_pages_and_headings_that_exist():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if heading else []
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not heading or heading in anchors, f"{page.name}: {target}#{heading}"


def test_the_readme_lists_every_page_and_shows_the_real_example():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(CHECKOUT)})" not in readme] == []
    example = (CHECKOUT / "examples/compress/compress.yaml").read_text()
    assert re.sub(r"(?m)^#.*\n", "", example) in readme
