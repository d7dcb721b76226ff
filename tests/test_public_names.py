"""The public names, and what the manual promises of all of them."""

import inspect
import re
import typing

import numpy as np
import pytest

import unrectify as ur
from unrectify.support.budget import Budget
from unrectify.support.summary import Presentable

NAMES = """
Audit Boundary Box Bracket Builder Census Clause DataError Decision DomainError Everywhere
Explanation InconsistencyError LimitError LocalModels ModelError NearestChange Network
NotPiecewiseLinearError OutputRange Partition Piece Polytope PrecisionError PredictionErrors
Preimage Property SampledView Segment Slice Stability Stabilized UnrectifyError Verdict audit census
certified_radius count_regions decision_boundary estimate_regions explain fit_domain inspect
level_function level_gains level_set levels lipschitz load load_partition load_property load_samples
local_complexity nearest_change output_range partition piece_at prediction_errors preimage
read_regions refinement_graph region_constants sample_view save stability stabilize stream_regions
subgraph to_relu training verify write_report zoo
"""
ZOO_NAMES = """
deepen densenet_block example1 example2 finite_element fusion fusion_stack hat lenet5 maxlu
parallel resnet_block self_attention series spiky spiky_at two_class
"""
# What an analysis is given, as opposed to what it finds.
INPUTS = {"Box", "Builder", "Clause", "Decision", "Domain", "Network", "Property", "Samples"}
INPUTS |= {"Everywhere", "Polytope", "Segment", "Slice"}
IN_PROSE = {"net": "network", "nets": "networks", "prop": "property"}
PUBLIC = [getattr(module, name) for module in (ur, ur.zoo) for name in module.__all__]
FUNCTIONS = [item for item in PUBLIC if inspect.isfunction(item)]


def result_classes():
    """The classes that are exported, or that a public function returns."""
    returned = [inspect.signature(f, eval_str=True).return_annotation for f in FUNCTIONS]
    kinds = {*PUBLIC, *returned, *(inner for kind in returned for inner in typing.get_args(kind))}
    ours = [k for k in kinds if inspect.isclass(k) and k.__module__.startswith("unrectify.")]
    return {k for k in ours if k.__name__ not in INPUTS and not issubclass(k, Exception)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One result of each class, by the class's name."""
    net, box = ur.zoo.example1(), ur.Box([-1, -1], [1, 1])
    x = np.random.default_rng(0).normal(size=(6, 2))
    unsafe = ur.Clause(np.array([[1.0, 0]]), np.array([-100.0]), np.array([False]))
    path = tmp_path_factory.mktemp("report") / "report.json"
    census = ur.census(net, x)
    audit = ur.audit(ur.zoo.hat(0.5, 0.1), [[0], [1]], seconds=Budget(steps=50))
    made = [
        *(census, census[-1], audit, audit.findings[0]),
        ur.explain(net, x[0], seconds=Budget(steps=20)),
        ur.explain(net, x),
        ur.inspect(net),
        ur.level_set(net, box),
        ur.lipschitz(net, seconds=Budget(steps=20)),
        ur.local_complexity(net, x[:1], 0.1),
        ur.nearest_change(net, x, seconds=Budget(steps=20)),
        ur.partition(net, box),
        ur.piece_at(net, x[0]),
        ur.prediction_errors(net, x, x),
        ur.refinement_graph(net),
        ur.sample_view(net, box, resolution=16),
        ur.stability(net, seconds=Budget(steps=20)),
        ur.stabilize(net),
        ur.verify(net, ur.Property(box, (unsafe,))),
        ur.output_range(net, box),
        ur.preimage(net, box, unsafe),
        ur.write_report(net, path, seconds=Budget(steps=100)),
    ]
    return {type(result).__name__: result for result in made}


def test_the_names_are_exactly_these():
    assert sorted(ur.__all__) == NAMES.split()
    assert sorted(ur.zoo.__all__) == ZOO_NAMES.split()


@pytest.mark.parametrize("name", [*sorted(k.__name__ for k in result_classes()), "Row", "Finding"])
def test_every_result_prints_as_a_table(results, name):
    result = results[name]
    assert isinstance(result, Presentable)
    title, *rows = str(result).splitlines()
    assert title == result.summary().title and rows
    assert "<table" in result._repr_html_() and result.summary().to_json()


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_the_docstring_mentions_every_parameter(function):
    words = set(re.findall(r"\w+", inspect.getdoc(function) or ""))
    names = inspect.signature(function).parameters
    assert [name for name in names if not words & {name, IN_PROSE.get(name)}] == []
