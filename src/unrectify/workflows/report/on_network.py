"""The report's sections on what the network is made of, and on whether it was read correctly."""

from unrectify.formats.runtime_check import check_against_runtime
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.propagation.patterns import switching_nodes
from unrectify.support.summary import Status
from unrectify.views.page.content import Section
from unrectify.views.wording import counted
from unrectify.workflows.inspection import Inspection, violations_of
from unrectify.workflows.report.draft import ReportDraft

_CHECKED_SAMPLES, _CHECKED_RANDOM_INPUTS = 256, 8


def network_section(draft: ReportDraft, section: Section) -> None:
    net = draft.net
    section.summary = Inspection(net, violations_of(net), None, ()).summary()
    section.json_only = ("refinement_is_tree",)
    kind = "has smooth parts"
    if is_piecewise_linear(net):
        kind = "is piecewise linear"
    elif is_piecewise_linear(scores_of(net)):
        kind = "is piecewise linear but for its output activation"
    units = sum(node.size for node in switching_nodes(net))
    text = (
        f"The network maps {counted(net.input_size, 'input')} to "
        f"{counted(net.output_size, 'output')}, and {kind}."
    )
    if units:
        text += f" It has {counted(units, 'unit')} with a kink, such as ReLUs."
    draft.say(section, text, Status.EXACT)
    if net.decision and not net.decision.assumed:
        draft.say(
            section, f"Its decision is {net.decision.rule_with(net.output_names)}.", Status.EXACT
        )


def check_section(draft: ReportDraft, section: Section) -> None:
    most = _CHECKED_RANDOM_INPUTS if draft.rows is None else _CHECKED_SAMPLES
    count = draft.affordable("check", most)
    check = check_against_runtime(draft.net, inputs=count, seed=draft.seed, samples=draft.rows)
    section.summary = check.summary()
    inputs = counted(check.inputs, "sample" if check.on_samples else "random input")
    if check.agrees:
        text = f"agrees with onnxruntime on {inputs}, to within {check.difference:.2g}."
    else:
        text = (
            f"does NOT agree with onnxruntime on {inputs}, from the node {check.mismatch!r} on. "
            "The figures below may not describe the file as it runs."
        )
    draft.say(section, f"As loaded, the network {text}", Status.SAMPLED, not check.agrees)
