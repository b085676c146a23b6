"""Run pytest tests in dependency order, in parallel."""

from .handoff import DependsWarning, Handoff, HandoffError
from .server import serve
from .shared import attach_log, shared_fixture

__version__ = "0.3.0"

__all__ = [
    "DependsWarning",
    "Handoff",
    "HandoffError",
    "__version__",
    "attach_log",
    "serve",
    "shared_fixture",
]
