"""What outlives a run: the run record, and what is kept in pytest's cache."""

OWED = "xdepends/owed"  # the cache's key for the cleanups that --depends-keep has left; every run reads it
