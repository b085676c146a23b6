"""The page's main paths in Debian's Firefox, which Playwright cannot drive. Firefox's own Marionette can."""

import json
import shutil
import socket
import subprocess

import pytest
from lib.probe import wait_until

from support import TIMEOUT

# Port 0 lets it choose, on loopback. The rest keeps it off the network.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}
ENTER, ESCAPE = "\ue007", "\ue00c"


class Firefox:
    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._receive()
        self.ask("NewSession")
        self.ask("SetTimeouts", implicit=30_000)

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def ask(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def find(self, selector):
        (reference,) = self.ask("FindElement", using="css selector", value=selector).values()
        return reference

    def click(self, selector):
        self.ask("ElementClick", id=self.find(selector))

    def type(self, selector, text):
        self.ask("ElementSendKeys", id=self.find(selector), text=text)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent)"
        return self.ask("ExecuteScript", script=script, args=[selector])


@pytest.fixture
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "no Firefox on PATH"
    profile = tmp_path_factory.mktemp("profile")
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    port = profile / "MarionetteActivePort"
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"HOME": str(profile)}, **quiet) as process:
        try:
            wait_until(lambda: port.exists() and port.read_text(), "Firefox")
            with socket.create_connection(("127.0.0.1", int(port.read_text())), TIMEOUT) as connection:
                yield Firefox(connection)
        finally:
            process.kill()


def test_following_a_run_then_searching_and_choosing(firefox, project):
    project.tests("""
        def test_a(): probe.meet("a", "go"); raise OSError("<b>no</b>")
        @depends("test_a")
        def test_b(): pass
        def test_c(): pass
    """)
    process = project.start("--depends-html=page.html", "--depends-live")
    try:
        project.wait_for("a")
        firefox.ask("Navigate", url=(project.root / "page.html").as_uri())
        firefox.find(".node.running")
    finally:
        project.signal("go")
        project.finish(process)
    wait_until(lambda: firefox.texts("#figures dt"), "the final page")
    assert firefox.texts("#counts button") == ["✕1 failed", "⊘1 blocked", "✓1 passed"]
    firefox.click(".node.failed")
    assert firefox.texts("#details .reason") == ["OSError: <b>no</b>"]
    assert firefox.texts(".node.lit b") == ["test_a", "test_b"]
    firefox.type("#search", f"test_c{ENTER}")
    assert firefox.texts("#details .name") == ["test_x.py::test_c"]
    firefox.type("#search", ESCAPE * 2)
    firefox.click(".lane:not(.path) .slice.failed")
    assert firefox.texts("#details .name") == ["test_x.py::test_a"]
