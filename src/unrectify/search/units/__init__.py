"""The search for many free inputs, which splits units."""
