"""The manual's commands give the output that it shows, its links lead somewhere, and it misses no option."""

import re
import shlex

import pytest

from pytest_xdepends.graph.marks import KEYWORDS
from pytest_xdepends.options import OPTIONS
from support import DOCS

PAGES = [*sorted(DOCS.parent.glob("*.md")), *sorted(DOCS.rglob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES if ".pytest_cache" not in page.parts}
EXAMPLE = re.compile(r"<!-- example: (\w+) -->")


def pattern(line):
    """Times vary, and `...` stands for anything."""
    parts = re.split(r"(?<=in )[\d.]+s$|\d+ s old|\.\.\.", line)
    return ".*".join(map(re.escape, parts))


@pytest.mark.parametrize(
    "page", [page for page, text in TEXTS.items() if EXAMPLE.search(text)], ids=lambda page: page.stem
)
def test_a_guide_shows_real_output(project, page):
    project.copy_example(EXAMPLE.search(TEXTS[page])[1])
    blocks = "".join(re.findall(r"```console\n(.*?)```", TEXTS[page], re.DOTALL))
    sessions = blocks.split("$ pytest")[1:]
    assert sessions
    for session in sessions:
        command, *shown = session.splitlines()
        run = project.run(*shlex.split(command))
        output = run.output
        shows_a_failure = any(re.search(r"FAILED|\d+ (failed|error)|\(failed\)", line) for line in shown)
        assert (run.code != 0) == shows_a_failure, run
        for line in shown:
            assert re.search(f"^{pattern(line)}$", output, re.MULTILINE), f"{line!r} is not in:\n{output}"


def test_every_link_leads_somewhere():
    broken = []
    for page, text in TEXTS.items():
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", text):
            file, _, anchor = link.partition("#")
            target = (page.parent / file).resolve() if file else page
            headings = re.findall(r"^#+ (.*)", TEXTS.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, link))
    assert broken == []


def test_every_option_is_listed():
    names = [option.name if option.where == "ini" else option.flag for option in OPTIONS]
    assert [name for name in names if f"`{name}`" not in TEXTS[DOCS / "options.md"]] == []


def test_the_markers_help_names_every_argument(project):
    output = project.run("--markers").has("pytest.mark.incremental").output
    signature = re.search(r"@pytest.mark.depends\((.*?)\)", output)[1]
    assert sorted(re.findall(r"(\w+)=", signature)) == sorted(KEYWORDS)
