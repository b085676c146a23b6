import json
import subprocess
import sys

import pytest

WATCHED = """
import json, os, socket, sqlite3, sys
from pytest_xdepends.ext.discover.file_watch import FileWatch
open("old", "w").close()
watch = FileWatch()
watch.uses = {}
exec(sys.argv[1])
watch.note_database_writes()
print(json.dumps({os.path.basename(name): use for name, use in watch.uses.items()}))
"""
POSIX = pytest.mark.skipif(sys.platform == "win32", reason="needs links and Unix sockets")


@pytest.mark.parametrize(
    ("code", "uses"),
    [
        ("open(b'old').close(); open(b'new', 'w').close()", {"old": 2, "new": 4}),
        ("os.truncate('old', 0)", {"old": 4}),
        ("sqlite3.connect('db').execute('select 1')", {"db": 2}),
        ("sqlite3.connect('db').execute('create table t (x)')", {"db": 6}),
        pytest.param("os.symlink('old', 'link')", {"link": 4}, marks=POSIX),
        pytest.param("socket.socket(socket.AF_UNIX).bind('socket')", {"socket": 4}, marks=POSIX),
    ],
)
def test_what_the_watch_sees(tmp_path, code, uses):
    output = subprocess.check_output([sys.executable, "-c", WATCHED, code], cwd=tmp_path, timeout=60)
    assert json.loads(output) == uses
