"""What outlives a run: the run record, and what is kept in pytest's cache."""

# Every run reads these two keys of the cache.
KEEPING = "xdepends/keeping"  # true once --depends-keep has been used here
OWED = "xdepends/owed"  # the cleanups that release 0.2.0 has left
LAST_FAILED_RUN = "xdepends/last-failed-run"  # in pytest's cache, by test: its worker, start, end and failure
