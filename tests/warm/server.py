"""A Python that has pytest, xdist and the plugin imported, and forks a process for each client.

Importing is most of the time of a small run, and the tests start thousands of processes. client.py stands in
for `python`, also in `sys.executable`, so workers and trials start this way too. Such processes have one
hash seed, a process group that is not their client's, and every module loaded. A test that minds calls
`project.cold()`, and `--cold` runs them all so.
"""

import atexit
import contextlib
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import traceback

PACKAGES = ("_pytest", "execnet", "xdist", "pytest_xdepends")
NOT_TO_IMPORT = ("__main__", ".script", ".probe", "pytester", "rsync_remote")


def import_all():
    for package in PACKAGES:
        path = importlib.import_module(package).__path__
        for module in pkgutil.walk_packages(path, f"{package}."):
            if not any(part in module.name for part in NOT_TO_IMPORT):
                importlib.import_module(module.name)
    for name in ("pytest", "pdb", "unittest.mock", "importlib.metadata"):
        importlib.import_module(name)
    for name, module in sys.modules.items():
        if name.startswith(("xdist", "pytest_xdepends")):  # or pytest would warn that it comes too late
            module.__doc__ = f"{module.__doc__} PYTEST_DONT_REWRITE"


def become_python(arguments, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.executable = environment["WARM_PYTHON"]
    sys.argv = arguments[1:]
    if arguments[0] == "-m":
        sys.path[0] = folder
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = ""
        exec(arguments[1], {"__name__": "__main__"})


def run_and_exit(request):
    """Without Python's own finalization, which would copy every page that it frees."""
    code = 0
    try:
        become_python(*request)
    except SystemExit as stop:
        code = int(stop.code or 0)
    except BaseException:
        traceback.print_exc()
        code = 1
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(code)


def supervise(connection):
    """Tell the client the child's id and then its exit code, and kill the child if the client goes."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    size, streams, _, _ = socket.recv_fds(connection, 8, 3)
    request = marshal.loads(connection.recv(int(size), socket.MSG_WAITALL))
    if not (child := os.fork()):
        connection.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        run_and_exit(request)
    for stream in streams:
        os.close(stream)
    connection.sendall(b"%8d" % child)

    def kill_if_abandoned():
        connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_if_abandoned, daemon=True).start()
    connection.sendall(b"%8d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def serve(path):
    import_all()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.socket(socket.AF_UNIX)
    server.bind(path)
    server.listen(64)
    print("ready", flush=True)
    while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:  # which closes when the tests end
        connection, _ = server.accept()
        if not os.fork():
            try:
                server.close()
                supervise(connection)
            finally:
                os._exit(0)
        connection.close()


if __name__ == "__main__":
    serve(sys.argv[1])
