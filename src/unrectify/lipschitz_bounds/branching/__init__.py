"""Branching on the units of a piecewise-linear network, and on a domain of few axes."""
