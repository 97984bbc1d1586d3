"""The classifiers that tell nodules from false positives."""

from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTHS = (16, 32, 48, 64)


class ResidualBlock(nn.Module):
    """Two convolutions with batch normalisation and an identity shortcut, in 2D or 3D."""

    def __init__(self, width: int, conv: type[nn.Module], norm: type[nn.Module]) -> None:
        super().__init__()
        self.conv1 = conv(width, width, 3, padding=1, bias=False)
        self.bn1 = norm(width)
        self.conv2 = conv(width, width, 3, padding=1, bias=False)
        self.bn2 = norm(width)

    def forward(self, features: Tensor) -> Tensor:
        """Return features of the same shape."""
        residual: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (residual + features).relu_()


def build_small_resnet(
    spatial_dims: int, channel_counts: tuple[int, ...], input_size: int, feature_count: int
) -> nn.Sequential:
    """Return a stem, then a strided convolution and a residual block for each further width.

    It ends by flattening, not pooling, because only the centre of the input is being classified.
    """
    conv, norm = (nn.Conv2d, nn.BatchNorm2d) if spatial_dims == 2 else (nn.Conv3d, nn.BatchNorm3d)
    layers: list[nn.Module] = [
        conv(1, channel_counts[0], 3, padding=1, bias=False),
        norm(channel_counts[0]),
        nn.ReLU(True),
    ]
    for in_channels, out_channels in pairwise(channel_counts):
        layers += [
            conv(in_channels, out_channels, 3, 2, 1, bias=False),
            norm(out_channels),
            nn.ReLU(True),
        ]
        layers.append(ResidualBlock(out_channels, conv, norm))
        input_size //= 2
    projection = nn.Linear(channel_counts[-1] * input_size**spatial_dims, feature_count)
    return nn.Sequential(*layers, nn.Flatten(), projection, nn.ReLU(True))


class NineViewNet(nn.Module):
    """Map nine views (n, 9, 32, 32) to nodule logits (n,), with one ResNet for all views."""

    def __init__(self, paper_size: bool = False, imagenet: bool = False) -> None:
        super().__init__()
        if paper_size:
            from timm import create_model

            resnet = create_model("resnet50.a1_in1k", imagenet, in_chans=1, num_classes=128)
            self.view = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), resnet)
        else:
            self.view = build_small_resnet(2, WIDTHS, input_size=32, feature_count=128)
        self.head = nn.Sequential(nn.Linear(256, 64), nn.ReLU(True), nn.Linear(64, 1))

    def forward(self, views: Tensor) -> Tensor:
        features = self.view(views.reshape(-1, 1, 32, 32)).reshape(-1, 9, 128)
        # A vessel is round in most views and long in one, so the extreme counts beside the mean.
        logit: Tensor = self.head(torch.cat([features.mean(1), features.amax(1)], dim=1))
        return logit[:, 0]


class CubeNet(nn.Module):
    """Map cubes (n, 1, 24, 24, 24) to nodule logits (n,) with a 3D ResNet."""

    def __init__(self) -> None:
        super().__init__()
        self.cube = build_small_resnet(3, WIDTHS, input_size=24, feature_count=128)
        self.head = nn.Linear(128, 1)

    def forward(self, cubes: Tensor) -> Tensor:
        logit: Tensor = self.head(self.cube(cubes))
        return logit[:, 0]
