"""Generators that are zero outside a small window of a tensor, and the operations on them."""
