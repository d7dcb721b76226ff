"""The rule that turns a network's outputs into a class."""
