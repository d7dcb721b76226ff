"""Small torch modules, written as users write them. Each comes with the shape of one sample."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations


class Apply(nn.Module):
    """Computes ``function(self, x)`` with the given layers and tensors as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, x):
        return self.function(self, x)


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def around(function, width=8, **parts):
    """The function between two dense layers."""
    middle = function if isinstance(function, nn.Module) else Apply(function, **parts)
    return nn.Sequential(nn.Linear(5, 8), middle, nn.Linear(width, 3)), (5,)


def used(norm):
    """A batch norm as training leaves it."""
    for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        if tensor is not None:
            nn.init.uniform_(tensor, 0.5, 2)
    return norm


def max_min(_, x):
    a, b = x.chunk(2, 1)
    return torch.cat([torch.maximum(a, b), torch.minimum(a, b)], 1)


def max_min_by_filling(_, x):
    result = torch.empty_like(x)
    result[:, ::2] = torch.max(x[:, ::2], x[:, 1::2])
    result[:, 1::2] = torch.min(x[:, ::2], x[:, 1::2])
    return result


def max_min_in_relus(_, x):
    a, b = x.chunk(2, 1)
    step = (a - b).relu()
    return torch.cat([b + step, a - step], 1)


def group_sort(size):
    return lambda _, x: x.view(len(x), -1, size).sort(dim=2, descending=True)[0].view_as(x)


def through_views(_, x):
    half = x[:, 2:6]
    x[:, :4] = (x[:, :4] - 1).relu()
    x[:, 3:5].neg_()
    x[:, 7] = 0.5
    x *= 2
    return torch.cat([half, x[:, 4:]], 1)


def residual(m, x):
    y = m.norm(m.second(F.relu(m.first(x), inplace=True)))
    y += x
    return m.head(F.adaptive_avg_pool2d(y.relu_(), 1).flatten(1))


def rescaled_layer(m, x):
    """The almost-orthogonal layer, whose weight is computed in ``forward``."""
    sums = (m.w.T @ m.w).abs().sum(1) + torch.eye(8, dtype=x.dtype, device=x.device)[0]
    return F.linear(x, m.w * sums.rsqrt()).relu()


def tied():
    first, second = nn.Linear(5, 5), nn.Linear(5, 5)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.ReLU(), first), (5,)


def images(*layers, shape=(2, 7, 6)):
    return nn.Sequential(*layers, nn.Flatten()), shape


