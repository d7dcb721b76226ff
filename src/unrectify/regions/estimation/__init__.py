"""How many regions to expect, and what size of domain fits a limit on them."""
