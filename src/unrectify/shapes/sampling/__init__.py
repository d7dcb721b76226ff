"""A view of a whole line or plane, for where the regions are curved or too many."""
