"""A later scan of the same chest, made from a real one: another breath, pose, grid and noise."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_lungai import Scan


class FollowUpSimulator:
    """The nodule at `center_lps_mm` grows by `growth` in volume; the lung round it gives way."""

    def __init__(
        self,
        scan,
        center_lps_mm=(0, 0, 0),
        radius_mm=1.0,
        volume_ratio=1.0,
        breathing_amplitude_mm=15.0,
    ):
        self.prior_scan, self.center_lps_mm, self.radius_mm = (
            scan,
            np.asarray(center_lps_mm),
            radius_mm,
        )
        self.linear_scale, self.breathing_amplitude_mm = (
            volume_ratio ** (1 / 3),
            breathing_amplitude_mm,
        )
        self.scan_center_lps_mm = scan.geometry.to_lps_mm(np.divide(scan.hu.shape, 2))
        self.rotation = Rotation.from_euler("xyz", (3, -2, 5), degrees=True).as_matrix()
        self.translation_mm = np.array([25.0, -140.0, 310.0])

    def to_prior_lps_mm(self, lps_mm):
        """Where a place of the later scan was in the earlier one."""
        offset = (lps_mm - self.scan_center_lps_mm - self.translation_mm) @ self.rotation
        x, y, z = np.moveaxis(offset, -1, 0)
        # Each axis moves by the others alone: shears, which leave volumes almost as they are.
        waves = (
            0.3 * np.sin(z / 50),
            0.4 * np.sin(x / 60 + z / 90),
            np.cos(x / 70) * np.cos(y / 80),
        )
        displacement = (
            offset
            + self.breathing_amplitude_mm * np.stack(waves, -1)
            + self.scan_center_lps_mm
            - self.center_lps_mm
        )
        distance = np.linalg.norm(displacement, axis=-1, keepdims=True)
        fraction = np.clip((3 - distance / (self.radius_mm * self.linear_scale)) / 1.7, 0, 1)
        return self.center_lps_mm + displacement * (1 + fraction * (1 / self.linear_scale - 1))

    def to_follow_up_lps_mm(self, prior_lps_mm):
        """Invert `to_prior_lps_mm`."""
        point = prior_lps_mm + self.translation_mm
        for _ in range(40):
            point = point + 0.6 * (prior_lps_mm - self.to_prior_lps_mm(point))
        return point

    def create_scan(self, **header):
        earlier = self.prior_scan
        grid = earlier.geometry.to_spacing((0.9, 0.9, earlier.geometry.spacing_xyz_mm[2]))
        grid = replace(
            grid, origin_lps_mm=tuple((grid.origin_lps_mm + self.translation_mm).tolist())
        )
        plane, rng = np.indices(grid.shape_zyx[1:]), np.random.default_rng(0)
        hu = np.empty(grid.shape_zyx, np.int16)
        for z in range(len(hu)):
            points = grid.to_lps_mm(np.stack([np.full_like(plane[0], z), *plane], -1))
            index = np.moveaxis(earlier.geometry.to_index_zyx(self.to_prior_lps_mm(points)), -1, 0)
            image = ndimage.map_coordinates(earlier.hu, index, order=1, mode="nearest")
            hu[z] = image + rng.normal(0, 20, image.shape)
        later = Scan.from_voxels("later", hu, grid)
        return replace(later, header=replace(earlier.header, **header))
