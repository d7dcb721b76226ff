"""Every call that takes a device gives the CPU's result under CUDA's rules on mixing devices."""

import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu
from seeded import cube, mlp, random_slice

import unrectify as ur
from unrectify.cli.app import app, run
from unrectify.graph import ops
from unrectify.graph.scores import scores_of


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x * np.ones(3),
        lambda x: (x + 1).numpy(),
        lambda x: np.asarray(x.sort().values),
        lambda x: torch.cat([x.new_zeros(1), torch.ones(1)]),
        lambda x: torch.ones(3)[x > 0],
        lambda x: x.__setitem__(torch.arange(3), torch.ones(3)),
        lambda x: torch.zeros(()).add_(x[0]),
        lambda x: x.long() @ x.long(),
        lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
        lambda x: ThreadPoolExecutor(1).submit(lambda: x + torch.ones(3)).result(),
    ],
)
@pytest.mark.filterwarnings("ignore:__array_wrap__")
def test_the_stand_in_refuses_what_cuda_does(mistake):
    mistake(torch.ones(3))
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=r"GPU|devices|CUDA|CPU"):
        mistake(torch.ones(3).to("cuda"))


def convolutional():
    """Strides, dilation, groups, both poolings, a skip, a join, transposes, a scale and a clip."""
    builder, random = ur.Builder((2, 16, 16)), np.random.default_rng(0)

    def conv(x, shape, stride=1, dilation=1, pad=0, **options):
        weight = torch.from_numpy(random.normal(size=shape) / np.prod(shape[1:]) ** 0.5)
        pairs = ((value, value) for value in (stride, dilation, pad, pad))
        return builder.node(ops.Conv(weight, *pairs, **options), x)

    stem = builder.relu(builder.scale(conv(builder.input, (4, 2, 3, 3), pad=1), 2.0, 0.1))
    inner = builder.relu(conv(stem, (4, 2, 3, 3), dilation=2, pad=2, groups=2))
    pooled = builder.max_pool(builder.add(stem, inner), (2, 2))
    strided = builder.piecewise(conv(stem, (2, 4, 2, 2), stride=2), [(0, 0), (1, 1)], left=0.1)
    joined = builder.concat([pooled, builder.transpose(strided, (0, 2, 1))], 0)
    spread = builder.relu(conv(joined, (6, 1, 2, 2), stride=2, transposed=True))
    halves = torch.full((8, 2), 0.5, dtype=torch.float64)
    averaged = builder.node(ops.Resample(halves, torch.arange(16).reshape(8, 2), -1), spread)
    return builder.build(builder.dense(builder.flatten(averaged), random.normal(size=(3, 128))))


def smooth_tail():
    builder = ur.Builder(2)
    value = builder.series(builder.input, mlp("mlp-2-8x2-3"))
    return builder.build(builder.transform(value, "softmax"))


# Each case makes a network and a domain.
CASES = {
    "dense": lambda: (mlp("mlp-3-16x3-2"), cube(3)),
    "convolutional": lambda: (convolutional(), random_slice(512, 1, 1)),
    "softmax": lambda: (smooth_tail(), cube(2)),
    "folded in parts": lambda: (mlp("mlp-1-4500x1-1"), cube(1, 4)),
    "local tolerances": lambda: (mlp("mlp-1-12x40-1"), cube(1)),
}


def streamed(net, domain, device, folder):
    ur.stream_regions(net, domain, folder / device, device=device)
    return [len(part) for part in ur.read_regions(folder / device)]


def census(net, domain, device, _):
    samples = domain.inputs_at(domain.first_cell.sample(40, seed=0))
    return ur.census(net, samples, np.arange(40) % 2, device=device).summary().to_json()


def on_a_plane(net, domain):
    """A network of one input gets a second, which it ignores."""
    if domain.dimension > 1:
        return net, domain
    builder = ur.Builder(2)
    wider = builder.build(builder.series(builder.dense(builder.input, [[1, 0]]), net))
    return wider, cube(2, domain.high[0])


def level_set(net, domain, device, _):
    net, domain = on_a_plane(scores_of(net), domain)
    level = float(net(domain.inputs_at(np.full((1, domain.dimension), 0.3)))[0, 0])
    shape = ur.level_set(net, domain, level=level, device=device)
    assert len(shape)
    return shape.vertices.tolist()


