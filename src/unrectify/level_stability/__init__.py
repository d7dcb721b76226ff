"""The stability conditions of each level, and rescaling weights to meet them."""
