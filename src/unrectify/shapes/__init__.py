"""Exact shapes in a domain: level sets, decision boundaries and preimages."""
