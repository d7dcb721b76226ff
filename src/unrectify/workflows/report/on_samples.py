"""The report's sections on the samples: the fit, robustness, the audit and the census."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from unrectify.empirical.audit.auditing import audit
from unrectify.empirical.census.counting import census
from unrectify.graph.arrays import finite_rows
from unrectify.graph.decisions.labels import true_classes
from unrectify.graph.prediction_errors import prediction_errors
from unrectify.robustness.nearest import nearest_change
from unrectify.support.budget import Budget
from unrectify.support.errors import DataError
from unrectify.support.sizes import STORED_VALUES, batch_length
from unrectify.support.summary import Field, Status, Summary, Table
from unrectify.views.page.content import Measure, Picture, Section
from unrectify.views.wording import brief, counted
from unrectify.workflows.report.draft import ReportDraft, more_time_could

_NEAR_CHANCE = 1.3  # An accuracy below this many times that of guessing gets a warning.
_ROBUST_SAMPLES = 10, 100  # The fewest and the most.
_PASSES_A_SAMPLE = 2500  # About how many evaluations of the network one sample's search costs.
_TABLE_COLUMNS = 200  # A flat input with more values is taken for an image or a signal.
_MIXED_UNITS = 10  # Columns whose spreads differ by this factor are taken to have their own units.
_SPREAD_SAMPLES = 10_000


def has_labels(draft: ReportDraft) -> bool:
    return draft.targets is not None or (draft.labels is not None and bool(draft.net.decision))


def has_true_classes(draft: ReportDraft) -> bool:
    return _usable_labels(draft)[0] is not None


def _usable_labels(draft: ReportDraft) -> tuple[np.ndarray | None, list[str]]:
    """The labels as the decision calls its classes. A few samples may not show every class."""
    try:
        classes, notes = true_classes(draft.net, draft.labels)
    except DataError as error:
        return None, [f"The labels were left out. {error}"]
    names = draft.net.decision.names if draft.net.decision else None
    return np.array(names)[classes] if names and classes is not None else classes, notes


def _extent(draft: ReportDraft, chosen: np.ndarray) -> str:
    if len(chosen) == len(draft.samples):
        return f"the {counted(len(chosen), 'sample')}"
    return f"{len(chosen):,} samples drawn from the {len(draft.samples):,}"


def fit_section(draft: ReportDraft, section: Section) -> None:
    most = batch_length(draft.net.input_size, STORED_VALUES)
    tell = _tell_accuracy if draft.targets is None else _tell_errors
    tell(draft, section, draft.choose(draft.affordable("fit", most)))


def _tell_errors(draft: ReportDraft, section: Section, chosen: np.ndarray) -> None:
    from unrectify.views.error_plot import draw_errors

    assert draft.targets is not None
    net = draft.net
    errors = prediction_errors(net, draft.samples[chosen], draft.targets[chosen])
    section.summary = replace(errors, worst_sample=chosen[errors.worst_sample]).summary()
    worst = int(np.nan_to_num(errors.r_squared, nan=math.inf).argmin())
    fit, largest = errors.r_squared[worst], brief(errors.largest_error[worst])
    which = ", which fits worst," if net.output_size > 1 else ""
    text = (
        f"On {_extent(draft, chosen)}, {net.output_name(worst)}{which} has a root-mean-square "
        f"error of {brief(errors.rmse[worst])}{'' if np.isnan(fit) else f' (R² = {fit:.3f})'}. "
        f"Its largest error is {largest}, at sample {chosen[errors.worst_sample[worst]]}."
    )
    if is_poor := bool(fit <= 0):
        text += " That is no better than always giving the mean: check the preprocessing."
    draft.say(section, text, Status.EXACT, is_poor)
    caption = "The network's output against the true value, for each sample."
    section.pictures.append(Picture(partial(draw_errors, errors, net), caption, Status.EXACT))


def _tell_accuracy(draft: ReportDraft, section: Section, chosen: np.ndarray) -> None:
    net, decision = draft.net, draft.net.decision
    classes, notes = true_classes(net, draft.labels)
    assert decision and classes is not None
    classes = classes[chosen]
    is_right = decision.classes_of(net(draft.samples[chosen])) == classes
    accuracy = float(is_right.mean())
    section.summary = summary = Summary(section.title, notes=notes)
    summary.add("samples", "Samples", len(chosen))
    summary.add("accuracy", "Accuracy", accuracy, Status.EXACT)
    counts, right = np.bincount(classes), np.bincount(classes, is_right)
    columns = [Field("class", "True class"), Field("samples", "Samples")]
    columns.append(Field("accuracy", "Accuracy", Status.EXACT))
    rows = [(decision.name_of(k), n, right[k] / n) for k, n in enumerate(counts.tolist()) if n]
    summary.tables.append(Table("classes", columns, rows))
    is_poor = accuracy < _NEAR_CHANCE / decision.count
    hint = " That is near chance: check the preprocessing and the decision." if is_poor else ""
    rule = decision.rule_with(net.output_names)
    basis = f", if its decision is {rule}" if decision.assumed else ""
    text = f"The network is right on {accuracy:.2%} of {_extent(draft, chosen)}{basis}.{hint}"
    draft.say(section, text, Status.EXACT, is_poor)
    if not decision.assumed:
        draft.say(section, f"Its decision is {rule}.", None)


def robustness_section(draft: ReportDraft, section: Section, budget: Budget) -> None:
    labels, _ = _usable_labels(draft)
    assert labels is not None
    affordable = budget.operations_left / (2 * _PASSES_A_SAMPLE * draft.net.cost)
    chosen, scale = draft.choose(int(np.clip(affordable, *_ROBUST_SAMPLES))), _spreads(draft)
    rows = finite_rows(draft.samples[chosen]).reshape(-1, *draft.net.input_shape)
    found = nearest_change(draft.net, rows, scale=scale, seconds=budget, labels=labels[chosen])
    unit = "in the inputs' own units" if scale is None else "in standard deviations of each input"
    section.method = f"How far is each sample from another class? Distances are Euclidean, {unit}."
    section.summary = found.summary(chosen.tolist())
    lower, upper = np.sort([found.lower, found.upper])[:, len(chosen) // 2]
    tried = f"Of {_extent(draft, chosen)}"
    measure = "ℓ2" if scale is None else f"ℓ2, {unit}"
    if lower:
        within = f"a distance of {brief(lower, -1)} ({measure})"
        draft.say(
            section, f"{tried}, at least half keep their class within {within}.", Status.PROVEN
        )
    else:
        draft.say(
            section, f"{tried}, fewer than half have a proven safe distance ({measure}).", None
        )
    if upper < math.inf:
        status = Status.PROVEN if found.witness_is_proven.all() else Status.SAMPLED
        draft.say(section, f"At least half can lose it within {brief(upper, +1)}.", status)
    if found.may_improve:
        which = f"{(~found.exact).sum():,} of the {len(chosen):,} samples tried"
        gain = f"prove larger safe distances for {which}"
        section.more = more_time_could(gain, "nearest_change", "robustness")
    caption = (
        "The share of the samples that stay right under every change of the input up to a given "
        "distance. The truth lies between the two lines."
    )
    section.pictures.append(Picture(found.plot, caption, Status.PROVEN))


def _spreads(draft: ReportDraft) -> np.ndarray | None:
    """Each input's standard deviation, where the inputs are a table's columns in unlike units."""
    if len(draft.net.input_shape) > 1 or draft.net.input_size > _TABLE_COLUMNS:
        return None
    spreads = finite_rows(draft.samples[draft.choose(_SPREAD_SAMPLES)]).std(0)
    is_mixed = spreads.max() > _MIXED_UNITS * spreads.min(where=spreads > 0, initial=math.inf)
    return spreads if is_mixed else None


def audit_section(draft: ReportDraft, section: Section) -> None:
    budget = draft.budget("audit")
    labels = draft.labels if draft.targets is None else draft.targets
    result = audit(draft.net, draft.samples, labels, seconds=budget, seed=draft.seed)
    section.method = (
        "A network can fit its samples and still spike at them, or collapse between them. The "
        "audit follows its outputs along straight lines between neighbouring samples."
    )
    section.summary = result.summary()
    draft.say(section, result.verdict, Status.SAMPLED, result.flagged)
    section.json_only = ("verdict",)
    if not result.flagged and result.covered < result.samples:
        rest = counted(result.samples - result.covered, "sample")
        section.more = f"More time would let the audit probe more of the other {rest} for spikes."
    caption = (
        "One output on the straight way between two neighbouring samples, where the audit found it "
        "worst. An ordinary network may bend there. A flagged one leaves the line abruptly."
    )
    section.pictures.append(Picture(result.plot, caption, Status.SAMPLED))


def census_section(draft: ReportDraft, section: Section) -> None:
    most = batch_length(draft.net.input_size, STORED_VALUES)
    chosen = draft.choose(draft.affordable("census", most))
    labels, notes = _usable_labels(draft)
    result = census(draft.net, draft.samples[chosen], None if labels is None else labels[chosen])
    section.method = (
        "A region is a set of inputs on which no ReLU or max changes its state. Each node divides "
        "the regions further. A unit is dead if it is off for every sample."
    )
    section.summary = result.summary()
    section.summary.notes = list(dict.fromkeys([*section.summary.notes, *notes]))
    regions = {row.name: row.regions for row in result.rows}
    dead = {row.name: row.dead for row in result.rows if row.dead is not None}
    text = (
        f"On {_extent(draft, chosen)}, the network uses "
        f"{counted(result.rows[-1].regions, 'region')} and has "
        f"{counted(sum(dead.values()), 'dead unit')}."
    )
    draft.say(section, text, Status.EXACT)
    if len({row.regions for row in result.dividing_rows}) > 1:  # Otherwise the curves are flat.
        caption = "How the samples spread over ever more regions, node by node."
        section.pictures.append(Picture(result.plot, caption, Status.EXACT))
    draft.measures.append(Measure("Regions that samples occupy", Status.EXACT, regions))
    draft.measures.append(Measure("Dead units", Status.EXACT, dead))
