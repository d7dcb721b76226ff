"""How each node divides a data set."""
