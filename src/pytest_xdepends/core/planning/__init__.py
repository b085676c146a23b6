"""Edges in, a plan out."""
