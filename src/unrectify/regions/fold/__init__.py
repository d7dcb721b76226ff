"""Folding a network on a cell into a triangular system of its unstable units."""
