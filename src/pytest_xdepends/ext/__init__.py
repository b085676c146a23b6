"""The built-in plugins. The core calls them through the hooks in hooks.py, and never imports them.

Each package's `__init__.py` has its hooks. Every suite loads those, so they import the rest on demand.
"""
