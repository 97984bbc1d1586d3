"""Simulated disease for the anatomy network: what a mass is, and what only resembles one."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate

from napari_lungai.training.data.affine_sampling import build_affine_lattice
from napari_lungai.training.data.random_source import RandomSource

MIN_MASS_MM3 = 4200
"""A sphere of 20 mm. Smaller lesions are the detector's, and the mass loss ignores them."""
AIR = -0.96
WATER = 1.0


@dataclass
class ChestBatch:
    """Cubic crops of chests, altered in place. Volumes are (n, z, y, x); labels are 0 to 1.

    Attributes:
        images: Intensities, with air at -1 and water at 1.
        lung: The lungs, lesions included.
        mass: Lesions of 20 mm and more.
        uncertain: Where the mass label is not known.
        positions_mm: (n, z, y, x, 3), from the centre of the patient's lungs.
        spacings_mm: (n, 1, 1, 1), the voxel size.
        random: The source of all random numbers.
    """

    images: Tensor
    lung: Tensor
    mass: Tensor
    uncertain: Tensor
    positions_mm: Tensor
    spacings_mm: Tensor
    random: RandomSource

    def draw_uniform(self, low: float, high: float) -> Tensor:
        """Return one value for each crop, shape (n, 1, 1, 1)."""
        return self.random.draw_uniform(low, high, len(self.images), 1, 1, 1)

    def draw_bernoulli(self, probability: float) -> Tensor:
        """Return one boolean for each crop, shape (n, 1, 1, 1)."""
        return self.draw_uniform(0, 1) < probability

    def draw_noise(self, cell_size: int) -> Tensor:
        """Return unit-variance noise that is correlated over `cell_size` voxels."""
        count, side = self.images.shape[:2]
        return self.random.draw_smooth_noise(count, side, max(2, side // cell_size))

    def draw_side(self) -> Tensor:
        """Return a mask of the patient's left or right half."""
        return self.positions_mm[..., 2] * self.draw_uniform(-1, 1) > 0

    @cached_property
    def pleural_cavity(self) -> Tensor:
        """The original lungs with their partial-volume rim."""
        return (4 * _blur(self.lung)).clamp(max=1)

    @cached_property
    def lung_proximity(self) -> Tensor:
        """The fraction of lung within about 4 voxels."""
        coarse = _blur(avg_pool3d(self.lung, 4))
        return interpolate(coarse[:, None], self.lung.shape[1:], mode="trilinear")[:, 0]

    def draw_blob(self, weights: Tensor, radii_mm: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Draw a lobulated ellipsoid whose centre is a voxel chosen in proportion to `weights`.

        Returns:
            The depth below its surface in millimetres, the unit vectors from its centre, and the
            mask of the half of the patient that holds its centre.
        """
        count, side = self.images.shape[:2]
        indices = self.random.draw_indices(weights.flatten(1) + 1e-9, 1)
        center = torch.cat([indices // side**2, indices // side % side, indices % side], dim=1)
        poses = self.random.draw_poses(count, max_zoom=1.0, free_fraction=1.0)
        poses = poses * self.random.draw_uniform(0.75, 1.3, count, 1, 3) * self.spacings_mm[:, 0]
        offsets = build_affine_lattice(
            side, poses, (((side - 1) / 2 - center)[:, None] @ poses)[:, 0]
        )
        distances = offsets.norm(dim=-1).clamp(min=0.1)
        directions = offsets / distances[..., None]
        lobulation = self.draw_uniform(0, 0.2) * self.random.draw_radial_noise(directions, 4)
        lobulation += self.draw_uniform(0, 0.1) * self.random.draw_radial_noise(directions, 9)
        x_mm = self.positions_mm[..., 2]
        center_x_mm = x_mm.flatten(1).gather(1, indices).view(count, 1, 1, 1)
        is_same_side = x_mm * center_x_mm.sign() > -6
        return radii_mm * (1 + lobulation) - distances, directions, is_same_side


def simulate_disease(batch: ChestBatch) -> None:
    """Add bowel gas, emphysema, opacities, effusion and masses to some crops each."""
    _add_bowel_gas(batch)
    _add_emphysema(batch)
    _add_opacities(batch)
    _add_effusion(batch)
    _add_mass(batch, probability=0.7)
    _add_mass(batch, probability=0.12)


def _blur(volumes: Tensor) -> Tensor:
    return avg_pool3d(volumes, 3, stride=1, padding=1, count_include_pad=False)


def _add_bowel_gas(batch: ChestBatch) -> None:
    """Add gas with contents to the soft tissue below the diaphragm."""
    is_below_lung = (batch.lung.cumsum(1) < 0.5) & (batch.lung.sum(1, keepdim=True) > 4)
    abdomen = is_below_lung & (batch.images > 0.6) & (batch.images < 1.4)
    depth_mm, _, _ = batch.draw_blob(
        abdomen * (0.05 + batch.lung_proximity), batch.draw_uniform(12, 60)
    )
    pockets = batch.draw_noise(5) + 0.4 * batch.draw_noise(2) + batch.draw_uniform(-0.5, 2.5)
    gas = depth_mm.sigmoid() * (4 * pockets).sigmoid() * abdomen * batch.draw_bernoulli(0.4)
    diaphragm = (8 * _blur(batch.pleural_cavity)).clamp(max=1)
    batch.images = batch.images.lerp(batch.draw_uniform(AIR, -0.8), gas * (1 - diaphragm))


def _add_emphysema(batch: ChestBatch) -> None:
    """Turn part or all of the lung into air, as in bullae, pneumothorax and physical phantoms."""
    is_air = (4 * (batch.draw_noise(16) + batch.draw_uniform(-1, 4))).sigmoid()
    weights = is_air * batch.lung * (1 - batch.mass) * batch.draw_bernoulli(0.1)
    keeps_vessels = batch.draw_bernoulli(0.5) & (batch.images > 0)
    batch.images = batch.images.lerp(batch.draw_uniform(-1, -0.92), weights * ~keeps_vessels)


def _add_opacities(batch: ChestBatch) -> None:
    """Add ground glass, patchy consolidation and expiration, which are lung but not mass."""
    depth_mm, _, _ = batch.draw_blob(batch.lung, batch.draw_uniform(25, 130))
    is_peripheral = batch.draw_bernoulli(0.5) * 3 * (0.8 - batch.lung_proximity)
    patches = 0.7 * batch.draw_noise(8) + 0.5 * batch.draw_noise(3) + is_peripheral
    patches = (2 * (patches + batch.draw_uniform(-1.5, 1))).sigmoid()
    bronchograms = (4 * (batch.draw_uniform(1.2, 2.5) - batch.draw_noise(2))).sigmoid()
    opacity = (depth_mm / 10).sigmoid() * patches * bronchograms * batch.draw_uniform(0.2, 1)
    opacity = opacity * batch.draw_bernoulli(0.4) + 0.25 * batch.draw_uniform(0, 1) ** 3
    batch.images += batch.lung * opacity.clamp(max=1) * (WATER - batch.images).relu()


def _add_effusion(batch: ChestBatch) -> None:
    """Fill the dependent lung, or rarely all of one lung, with fluid: neither lung nor mass."""
    z_mm, y_mm, x_mm = batch.positions_mm.unbind(-1)
    level_mm = batch.draw_uniform(25, 85) + batch.draw_uniform(0, 0.35) * z_mm
    level_mm += 2 * batch.draw_noise(8) - batch.draw_uniform(0.003, 0.012) * (x_mm.abs() - 65) ** 2
    is_pneumonectomy = batch.draw_bernoulli(0.1)
    is_affected = batch.draw_side() | (batch.draw_bernoulli(0.3) & ~is_pneumonectomy)
    fluid = ((y_mm - level_mm) / 1.2).sigmoid().maximum(is_pneumonectomy) * is_affected
    fluid *= batch.draw_bernoulli(0.17) * (1 - batch.mass)
    added = (batch.draw_uniform(WATER, 1.05) - batch.images).relu()
    batch.images += fluid * batch.pleural_cavity * added
    batch.lung = batch.lung * (1 - fluid)


def _add_mass(batch: ChestBatch, probability: float) -> None:
    """Add a lesion of 14 to 140 mm, most often against the hilum, diaphragm or chest wall."""
    radii_mm = 7 * 10 ** batch.draw_uniform(0, 1)
    weights = batch.lung * (1.15 - batch.lung_proximity)
    weights *= 0.6 + (batch.positions_mm[..., 2].abs() < 65)
    depth_mm, directions, is_same_side = batch.draw_blob(weights, radii_mm)
    fine_noise = batch.draw_noise(2)
    depth_mm += batch.draw_uniform(0, 1.5) * batch.draw_noise(4)
    is_present = is_same_side * batch.draw_bernoulli(probability)
    lesion = (depth_mm / batch.draw_uniform(0.4, 1.2)).sigmoid() * is_present

    spicules = batch.random.draw_radial_noise(directions, 24) - 0.4
    spicules = (spicules + depth_mm / batch.draw_uniform(2, 9)).clamp(0, 0.8)
    halo = (depth_mm / batch.draw_uniform(2, 10) + 1).sigmoid() * (1.5 * fine_noise).sigmoid()
    halo *= batch.draw_uniform(0, 0.8) * batch.draw_bernoulli(0.4)
    margin = halo.maximum(spicules * batch.draw_bernoulli(0.5)) * is_present
    tissue = batch.draw_uniform(0.99, 1.14) + batch.draw_uniform(0, 0.03) * batch.draw_noise(6)
    tissue += batch.draw_uniform(0, 0.05) * fine_noise
    opacity = (lesion * batch.pleural_cavity).maximum(margin * batch.lung)
    images = batch.images + opacity * (tissue - batch.images).relu()
    # A mass displaces enhanced vessels, and may invade the fat beside it, but spares bone.
    invaded = batch.pleural_cavity * batch.draw_bernoulli(0.5) * (images < 1.5)
    extent = lesion * batch.lung.maximum(invaded)
    images = images.lerp(tissue, extent.square())

    cavity = depth_mm - radii_mm * batch.draw_uniform(0.3, 0.8) + 2 * batch.draw_noise(6)
    cavity = cavity.sigmoid() * extent * batch.draw_bernoulli(0.1)
    batch.images = images + cavity * (AIR - images)
    is_mass = extent.sum((1, 2, 3), keepdim=True) * batch.spacings_mm**3 > MIN_MASS_MM3
    batch.lung = batch.lung.maximum(extent)
    batch.mass = batch.mass.maximum(extent * is_mass)
    batch.uncertain = batch.uncertain.maximum(extent * ~is_mass)
