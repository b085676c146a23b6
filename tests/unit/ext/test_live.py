from pathlib import Path

from pytest_xdepends.ext.reports.live import Live


def test_a_state_file_that_cannot_be_removed_tells_the_page_to_reload(tmp_path, monkeypatch):
    def refuse(path, missing_ok):
        raise PermissionError

    live = Live.__new__(Live)
    live._script = tmp_path / "page.html.state.js"
    monkeypatch.setattr(Path, "unlink", refuse)
    live.remove_script()
    assert '"run":""' in live._script.read_text()
