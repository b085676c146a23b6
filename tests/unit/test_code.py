"""The fingerprint of the code names every file whose content has changed, and no other."""

import shutil
import subprocess

import pytest

from pytest_xdepends.record.code import changed_files, code_at

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


class Checkout:
    def __init__(self, root):
        self.root = root
        self.write("app.py", "data/page é.html", "tests/test_a.py")
        (root / ".gitignore").write_text("build/\nlocal.py\n")
        self.git("init")
        self.commit()

    def git(self, *arguments):
        identity = [
            "-c",
            "user.name=tests",
            "-c",
            "user.email=tests@example.invalid",
            "-c",
            "core.autocrlf=false",
        ]
        subprocess.run(
            ["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True, timeout=60
        )

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "--no-gpg-sign", "-m", "change")

    def write(self, *paths):
        for path in map(self.root.joinpath, paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(b"more\n")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def since(then, root):
    return changed_files(then, code_at(root), root)


def test_tracked_files_and_untracked_python_files_count_also_outside_rootdir(checkout):
    root = checkout.root / "tests"
    then = code_at(root)
    checkout.write("run.log", "build/made.py", "env/lib/site-packages/x.py")
    assert since(then, root) == []
    checkout.write("data/page é.html", "new/module.py", "local.py")
    (checkout.root / "app.py").unlink()
    assert since(then, root) == ["app.py", "local.py", "new/module.py", "data/page é.html"]


def test_committing_an_edit_changes_nothing(checkout):
    first = code_at(checkout.root)
    checkout.write("app.py", "new.py")
    second = code_at(checkout.root)
    checkout.commit()
    assert (since(first, checkout.root), since(second, checkout.root)) == (["app.py", "new.py"], [])
    assert since(first._replace(commit="1" * 40), checkout.root) is None


def test_edits_that_git_status_hides_count(checkout):
    Checkout(checkout.root / "inner")
    checkout.commit()
    checkout.git("update-index", "--assume-unchanged", "app.py")
    checkout.write("inner/app.py")
    then = code_at(checkout.root)
    checkout.write("app.py", "inner/app.py")
    assert since(then, checkout.root) == ["app.py", "inner"]


def test_a_rootdir_that_git_ignores_is_read_without_git(checkout):
    root = checkout.root / "build"
    checkout.write("build/a.py", "build/env/pyvenv.cfg")
    then = code_at(root)
    checkout.write("build/a.py", "build/pytest.ini", "build/out.json", "build/env/x.py", "build/.tox/x.py")
    assert since(then, root) == ["a.py", "pytest.ini"]