# Each has a finite Lipschitz constant.
BOUNDED = {
    "dense": lambda: around(nn.Sequential(nn.ReLU(inplace=True), nn.Dropout())),
    "batch norm": lambda: around(nn.Sequential(used(nn.BatchNorm1d(8)), nn.LeakyReLU(0.2))),
    "piecewise": lambda: around(
        nn.Sequential(nn.PReLU(8), nn.Softshrink(0.1), nn.Hardtanh(), nn.RReLU(), nn.Hardsigmoid())
    ),
    "clamps": lambda: around(
        lambda m, x: F.relu6(x.clamp(max=0.4).abs()) - torch.maximum(x, m.floor), floor=weight(8)
    ),
    "curves": lambda: around(
        nn.Sequential(
            nn.GELU(), nn.SELU(), nn.CELU(0.5), nn.Softplus(2), nn.LogSigmoid(), nn.SiLU()
        )
    ),
    "max min": lambda: around(max_min),
    "max min by filling": lambda: around(max_min_by_filling),
    "max min in relus": lambda: around(max_min_in_relus),
    "gain inside a max min": lambda: around(
        lambda m, x: torch.cat(
            [x[:, 4:] + (step := m.gain * (x[:, :4] - x[:, 4:]).relu()), x[:, :4] - step], 1
        ),
        gain=nn.Parameter(torch.ones(())),
    ),
    "length": lambda: around(lambda _, x: x.view(-1, 2, 4).norm(dim=2), 2),
    "pooled lengths": lambda: images(nn.Conv2d(2, 2, 2), nn.LPPool2d(2, 2)),
    "sort in fours": lambda: around(group_sort(4)),
    "full sort": lambda: around(lambda _, x: x[:, :7].sort()[0], 7),
    "maxout": lambda: around(lambda _, x: x.view(-1, 2, 4).max(2)[0], 2),
    "max of branches": lambda: around(lambda _, x: torch.minimum(x.tanh(), 1 - x)),
    "writes through views": lambda: around(through_views),
    "concatenation": lambda: around(
        lambda m, x: torch.cat([x.relu(), m.token.expand(len(x), 2), x[:, m.order] / m.unit], 1),
        13,
        token=weight(1, 2),
        order=torch.tensor([3, 3, 0]),
        unit=torch.tensor([2.0, 3, 4]),
    ),
    "two branches": lambda: around(
        lambda m, x: torch.cat([m.side(x).relu(), x], 1), 10, side=nn.Linear(8, 2)
    ),
    "weight on the left": lambda: around(
        lambda m, x: (m.w @ x.view(-1, 4, 2)).relu().flatten(1), 6, w=weight(3, 4)
    ),
    "computed weight": lambda: around(rescaled_layer, w=weight(8, 8)),
    "shared weights": tied,
    "parametrizations": lambda: (
        nn.Sequential(
            parametrizations.orthogonal(nn.Linear(5, 5)),
            nn.ReLU(),
            parametrizations.spectral_norm(nn.Linear(5, 6)),
            nn.ReLU(),
            parametrizations.weight_norm(nn.Linear(6, 6)),
            nn.utils.spectral_norm(nn.Linear(6, 6)),
            parametrizations.orthogonal(nn.Linear(6, 3), orthogonal_map="cayley"),
        ),
        (5,),
    ),
    "log softmax": lambda: (nn.Sequential(*around(nn.ReLU())[0], nn.LogSoftmax(1)), (5,)),
    "layer norm": lambda: around(nn.LayerNorm(8, eps=0.1)),
    "tokens": lambda: images(nn.Linear(6, 3), nn.ReLU(), nn.Linear(3, 2, bias=False)),
    "residual": lambda: (
        Apply(
            residual,
            first=nn.Conv2d(2, 3, 3, padding=1),
            second=nn.Conv2d(3, 2, 3, padding="same", bias=False),
            norm=used(nn.BatchNorm2d(2)),
            head=nn.Linear(2, 3),
        ),
        (2, 5, 4),
    ),
    "conv 1-D": lambda: images(
        nn.Conv1d(2, 4, 3, 2, 2, dilation=2, groups=2),
        nn.MaxPool1d(3, 1, 1),
        nn.AvgPool1d(2),
        shape=(2, 13),
    ),
    "conv 3-D": lambda: images(
        nn.Conv3d(1, 2, 2, padding=1), nn.ReLU(), nn.AdaptiveMaxPool3d(2), shape=(1, 3, 4, 2)
    ),
    "transposed": lambda: images(
        nn.ConvTranspose2d(2, 2, 3, 2, 1, output_padding=1), nn.ReLU(), shape=(2, 3, 2)
    ),
    "paddings": lambda: images(
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"),
        nn.Conv2d(2, 1, 3, padding=1, padding_mode="reflect"),
        nn.ConstantPad2d(1, 0.5),
        nn.MaxPool2d(3, 2, ceil_mode=True),
    ),
    "average pools": lambda: images(
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.AvgPool2d(2, 1, 1, divisor_override=3),
        nn.AdaptiveAvgPool2d((2, 3)),
        nn.Upsample(scale_factor=2),
        nn.PixelUnshuffle(2),
    ),
}
UNBOUNDED = {
    "gate": lambda: around(lambda _, x: x * x.flip(1).sigmoid()),
    "attention": lambda: around(
        lambda _, x: (((t := x.view(-1, 4, 2)) @ t.mT).softmax(-1) @ t).flatten(1)
    ),
    "transformer": lambda: images(
        nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), shape=(3, 4)
    ),
    "unit length": lambda: around(lambda _, x: F.normalize(x)),
    "square": lambda: around(lambda _, x: x**2),
    "group norms": lambda: images(
        nn.GroupNorm(1, 2), nn.InstanceNorm2d(2, affine=True), Apply(lambda _, x: x.exp())
    ),
}


def made(name, dtype=torch.float64):
    """The module of this name, and a batch for it."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module, shape = (BOUNDED | UNBOUNDED)[name]()
        return module.to(dtype), torch.randn(4, *shape, dtype=dtype)
