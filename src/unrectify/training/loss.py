"""The loss that trains for certified accuracy."""

import math

from torch import Tensor
from torch.nn import functional

from unrectify.support.errors import DataError


def margin_loss(logits: Tensor, labels: Tensor, margins: Tensor, radius: float) -> Tensor:
    """The mean cross-entropy at the worst logits within an ℓ2 ``radius`` of each sample.

    ``logits`` has a row for each sample, ``labels`` its class number, and ``margins`` is
    ``Bound.margins()``. Each rival is raised by ``radius`` times its margin's bound.
    """
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or labels.is_floating_point():
        raise DataError(
            f"logits has the shape {tuple(logits.shape)}, and labels is {labels.dtype} of the "
            f"shape {tuple(labels.shape)}.",
            remedy="Give a row of logits and one class number for each sample.",
        )
    if logits.shape[1] < 2 or margins.shape != (logits.shape[1],) * 2:
        raise DataError(
            f"margins has the shape {tuple(margins.shape)}, for {logits.shape[1]} logits.",
            remedy="Give bound.margins() of the same module, which needs at least two outputs.",
        )
    if not 0 <= radius < math.inf:
        raise DataError(f"radius is {radius}.", remedy="Give a finite number from 0 on.")
    return functional.cross_entropy(logits + radius * margins[labels.long()], labels.long())
