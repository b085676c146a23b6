"""Support for other plugins, with a file for each that needs more than a line or two."""
