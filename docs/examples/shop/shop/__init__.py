"""A very small shop: a SQLite database behind an HTTP service."""
