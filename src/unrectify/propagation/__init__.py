"""Abstract values through the DAG: one table of rules for each kind of value."""
