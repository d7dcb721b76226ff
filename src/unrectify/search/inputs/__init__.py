"""The compiled search for few free inputs, which splits the domain."""
