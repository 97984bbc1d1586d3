"""The network that segments the lungs, lesions included, and lung masses."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from napari_lungai.models.networks.unet import UNet3d, depth_to_space, space_to_depth

LUNG_CHANNEL = 0
MASS_CHANNEL = 1
COARSE_SPACING_MM = 4.0
"""The voxel size at which the whole scan is segmented."""
FINE_SPACING_MM = 2.0
"""The voxel size at which a mass is refined."""
SIZE_MULTIPLE = 16


class AnatomyNet(nn.Module):
    """Segment lung and mass at any voxel size from about 1.5 to 5 mm."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet3d(24, 16, widths=(32, 48, 80, 112), block_counts=(1, 2, 2, 2))
        self.unet.head.bias = nn.Parameter(torch.tensor([-1.0, -4.0]).repeat_interleave(8))

    def forward(self, images: Tensor, spacings_mm: Tensor) -> Tensor:
        """Return logits (n, 2, z, y, x) for `images` (n, z, y, x) with voxel sizes (n,)."""
        depth, height, width = images.shape[1:]
        padding = [n for side in (width, height, depth) for n in (0, -side % SIZE_MULTIPLE)]
        images = pad(images[:, None], padding, "replicate")
        soft_tissue_window = ((images - 1) * 3).clamp(-1, 1)  # -170 to 170 HU
        scales = (spacings_mm / 3).log2().view(-1, 1, 1, 1, 1).expand_as(images)
        inputs = space_to_depth(torch.cat([images, soft_tissue_window, scales], dim=1))
        return depth_to_space(self.unet(inputs))[..., :depth, :height, :width]
