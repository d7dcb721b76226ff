"""A network's decision and names in the metadata of the ONNX file that it is saved to."""

import dataclasses
import json

import onnx

from unrectify.graph.decisions.decision import Decision, describe_decision, restore_decision
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError

KEY, VERSION = "unrectify.decision", 1
NAMES_KEY = "unrectify.names"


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


def record_names(model: onnx.ModelProto, net: Network) -> None:
    """Each side's names go with its ports, to tell when an editor has changed those."""
    if not (net.input_names or net.output_names):
        return
    record: dict[str, object] = {"version": VERSION}
    for side, values, ports, names in (
        ("inputs", model.graph.input, net.input_ports, net.input_names),
        ("outputs", model.graph.output, net.output_ports, net.output_names),
    ):
        listed = [[value.name, port.size] for value, port in zip(values, ports)]
        record[side] = {"ports": listed, "names": names}
    model.metadata_props.add(key=NAMES_KEY, value=json.dumps(record, separators=(",", ":")))


def with_recorded_names(net: Network, model: onnx.ModelProto) -> Network:
    """With the names that ``record_names`` wrote, or with a note on why they were left out."""
    texts = [entry.value for entry in model.metadata_props if entry.key == NAMES_KEY]
    for side, ports in (("inputs", net.input_ports), ("outputs", net.output_ports)) * bool(texts):
        try:
            record = json.loads(texts[0])
            if record["version"] != VERSION:
                fault = "is of a version that is not known"
            elif record[side]["ports"] != [[port.name, port.size] for port in ports]:
                fault = f"is for other {side}"
            else:
                net = net.with_names(**{side: record[side]["names"] or ()})
                continue
        except (ValueError, TypeError, KeyError, RecursionError, ModelError):
            fault = "is damaged"
        note = f"The names of the {side} were left out: the file's record of them {fault}."
        net = dataclasses.replace(net, notes=(*net.notes, note))
    return net
