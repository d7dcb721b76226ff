"""The compiled work on a cell: its units' ranges, its emptiness, and a bound on its slopes."""
