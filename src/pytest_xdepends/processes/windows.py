"""A Windows job object, which holds a tree of processes and ends them when its last handle is closed."""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import Any

EXTENDED_LIMIT_INFORMATION = 9
KILL_ON_JOB_CLOSE = 0x2000
SET_QUOTA_AND_TERMINATE = 0x0101
LIMITS_SIZE = 144 if sys.maxsize > 2**32 else 112  # of JOBOBJECT_EXTENDED_LIMIT_INFORMATION
FLAGS_OFFSET = 16  # of LimitFlags in it


class JobObject:
    """A job object, with the processes in it."""

    def __init__(self) -> None:
        self._kernel: Any = vars(ctypes)["WinDLL"]("kernel32")
        self._kernel.CreateJobObjectW.restype = self._kernel.OpenProcess.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(self._kernel.CreateJobObjectW(None, None))
        self._set_flags(KILL_ON_JOB_CLOSE)

    def _set_flags(self, flags: int) -> None:
        limits = ctypes.create_string_buffer(LIMITS_SIZE)
        struct.pack_into("I", limits, FLAGS_OFFSET, flags)
        self._kernel.SetInformationJobObject(self._handle, EXTENDED_LIMIT_INFORMATION, limits, LIMITS_SIZE)

    def add(self, process: int) -> None:
        """Put a process into the job, unless it has ended."""
        handle = ctypes.c_void_p(self._kernel.OpenProcess(SET_QUOTA_AND_TERMINATE, False, process))
        self._kernel.AssignProcessToJobObject(self._handle, handle)
        self._kernel.CloseHandle(handle)

    def end(self) -> None:
        self._kernel.TerminateJobObject(self._handle, 1)
        self._kernel.CloseHandle(self._handle)

    def release(self) -> None:
        self._set_flags(0)
        self._kernel.CloseHandle(self._handle)
