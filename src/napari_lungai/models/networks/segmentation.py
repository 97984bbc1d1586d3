"""The residual U-Net that segments a nodule. Attribute names are keys in the weight files."""

from itertools import pairwise

import torch
from torch import Tensor, nn

SEGMENTATION_MEMBER_COUNT = 2
MIN_READER_VOTES = (1, 2, 3)
"""One output channel each: whether at least that many readers would include the voxel."""
CONSENSUS_VOTE_COUNT = 2
CONSENSUS_CHANNEL = MIN_READER_VOTES.index(CONSENSUS_VOTE_COUNT)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(channels, channels, 3, padding=1)
        self.second = nn.Conv3d(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.second(self.first(features).relu_())
        return result.relu_()


class SegmentationUNet(nn.Module):
    """Maps patches (n, in_channels, z, y, x) to logits (n, out_channels, z, y, x).

    Sizes must be multiples of 4 voxels. There is no normalisation layer, so patches of different
    sizes can share a training step.
    """

    def __init__(
        self,
        in_channels: int = 7,
        out_channels: int = len(MIN_READER_VOTES),
        channel_counts: tuple[int, ...] = (16, 32, 64),
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv3d(in_channels, channel_counts[0], 3, padding=1),
            nn.ReLU(True),
            _ResidualBlock(channel_counts[0]),
        )
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv3d(fine, coarse, 2, 2), nn.ReLU(True), _ResidualBlock(coarse))
            for fine, coarse in pairwise(channel_counts)
        )
        self.bottom = _ResidualBlock(channel_counts[-1])
        decoder_channels = list(pairwise(channel_counts[::-1]))
        self.up = nn.ModuleList(
            nn.ConvTranspose3d(coarse, fine, 2, 2) for coarse, fine in decoder_channels
        )
        self.merge = nn.ModuleList(_ResidualBlock(fine) for _, fine in decoder_channels)
        self.head = nn.Conv3d(channel_counts[0], out_channels, 1)
        # The initial prediction is background, as most voxels are.
        self.head.bias = nn.Parameter(torch.full((out_channels,), -3.0))

    def forward(self, patches: Tensor) -> Tensor:
        skip_features = [self.stem(patches)]
        for down in self.down:
            skip_features.append(down(skip_features[-1]))
        features = self.bottom(skip_features.pop())
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(up(features) + skip_features.pop())
        logits: Tensor = self.head(features)
        return logits


class SegmentationEnsemble(nn.ModuleList):
    """Independently trained U-Nets. Each runs separately, on its own test-time flips."""

    def __init__(self) -> None:
        super().__init__(SegmentationUNet() for _ in range(SEGMENTATION_MEMBER_COUNT))
