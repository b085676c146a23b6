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
EXAMPLES = [(page, number) for page, text in TEXTS.items() for number in range(len(EXAMPLE.findall(text)))]
STEP = re.compile(r"```python\n# (\S+\.py)\n(.*?)```|<!-- edit: (.*?) -->|```console\n(.*?)```", re.DOTALL)


def pattern(line):
    """Times vary, and `...` stands for anything."""
    parts = re.split(r"(?<=in )[\d.]+s$|\d+ s old|\.\.\.", line)
    return ".*".join(map(re.escape, parts))


@pytest.mark.parametrize(("page", "number"), EXAMPLES, ids=lambda part: getattr(part, "stem", part))
def test_a_page_shows_real_output(project, page, number):
    """An example runs up to the next one. It may write files, and edit them in comments."""
    example, text = EXAMPLE.split(TEXTS[page])[1 + 2 * number :][:2]
    if example != "none":
        project.copy_example(example)
    commands = 0
    for file, code, edit, console in STEP.findall(text):
        if file and example == "none":
            written = file
            project.write(file, code)
        elif edit:
            project.edit(written, *edit.replace("\\n", "\n").split(" => "))
        for session in console.split("$ pytest")[1:]:
            check_session(project, session)
            commands += 1
    assert commands


def check_session(project, session):
    command, *shown = session.splitlines()
    run = project.run(*shlex.split(command))
    shows_a_failure = any(re.search(r"FAILED|\d+ (failed|error)|\(failed\)", line) for line in shown)
    assert (run.code != 0) == shows_a_failure, run
    for line in shown:
        assert re.search(f"^{pattern(line)}$", run.output, re.MULTILINE), f"{line!r} is not in:\n{run.output}"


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
