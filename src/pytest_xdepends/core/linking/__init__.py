"""Declarations in, edges out."""
