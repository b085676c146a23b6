"""The xdist controller and its workers."""
