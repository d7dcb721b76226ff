"""Folding a network on a domain into a triangular system with worst-case errors."""