def sample_view(net, domain, device, _):
    line = ur.Segment(domain.points(domain.low), domain.points(domain.high))
    return ur.sample_view(net, line, resolution=8, device=device).values.tolist()


CALLS = {
    "preimage": lambda net, domain, device, _: ur.preimage(
        net, domain, 0, device=device
    ).volumes.tolist(),
    "level_set": level_set,
    "decision_boundary": lambda net, domain, device, _: ur.decision_boundary(
        *on_a_plane(net, domain), device=device
    ).vertices.tolist(),
    "partition": lambda net, domain, device, _: (
        ur.partition(net, domain, device=device).summary().to_json()
    ),
    "sample_view": sample_view,
    "count_regions": lambda net, domain, device, _: ur.count_regions(net, domain, device=device),
    "stream_regions": streamed,
    "estimate_regions": lambda net, domain, device, _: ur.estimate_regions(
        net, domain, device=device
    ),
    "fit_domain": lambda net, domain, device, _: ur.fit_domain(
        net, domain, 30, device=device
    ).reach.tolist(),
    "census": census,
    "Network.to": lambda net, domain, device, _: net.to(device)(domain.centre[None]).tolist(),
}
COMMANDS = [
    "regions --lower=-1 --upper=1 -o view.svg",
    "regions --lower=-1 --upper=1 --count --fit 20",
    "regions --lower=-1 --upper=1 --sampled -o view.svg",
    "census --data samples.npy",
    "mesh --lower=-1 --upper=1",
]


def takes_a_device(function):
    return "device" in inspect.signature(function).parameters


def public_members(owner):
    members = inspect.getmembers(owner) if inspect.isclass(owner) or inspect.ismodule(owner) else ()
    return [member for name, member in members if name == "__init__" or name[0] != "_"]


def test_the_lists_have_everything_that_takes_a_device():
    public = [getattr(ur, name) for name in ur.__all__]
    public += [member for owner in public for member in public_members(owner)]
    functions = filter(inspect.isfunction, public)
    assert {f.__qualname__ for f in functions if takes_a_device(f)} == set(CALLS)
    commands = {name: app[name] for name in app if not name.startswith("-")}
    with_device = {n for n, c in commands.items() if "--device" in c.assemble_argument_collection()}
    assert with_device == {line.split()[0] for line in COMMANDS}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_the_result_of_the_cpu(call, case, tmp_path):
    net, domain = CASES[case]()
    expected = CALLS[call](net, domain, "cpu", tmp_path)
    with pretend_gpu() as products:
        assert CALLS[call](net, domain, "cuda", tmp_path) == expected
    assert products


def test_a_refusal_names_the_size_that_it_does_on_the_cpu():
    def scale(device):
        with pytest.raises(ur.LimitError) as refusal:
            ur.partition(mlp("mlp-2-16x2-1"), cube(2), device=device, max_regions=50)
        return refusal.value.scale

    with pretend_gpu():
        assert scale("cuda") == scale("cpu")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_regions_of_a_network_that_is_on_the_gpu(device):
    net = mlp("mlp-2-8x2-3")
    with pretend_gpu():
        patterns = ur.partition(net.to("cuda"), cube(2), device=device).patterns()
    np.testing.assert_array_equal(patterns, ur.partition(net, cube(2)).patterns())


def printed(line, capsys):
    command, *options = line.split()
    assert run([command, "net.onnx", "--json", *options]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("line", "outputs", "activations"),
    [
        *((line, 3, []) for line in COMMANDS),
        *((line, 3, ["softmax"]) for line in COMMANDS[2:]),
        (COMMANDS[2], 1, ["sigmoid"]),
        (COMMANDS[2], 3, ["tanh", "softmax"]),
    ],
)
def test_a_command_prints_what_it_does_on_the_cpu(
    line, outputs, activations, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unrectify.cli.regions._SAMPLED_SECONDS", 600)
    inputs = 2 if line.startswith("mesh") else 1
    builder = ur.Builder(inputs)
    value = builder.series(builder.input, mlp(f"mlp-{inputs}-30x1-{outputs}"))
    for activation in activations:
        value = builder.transform(value, activation)
    ur.save(builder.build(value), "net.onnx")
    np.save("samples.npy", np.linspace(-1, 1, 20)[:, None])
    expected = printed(line, capsys)
    with pretend_gpu() as products:
        assert printed(f"{line} --device cuda", capsys) == expected
    assert products
