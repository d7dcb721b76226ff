"""Where to split a cell: at a unit, or along an input if there are few."""

import numpy as np

from unrectify.robustness.branching.relaxation import Relaxation, taken
from unrectify.robustness.kernels.layout import (
    GAIN,
    HIGH,
    HIGH_OFFSET,
    HIGH_SLOPE,
    LOW,
    LOW_OFFSET,
    LOW_SLOPE,
    LOWER,
    MEAN,
    UPPER,
    Cells,
)

# With so few inputs, they are split while the cell has more than so many bent units for each.
_FEW_INPUTS, _CROWDED = 8, 3
_EARLY_WEIGHT = 2  # Splitting a unit before the last layer also narrows the later ones.


def are_bent(units: np.ndarray) -> np.ndarray:
    return (units[..., LOWER] < 0) & (units[..., UPPER] > 0)


class Splitter:
    def __init__(self, relaxation: Relaxation) -> None:
        system, layers = relaxation.system, relaxation.layers
        inputs, units = relaxation.root.inputs.shape[2], len(system.width)
        self.is_relu, self.has_curves = system.is_relu[:units], not system.is_relu.all()
        self.weights = np.ones(units)
        self.weights[: layers[-1].start if layers else 0] = _EARLY_WEIGHT
        # How strongly the units depend on each of a few inputs.
        self.influence = np.zeros(inputs if inputs <= _FEW_INPUTS else 0)
        for layer in layers:
            own = self.influence[layer.columns]
            own += np.abs(layer.weight[:, : len(own)]).T @ (1 / system.width[layer.rows])

    def losses(self, units: np.ndarray) -> np.ndarray:
        """About how much each unit's relaxation lowers the bound on the lead.

        A ReLU with a positive gain loses nothing, once its lower slope is tuned.
        """
        losses = units[..., HIGH_OFFSET] * (-units[..., GAIN]).clip(min=0)
        if not self.has_curves:
            return losses
        z = units[..., MEAN].clip(units[..., LOWER], units[..., UPPER])
        gaps = (units[..., HIGH_SLOPE] - units[..., LOW_SLOPE]) * z
        gaps += units[..., HIGH_OFFSET] - units[..., LOW_OFFSET]
        return np.where(self.is_relu, losses, gaps * np.abs(units[..., GAIN]))

    def halves(self, cells: Cells, losses: np.ndarray) -> Cells:
        """Two for each cell. The first has the higher side of the split."""
        halves, few = taken(cells, np.arange(len(losses)).repeat(2)), len(self.influence)
        sides = np.arange(2 * len(losses)) % 2
        bent = (are_bent(halves.units) | ~self.is_relu).sum(1)
        along_input = (bent > _CROWDED * few) & (few > 0)
        if len(places := np.flatnonzero(along_input)):
            low, high = halves.inputs[places, LOW], halves.inputs[places, HIGH]
            axes = ((high - low) * self.influence).argmax(1)
            middles = (low + high)[np.arange(len(places)), axes] / 2
            halves.inputs[places, np.take([LOW, HIGH], sides[places]), axes] = middles
        if len(places := np.flatnonzero(~along_input)):
            units = (losses * self.weights).argmax(1).repeat(2)[places]
            middles = (halves.units[places, units, LOWER] + halves.units[places, units, UPPER]) / 2
            middles[self.is_relu[units]] = 0
            halves.units[places, units, np.take([LOWER, UPPER], sides[places])] = middles
        return halves
