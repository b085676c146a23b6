"""Run pytest tests in dependency order, in parallel."""

from .public import DependsWarning, Handoff, HandoffError

__version__ = "0.1.0"

__all__ = ["DependsWarning", "Handoff", "HandoffError", "__version__"]
