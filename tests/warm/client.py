"""Stands in for `python`, and has server.py do the work. It imports little, so as to start quickly."""

import _signal
import _socket
import marshal
import os
import sys

arguments = [one for one in sys.argv[1:2] if one != "-u"] + sys.argv[2:]
settings = repr(sorted(item for item in os.environ.items() if item[0].startswith("PYTHON")))
is_ours = (
    arguments[:2] in (["-m", "pytest"], ["-m", "pytest_xdepends"]) or "stdin.readline()" in arguments[-1]
)
if not is_ours or settings != os.environ["WARM_SETTINGS"]:
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])

request = marshal.dumps([arguments, os.getcwd(), dict(os.environ)])
line = _socket.socket(_socket.AF_UNIX)
line.connect(os.environ["WARM_SOCKET"])
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
line.sendmsg([b"%8d" % len(request)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
line.sendall(request)
child = int(line.recv(8, _socket.MSG_WAITALL))
for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
    _signal.signal(number, lambda number, frame: os.kill(child, number))
code = int(line.recv(8, _socket.MSG_WAITALL))
os._exit(code if code >= 0 else 128 - code)
