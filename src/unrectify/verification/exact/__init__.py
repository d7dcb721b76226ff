"""Exact arithmetic for the cells where only rounding keeps a bound from settling the question."""
