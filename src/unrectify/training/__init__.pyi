from .stabilizing import stabilize as stabilize
