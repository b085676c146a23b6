"""The plugin that writes a run's outputs, and says what limited its time and what may have made a test fail.

Only this file, session.py and hints.py use pytest. The rest turn a record into text, also for `xdepends
report`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...run.session_finish import SessionFinish


def pytest_xdepends_recording(finish: SessionFinish) -> None:
    manager = finish.session.config.pluginmanager
    if finish.settings.outputs or manager.has_plugin("dsession"):
        from .session import Reports

        manager.register(Reports(finish))
