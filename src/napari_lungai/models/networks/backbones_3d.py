"""The benchmark's 3D backbones that no library provides: (n, 1, z, y, x) to (n, features).

Widths and the order of layers are those of the Kinetics checkpoints of Köpüklü et al. (Resource
Efficient 3D Convolutional Neural Networks, 2019) at width 1.0, so that those files fit. Stems halve
all three axes, whereas a video network keeps the time axis, because the voxels are isotropic.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn


class _StageSpec(NamedTuple):
    """A run of blocks of one width. Only the first block has `stride`."""

    out_channels: int
    block_count: int
    stride: int


def _append_global_pooling(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())


class _ResidualSum(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.branch(x), self.shortcut(x))


class _ConcatenatedBranches(nn.ModuleList):
    """Concatenates the branches' outputs. With `split`, each gets a chunk of the input channels."""

    def __init__(self, *branches: nn.Module, split: bool = False) -> None:
        super().__init__(branches)
        self.split = split

    def forward(self, x: Tensor) -> Tensor:
        parts = x.chunk(len(self), 1) if self.split else [x] * len(self)
        return torch.cat([branch(part) for branch, part in zip(self, parts, strict=True)], 1)


class _ChannelShuffle(nn.Module):
    """Replaces `nn.ChannelShuffle`, whose gradient is not implemented on every device."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)


def _build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    *,
    groups: int = 1,
    bias: bool = False,
    activation: Callable[[], nn.Module] = nn.ReLU,
) -> nn.Sequential:
    conv = nn.Conv3d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=bias
    )
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm3d(out_channels), activation())


def _build_depthwise_block(
    channels: int, stride: int, activation: Callable[[], nn.Module] = nn.Identity
) -> nn.Module:
    return _build_conv_block(channels, channels, 3, stride, groups=channels, activation=activation)


def _build_max_pool() -> nn.Module:
    return nn.MaxPool3d(3, 2, 1)


def _iterate_block_specs(in_channels: int, *stages: _StageSpec) -> Iterator[tuple[int, int, int]]:
    """Yield the input channels, output channels and stride of each block."""
    for stage in stages:
        yield in_channels, stage.out_channels, stage.stride
        in_channels = stage.out_channels
        for _ in range(stage.block_count - 1):
            yield in_channels, stage.out_channels, 1


def build_resnext101() -> nn.Module:
    """Build ResNeXt-101 with cardinality 32."""
    layers = [_build_conv_block(1, 64, 7, 2), _build_max_pool()]
    stages = map(_StageSpec._make, [(256, 3, 1), (512, 4, 2), (1024, 23, 2), (2048, 3, 2)])
    for in_channels, out_channels, stride in _iterate_block_specs(64, *stages):
        hidden_channels = out_channels // 2
        branch = nn.Sequential(
            _build_conv_block(in_channels, hidden_channels),
            _build_conv_block(hidden_channels, hidden_channels, 3, stride, groups=32),
            _build_conv_block(hidden_channels, out_channels, activation=nn.Identity),
        )
        shortcut = None
        if in_channels != out_channels:
            shortcut = _build_conv_block(
                in_channels, out_channels, 1, stride, activation=nn.Identity
            )
        layers += [_ResidualSum(branch, shortcut), nn.ReLU()]
    return _append_global_pooling(*layers)


def build_mobilenet_v1() -> nn.Module:
    """Build MobileNet from depthwise separable convolutions."""
    layers: list[nn.Module] = [_build_conv_block(1, 32, 3, 2)]
    stages = map(
        _StageSpec._make, [(64, 1, 2), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 1)]
    )
    for in_channels, out_channels, stride in _iterate_block_specs(32, *stages):
        layers.append(_build_depthwise_block(in_channels, stride, nn.ReLU))
        layers.append(_build_conv_block(in_channels, out_channels))
    return _append_global_pooling(*layers)


def build_mobilenet_v2() -> nn.Module:
    """Build MobileNetV2 from inverted residuals with an expansion factor of 6."""
    layers: list[nn.Module] = [
        _build_conv_block(1, 32, 3, 2, activation=nn.ReLU6),
        _build_depthwise_block(32, 1, nn.ReLU6),
        _build_conv_block(32, 16, activation=nn.Identity),
    ]
    stages = map(
        _StageSpec._make, [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    )
    for in_channels, out_channels, stride in _iterate_block_specs(16, *stages):
        hidden_channels = 6 * in_channels
        branch = nn.Sequential(
            _build_conv_block(in_channels, hidden_channels, activation=nn.ReLU6),
            _build_depthwise_block(hidden_channels, stride, nn.ReLU6),
            _build_conv_block(hidden_channels, out_channels, activation=nn.Identity),
        )
        layers.append(_ResidualSum(branch) if in_channels == out_channels else branch)
    return _append_global_pooling(*layers, _build_conv_block(320, 1280, activation=nn.ReLU6))


def build_shufflenet_v1() -> nn.Module:
    """Build ShuffleNet with three groups."""
    stem_channels = 24
    layers = [_build_conv_block(1, stem_channels, 3, 2), _build_max_pool()]
    stages = map(_StageSpec._make, [(240, 4, 2), (480, 8, 2), (960, 4, 2)])
    for in_channels, out_channels, stride in _iterate_block_specs(stem_channels, *stages):
        hidden_channels = out_channels // 4
        input_groups = 1 if in_channels == stem_channels else 3
        branch_channels = out_channels if stride == 1 else out_channels - in_channels
        branch = nn.Sequential(
            _build_conv_block(in_channels, hidden_channels, groups=input_groups),
            _ChannelShuffle(3),
            _build_depthwise_block(hidden_channels, stride),
            _build_conv_block(hidden_channels, branch_channels, groups=3, activation=nn.Identity),
        )
        if stride == 1:
            layers.append(_ResidualSum(branch))
        else:
            layers.append(_ConcatenatedBranches(branch, nn.AvgPool3d((2, 3, 3), 2, (0, 1, 1))))
        layers.append(nn.ReLU())
    return _append_global_pooling(*layers)


def build_shufflenet_v2() -> nn.Module:
    """Build ShuffleNetV2, whose blocks of stride 1 transform half of the channels."""
    layers = [_build_conv_block(1, 24, 3, 2), _build_max_pool()]
    stages = map(_StageSpec._make, [(116, 4, 2), (232, 8, 2), (464, 4, 2)])
    for in_channels, out_channels, stride in _iterate_block_specs(24, *stages):
        branch_channels = out_channels // 2
        split = stride == 1
        shortcut: nn.Module = nn.Identity()
        if not split:
            shortcut = nn.Sequential(
                _build_depthwise_block(in_channels, 2),
                _build_conv_block(in_channels, branch_channels),
            )
        branch = nn.Sequential(
            _build_conv_block(branch_channels if split else in_channels, branch_channels),
            _build_depthwise_block(branch_channels, stride),
            _build_conv_block(branch_channels, branch_channels),
        )
        layers += [_ConcatenatedBranches(shortcut, branch, split=split), _ChannelShuffle(2)]
    return _append_global_pooling(*layers, _build_conv_block(464, 1024))


def build_squeezenet() -> nn.Module:
    """Build SqueezeNet 1.1 with batch normalisation and bypass connections."""
    layers: list[nn.Module] = [_build_conv_block(1, 64, 3, 2, bias=True)]
    stages = map(_StageSpec._make, [(128, 2, 2), (256, 2, 2), (384, 2, 2), (512, 2, 2)])
    for in_channels, out_channels, stride in _iterate_block_specs(64, *stages):
        squeeze_channels = out_channels // 8
        squeeze = _build_conv_block(in_channels, squeeze_channels, bias=True)
        expand_branches = [
            _build_conv_block(
                squeeze_channels, out_channels // 2, kernel_size, bias=True, activation=nn.Identity
            )
            for kernel_size in (1, 3)
        ]
        fire_module = nn.Sequential(squeeze, _ConcatenatedBranches(*expand_branches))
        if stride == 2:
            layers += [_build_max_pool(), fire_module, nn.ReLU()]
        else:
            layers += [_ResidualSum(fire_module), nn.ReLU()]
    return _append_global_pooling(*layers)
