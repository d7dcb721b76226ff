"""Classifiers of two inputs, whose scores are known, with any tail."""

import unrectify as ur


def network(tail=lambda b, z: z, outputs=1, **options):
    """The tail reads the first inputs as they are."""
    b = ur.Builder(2)
    z = b.dense(b.input, [[1, 0], [0, 1], [-1, -1]][:outputs], name="z")
    return b.build(tail(b, z), **options)


def sigmoid(b, z):
    return b.transform(z, "sigmoid")
