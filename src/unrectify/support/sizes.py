"""How many float64 values to hold at once. Every batch and chunk is sized from these."""

# A temporary of this size stays in the cache. Larger ones are mapped afresh each time, and their
# page faults can cost more than the arithmetic.
CACHE_VALUES = 1 << 19
# A batch of this size makes the overhead of a call negligible.
BATCH_VALUES = 1 << 22
# The most that one analysis keeps of its own accord, as in a cache or a stored table.
STORED_VALUES = 1 << 26


def batch_length(values_each: float, values: int = BATCH_VALUES) -> int:
    """How many items of this size to take at once. It is at least one."""
    return max(1, int(values // max(values_each, 1)))
