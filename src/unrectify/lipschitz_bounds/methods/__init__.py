"""The methods that bound a Lipschitz constant, one in each file. Each is a ``task.Method``."""
