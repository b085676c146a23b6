"""What happens in the process that reports the run."""
