"""Simulated CT of spheres with a known volume and density, for tests and benchmarks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from napari_lungai.core.geometry import Geometry
from napari_lungai.core.mask import Mask
from napari_lungai.core.scan import Scan

Kernel = Literal["smooth", "sharp"]
Attachment = Literal["none", "wall", "vessel"]

PIXEL_SPACING_MM = 0.7
TISSUE_HU = 40
_NOISE_HU = {"smooth": 20, "sharp": 50}
_MIN_HU = -1024
_MARGIN_MM = 10


@dataclass(frozen=True)
class SimulatedNodule:
    """A scan with one nodule near its origin."""

    scan: Scan
    volume_mm3: float
    mask: Mask
    """Drawn 0.3 mm outside the nodule's edge, as radiologists draw."""


def simulate_nodule(
    diameter_mm: float,
    slice_mm: float = 1.25,
    kernel: Kernel = "smooth",
    *,
    density_hu: float = TISSUE_HU,
    lung_hu: float = -850,
    attachment: Attachment = "none",
    core: tuple[float, float] | None = None,
    seed: int = 0,
) -> SimulatedNodule:
    """Render a sphere on a fine grid, blur it, average it into voxels and add noise.

    `core` is the diameter in mm and the HU of a concentric sphere, such as a cavity or calcium.
    `seed` sets the noise and the sphere's offset from the voxel grid.
    """
    random = np.random.default_rng(seed)
    spacing_mm = np.array([slice_mm, PIXEL_SPACING_MM, PIXEL_SPACING_MM])
    shape = ((diameter_mm + 2 * _MARGIN_MM) / spacing_mm).astype(int) + 1
    factors = np.maximum(np.rint(spacing_mm / (0.2 if diameter_mm < 9 else 0.4)), 2).astype(int)
    steps_mm = spacing_mm / factors
    corner_mm = (random.uniform(-0.5, 0.5, 3) - shape / 2) * spacing_mm
    z, y, x = np.ix_(
        *(
            (start + (np.arange(count) + 0.5) * step).astype(np.float32)
            for start, count, step in zip(corner_mm, shape * factors, steps_mm, strict=True)
        )
    )

    def compute_fractions(depth_mm: np.ndarray) -> np.ndarray:
        return (depth_mm / float(steps_mm.mean()) + 0.5).clip(0, 1)

    def average_voxels(image: np.ndarray) -> np.ndarray:
        return image.reshape(np.column_stack([shape, factors]).ravel()).mean((1, 3, 5))

    radius_mm = np.sqrt(z**2 + y**2 + x**2)
    nodule = compute_fractions(diameter_mm / 2 - radius_mm)
    outline = compute_fractions(diameter_mm / 2 + 0.3 - radius_mm)
    neighbor = np.zeros_like(nodule)
    if attachment == "wall":
        neighbor += compute_fractions(0.9 * x + 0.436 * z - 0.4 * diameter_mm)
        nodule *= 1 - neighbor
        outline *= 1 - neighbor
    elif attachment == "vessel":
        axis_distance_mm = np.hypot(x - diameter_mm / 2, 0.8 * y + 0.6 * z)
        neighbor += compute_fractions(max(1, diameter_mm / 8) - axis_distance_mm) * (1 - nodule)
    contrast = nodule * (density_hu - lung_hu) + neighbor * (TISSUE_HU - lung_hu)
    if core:
        core_diameter_mm, core_hu = core
        contrast += compute_fractions(core_diameter_mm / 2 - radius_mm) * (core_hu - density_hu)

    def blur_image(sigma_mm: float) -> np.ndarray:
        sigmas_mm = np.array([0.3 + 0.15 * slice_mm, sigma_mm, sigma_mm])
        return average_voxels(ndimage.gaussian_filter(contrast, sigmas_mm / steps_mm))

    hu = lung_hu + (
        blur_image(0.6) if kernel == "smooth" else 2 * blur_image(0.35) - blur_image(0.8)
    )
    hu = np.maximum(hu + random.normal(0, _NOISE_HU[kernel], hu.shape), _MIN_HU)
    geometry = Geometry(
        tuple(shape[::-1].tolist()),
        tuple(spacing_mm[::-1].tolist()),
        tuple((corner_mm + spacing_mm / 2)[::-1].tolist()),
    )
    return SimulatedNodule(
        Scan("simulated nodule", np.rint(hu).astype(np.int16), geometry, geometry),
        float(nodule.sum(dtype=np.float64) * steps_mm.prod()),
        Mask.from_fractions(average_voxels(outline), geometry),
    )
