"""The processes that the plugin and its services start.

**Every such process has one owner, and ends with it,** after any signal, crash or kill of that owner. No wait
for one is unbounded or silent.

    owner.py     starts and ends processes        launcher.py  starts another pytest
    guard.py     ends them if the owner dies      helper.py    keeps that pytest away from the user's files
    windows.py   does so on Windows               waiting.py   waits for processes and their locks
"""
