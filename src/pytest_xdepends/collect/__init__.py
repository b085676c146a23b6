"""pytest items in, a plan out."""
