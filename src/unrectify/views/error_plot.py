"""A regressor's outputs against their targets."""

import numpy as np
from matplotlib.figure import Figure

from unrectify.graph.network import Network
from unrectify.graph.prediction_errors import PredictionErrors
from unrectify.views.figures import label

_PANELS = 3


def draw_errors(errors: PredictionErrors, net: Network) -> Figure:
    """One panel for each of the outputs with the largest RMSE."""
    shown = np.sort(np.argsort(-errors.rmse, kind="stable")[:_PANELS]).tolist()
    figure = Figure((max(6.4, 3 * len(shown)), 3.8), layout="constrained")
    for axes, output in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown):
        targets, predictions = errors.targets[:, output], errors.predictions[:, output]
        worst, name = errors.worst_sample[output], label(net.output_name(output))
        axes.axline((targets[0], targets[0]), slope=1, color="0.6", label="perfect fit")
        axes.scatter(targets, predictions, 9, alpha=0.6, lw=0, rasterized=True, label="sample")
        ring = {"facecolor": "none", "edgecolor": "tab:red", "label": "largest error"}
        axes.scatter(targets[worst], predictions[worst], 70, **ring)
        axes.set(xlabel=f"True {name}", ylabel=f"The network's {name}", box_aspect=1)
    entries = axes.get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    return figure
