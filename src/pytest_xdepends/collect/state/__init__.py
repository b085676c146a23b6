"""What a test's code reads and writes in its process."""
