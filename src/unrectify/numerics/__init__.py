"""Worst-case rounding, proven eigenvalue bounds and optimisers. Nothing here knows of networks."""
