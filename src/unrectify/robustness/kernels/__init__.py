"""Compiled bounds on the distance to another class, for batches of cells."""
