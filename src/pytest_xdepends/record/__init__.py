"""What outlives a run: the run record and durations."""
