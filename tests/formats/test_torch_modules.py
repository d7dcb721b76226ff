"""torch modules load to the function that torch computes."""

import copy
import io
import warnings

import numpy as np
import onnx
import pytest
import resnets
import torch
from torch import nn
from torch.nn import functional as F

import unrectify as ur
from unrectify.graph import ops


class Calls(nn.Module):
    """Applies each of several layers or functions to one input, since exporting is slow."""

    def __init__(self, *calls):
        super().__init__()
        self.calls = calls
        self.layers = nn.ModuleList(call for call in calls if isinstance(call, nn.Module))

    def forward(self, x):
        return tuple(call(x) for call in self.calls)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_agrees(net, module, shape, dtype=torch.float32, tolerance=2e-5):
    x = 2 * torch.randn(shape, dtype=dtype)
    with torch.no_grad():
        results = torch.utils._pytree.tree_leaves(module.eval()(x.clone()))
    results = [y for y in results if y is not None]
    assert [port.shape for port in net.output_ports] == [tuple(y.shape) for y in results]
    ours = np.split(net(x.reshape(1, -1))[0], np.cumsum([y.numel() for y in results])[:-1])
    for number, (mine, y) in enumerate(zip(ours, results)):
        np.testing.assert_allclose(
            mine, y.ravel(), tolerance, tolerance, err_msg=f"output {number}"
        )


def checked(module, shape):
    net = ur.load(module, torch.zeros(shape))
    assert_agrees(net, module, shape)
    return net


def activations():
    return (1, 4, 6), [
        *(nn.ReLU6(), nn.Hardtanh(-0.5, 2), nn.PReLU(4), nn.PReLU(), nn.LeakyReLU(0.3), nn.GLU()),
        *(nn.ELU(0.7), nn.SELU(), nn.CELU(2), nn.Softplus(), nn.Softplus(2), nn.Softsign()),
        *(nn.Hardsigmoid(), nn.LogSigmoid(), nn.Tanhshrink()),
        *(nn.Softmin(1), nn.LogSoftmax(1), nn.Threshold(0.5, 0.5), nn.Dropout1d()),
        lambda x: torch.where(x > 0, x, 0.1 * x),
        lambda x: x * (x > 0),
        lambda x: x.clamp(min=0.1) + x.clamp(max=0.3) + x.clamp(-torch.ones(6), torch.ones(6)),
        lambda x: torch.sinh(x) + torch.cosh(x) + torch.expm1(x) + torch.log1p(x.abs()) + 2**x,
    ]


def images():
    return (1, 4, 7, 6), [
        *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((3, 4)), nn.AdaptiveAvgPool2d((7, 3))),
        *(nn.AdaptiveMaxPool2d(1), nn.AdaptiveMaxPool2d((3, 4))),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Upsample(scale_factor=2),
        nn.Upsample(scale_factor=1.5),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.Upsample((9, 4), mode="bilinear", align_corners=True),
        nn.Upsample((9, 11), mode="bicubic"),
        nn.Upsample((9, 11), mode="nearest-exact"),
        nn.Upsample((3, 4), mode="area"),
        lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        *(nn.PixelShuffle(2), nn.ChannelShuffle(2), nn.Unfold(2), nn.LocalResponseNorm(2)),
        *(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm((7, 6))),
        *(nn.ReflectionPad2d((1, 2, 0, 1)), nn.ReplicationPad2d(1), nn.CircularPad2d(1)),
        nn.Conv2d(4, 4, 4, padding="same", groups=2),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
    ]


def functions():
    matrix, mask = torch.randn(6, 3), torch.rand(4, 6) < 0.5

    def assigned(x):
        y = x.clone()
        y[:, 1] = x[:, 0].relu()
        y[..., 2:4] *= 2
        return y

    def indexed(x):
        y = torch.zeros(1, 4, 6)
        y[:, [0, 2]] = x[:, :2]
        return y

    return (1, 4, 6), [
        lambda x: x.chunk(2, 1)[0] * x.split([1, 2, 1], 1)[1] + x.unbind(1)[2],
        lambda x: torch.einsum("bij,jk->bki", x, matrix),
        lambda x: torch.einsum("bid,bjd->bij", x, x.tanh()),
        lambda x: torch.einsum("...ii->...", x[..., :4]),
        lambda x: torch.stack([x.flip(2), x.roll(1, 1)], 1).permute(0, 3, 1, 2),
        lambda x: x.repeat(1, 2, 1)[:, ::3, [0, 2]].repeat_interleave(2, 1),
        lambda x: x.max(1).values + x.amin(1) + x.std(1) + x.var(1, correction=0),
        lambda x: F.normalize(x, dim=2) + x.norm(dim=1) + x.norm(1, dim=1),
        lambda x: x.logsumexp(1),
        lambda x: x.masked_fill(mask, 0.5).cumsum(1),
        lambda x: x.masked_fill(torch.eye(4, 6) > 0, -torch.inf).softmax(-1),
        lambda x: x + torch.ones_like(x) + x.new_zeros(6) + x.double().float(),
        lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
        lambda x: F.cosine_similarity(x, x.tanh(), 2),
        lambda x: x[0].diagonal(),
        assigned,
        indexed,
        nn.RMSNorm(6),
        nn.AdaptiveAvgPool1d(4),
        nn.AdaptiveMaxPool1d(4),
        nn.utils.weight_norm(nn.Linear(6, 2)),
        nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(6, 2)),
    ]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Using padding")
@pytest.mark.parametrize("group", [activations, images, functions])
def test_common_layers(group):
    shape, calls = group()
    checked(Calls(*calls), shape)


