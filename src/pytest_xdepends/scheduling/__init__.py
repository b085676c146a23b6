"""A plan and events in, instructions out."""
