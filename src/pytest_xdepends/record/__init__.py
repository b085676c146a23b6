"""What outlives a run: the run record, and what is kept in pytest's cache."""

# Keys of pytest's cache, which every run reads or may write.
KEEPING = "xdepends/keeping"  # true once --depends-keep has been used here
OWED = "xdepends/owed"  # the pending cleanups that release 0.2.0 has left
LAST_FAILED_RUN = "xdepends/last-failed-run"  # by test: its worker, start, end and failure
