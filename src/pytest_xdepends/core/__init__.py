"""Decisions, free of pytest, I/O and the clock."""
