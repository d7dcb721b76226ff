"""The methods that bound a Lipschitz constant from above, one in each file."""