def legacy_export(module, shape, opset):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(shape),), file, dynamo=False, opset_version=opset)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize("opset", [9, 13, 17, 20, "dynamo", "optimized"])
def test_spelled_out_functions_become_one_operation(opset):
    def by_hand(x):
        centred = x - x.mean(-1, keepdim=True)
        return centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)

    def by_variance(x):
        return (x - x.mean(-1, True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()

    layers = [nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Hardswish(), nn.Mish(), nn.Softsign()]
    layers += [nn.Softplus(), nn.LogSigmoid(), nn.LayerNorm(6), nn.LayerNorm((4, 6))]
    layers += [by_hand, by_variance, lambda x: x * F.relu6(x + 3) / 6]
    layers += [lambda x: x * torch.sigmoid(1.702 * x), lambda x: x / (1 + torch.exp(-x))]
    module, shape = Calls(*layers).eval(), (1, 4, 6)
    if opset == "dynamo":
        net = ur.load(module, torch.zeros(shape))
    elif opset == "optimized":
        with warnings.catch_warnings(action="ignore"):
            net = ur.load(torch.onnx.export(module, (torch.zeros(shape),)).model_proto)
    else:
        net = ur.load(legacy_export(module, shape, opset))
    assert_agrees(net, module, shape)
    assert not [node.name for node in net.nodes if isinstance(node.op, ops.Product)]
    assert not {"log", "power", "erf", "sigmoid"} & {node.op.label for node in net.nodes}


class DenseBlock(nn.Module):
    """With an in-place activation that a sibling branch sees, and a layer used twice."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in (2, 4))
        self.convs = nn.ModuleList(nn.Conv2d(width, 2, 3, padding=1) for width in (2, 4))
        self.twice, self.drop = nn.Linear(4, 4), nn.Dropout()

    def forward(self, x):
        for norm, conv in zip(self.norms, self.convs):
            x = torch.cat([x, self.drop(conv(F.relu(norm(x), inplace=True)))], 1)
        y = self.twice(x)
        return self.twice(y.relu_()) + y


def test_a_training_module_with_a_batch_is_handed_back_unchanged():
    module, example = DenseBlock(), torch.randn(3, 2, 4, 4)
    module(example)
    module.norms[1].eval()
    state, modes = copy.deepcopy(module.state_dict()), [part.training for part in module.modules()]
    net = ur.load(module, example.numpy().astype(np.float64))
    assert [part.training for part in module.modules()] == modes
    assert all(value.equal(state[name]) for name, value in module.state_dict().items())
    assert (net.input_shape, net.precision, net.notes) == ((2, 4, 4), "float32", ())
    assert {"norms.0", "convs.1", "twice"} <= {node.name for node in net.nodes}
    assert_agrees(net, module, (1, 2, 4, 4))


def test_float64_keeps_its_digits():
    layers = nn.Sequential(nn.Conv1d(2, 2, 2), nn.ReLU(), nn.Linear(3, 3))
    module = Calls(layers, lambda x: x * 0.1 + 0.3, lambda x: x.clamp(-0.1, 0.7) / 0.3).double()
    net = ur.load(module, torch.zeros(1, 2, 4))
    assert net.precision == "float64"
    assert_agrees(net, module, (1, 2, 4), torch.float64, 1e-13)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_floats(dtype):
    module = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)).to(dtype)
    assert_agrees(ur.load(module, torch.zeros(1, 3)), module.float(), (1, 3))


@pytest.mark.slow
@pytest.mark.parametrize(("batch_first", "shape"), [(True, (1, 4, 8)), (False, (4, 2, 8))])
@pytest.mark.parametrize("masked", [False, True])
def test_transformer_layer(batch_first, shape, masked):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    padding = torch.tensor([[False, False, True, False]] * shape[not batch_first])
    masks = (nn.Transformer.generate_square_subsequent_mask(4), padding) if masked else ()
    net = ur.load(layer, (torch.zeros(shape), *masks))
    assert len(net.notes) == len(masks) + (not batch_first)
    assert {"linear1", "norm2"} <= {node.name for node in net.nodes}
    layer.eval()
    with warnings.catch_warnings(action="ignore"):
        assert_agrees(net, Calls(lambda x: layer(x, *masks)), shape)


def test_an_encoder_with_padding_and_plain_arguments():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    padding, x = torch.tensor([[False, False, False, True]]), torch.randn(1, 4, 8)
    net = ur.load(encoder, (x, None, padding, False))
    np.testing.assert_allclose(
        net(x)[0], encoder.eval()(x, None, padding).detach().ravel(), 0, 1e-5
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (nn.AvgPool2d(2, divisor_override=3), "another function"),
        (nn.Threshold(0.5, 0.0), "continuous"),
        (lambda x: x if x.sum() > 0 else -x, "control flow"),
        (nn.Linear(5, 2), "shape"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ur.UnrectifyError, match=cause):
        ur.load(Calls(call), torch.zeros(1, 1, 4, 4))


@pytest.mark.slow
def test_pretrained_resnet18():
    try:
        module = resnets.pretrained("resnet18")
    except OSError:
        pytest.skip("the weights of timm/resnet18.a1_in1k cannot be downloaded")
    net = ur.load(module, torch.zeros(1, 3, 224, 224))
    assert {"conv1", "layer2.0.downsample.1", "layer4.1.act2", "fc"} <= {n.name for n in net.nodes}
    assert_agrees(net, module, (1, 3, 224, 224), tolerance=1e-3)
