import ntpath
import os
from pathlib import PureWindowsPath

from pytest_xdepends import paths


def test_the_case_of_a_drive_letter_does_not_matter(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        found = [
            paths.relative(path, PureWindowsPath(r"C:\suite")) for path in (r"c:\suite\a\b.py", r"D:\b.py")
        ]
    assert found == ["a/b.py", "D:/b.py"]
