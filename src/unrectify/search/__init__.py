"""The branch-and-bound driver."""
