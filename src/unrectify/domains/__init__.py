"""The sets of inputs that a network is studied on, and properties on them."""
