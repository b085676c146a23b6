"""What a test meets when it runs, and what happens when the run ends."""
