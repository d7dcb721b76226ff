"""Lipschitz brackets and certified radii."""
