"""Batches of convex cells, and the tree of cuts that makes them."""
