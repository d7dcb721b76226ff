"""Activations that act on groups of units and take several nodes to spell."""
