"""What the two roles that report a run have in common: the serial process and the controller."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ..settings import Settings
from .history import Inputs

if TYPE_CHECKING:
    from .finish import Finish


class Role:
    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._config = session.config
        self._settings = Settings(session.config)
        self._inputs = Inputs(session.config, self._settings)
        self._finish: Finish | None = None
        if self._settings.wants_record:
            self._need_finish()  # even an interrupted collection leaves a record

    def _need_finish(self) -> Finish:
        from .finish import Finish

        self._finish = self._finish or Finish(self._session, self._settings, self._inputs)
        return self._finish
