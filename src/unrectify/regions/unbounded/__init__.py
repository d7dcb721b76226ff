"""The regions of an unbounded domain, found as the cones of a network with one more input."""
