"""The private names of pytest, pluggy, xdist and execnet that the plugin uses, each with its reason."""
