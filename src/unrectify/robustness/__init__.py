"""How near the next class is: proven radii, and inputs that have another class."""
