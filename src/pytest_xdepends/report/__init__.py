"""A plan or a run record in, text out."""
