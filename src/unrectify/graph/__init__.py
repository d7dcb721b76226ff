"""The network as an immutable DAG, and the domains that it is studied on."""
