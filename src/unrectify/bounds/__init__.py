"""Proven Lipschitz bounds, their witnesses, and level-by-level stability."""
