"""Marks, rules and references in, a plan out. There is no pytest, I/O or clock here."""
