"""A network's decision in the metadata of the ONNX file that it is saved to."""

import json

import onnx

from unrectify.graph.decisions.decision import Decision, describe_decision, restore_decision
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError

KEY, VERSION = "unrectify.decision", 1


def record_decision(model: onnx.ModelProto, net: Network) -> None:
    """The outputs' names and sizes are recorded too, to tell when an editor has changed them."""
    outputs = [[value.name, port.size] for value, port in zip(model.graph.output, net.output_ports)]
    record = {"version": VERSION, "outputs": outputs, "decision": describe_decision(net.decision)}
    model.metadata_props.add(key=KEY, value=json.dumps(record, separators=(",", ":")))


def records_decision(model: onnx.ModelProto) -> bool:
    return any(entry.key == KEY for entry in model.metadata_props)


def recorded_decision(model: onnx.ModelProto, net: Network) -> Decision | None:
    """What ``record_decision`` wrote. Raises ModelError for anything else."""
    try:
        (text,) = (entry.value for entry in model.metadata_props if entry.key == KEY)
        record = json.loads(text)
        version, outputs, description = record["version"], record["outputs"], record["decision"]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ModelError("The record is damaged.", remedy="Save the network again.") from error
    if version != VERSION:
        raise ModelError("The record has a version that is not known.", remedy="Upgrade unrectify.")
    if outputs != [[port.name, port.size] for port in net.output_ports]:
        raise ModelError("The record is for other outputs.", remedy="Save the network again.")
    return restore_decision(description, net.output_size)
