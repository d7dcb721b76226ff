"""Branch and bound on the distance from one sample to another class."""
