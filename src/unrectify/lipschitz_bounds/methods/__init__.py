"""The methods that bound a Lipschitz constant. Each is a ``task.Method``."""
