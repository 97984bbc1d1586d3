"""Training examples for segmentation, and the augmented patches sampled from them."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor

from napari_lungai.core.geometry import FloatArray
from napari_lungai.models.inputs.patch_spec import PatchSpec
from napari_lungai.models.inputs.pose import (
    IDENTITY_POSE,
    draw_axis_aligned_pose,
    transform_offsets,
)
from napari_lungai.models.inputs.sampling import (
    IsotropicVolume,
    normalize_intensity,
    sample_trilinear,
)
from napari_lungai.models.networks.segmentation import CONSENSUS_VOTE_COUNT, MIN_READER_VOTES
from napari_lungai.training.data.augmentation import simulate_acquisition_from_array

FIRST_PLACEMENT_PROBABILITY = 0.1
"""The fraction of patches placed as in the first iteration, when size and center are unknown."""


@dataclass(frozen=True, eq=False)
class SegmentationExample:
    """A nodule in a crop of CT with 1 mm voxels."""

    patient_id: str
    volume: IsotropicVolume
    center_zyx: FloatArray
    diameter_mm: float
    reader_votes: NDArray[np.uint8] | None = field(default=None, repr=False)
    """The number of readers who included each voxel, or None if the nodule is unlabelled."""
    has_multiple_readers: bool = True
    """If False, there is one mask, whose voxels have `CONSENSUS_VOTE_COUNT` votes."""
    neighbor_mask: NDArray[np.bool_] | None = field(default=None, repr=False)
    """An inserted region. Only a click tells whether it belongs to the nodule."""

    @property
    def is_labelled(self) -> bool:
        return self.reader_votes is not None

    @property
    def consensus_mask(self) -> NDArray[np.bool_]:
        """The voxels with at least `CONSENSUS_VOTE_COUNT` votes. The example must be labelled."""
        return np.array(self.reader_votes) >= CONSENSUS_VOTE_COUNT

    def insert_adjacent_nodule(
        self, donor: "SegmentationExample", rng: Generator
    ) -> "SegmentationExample":
        """Blend `donor` in beside the nodule, and add it to the target with probability 0.5.

        A trained network makes few large errors on its training set, so without this it would
        never learn to add or remove a whole lobule after a click.
        """
        direction = rng.normal(size=3)
        distance_mm = (self.diameter_mm + donor.diameter_mm) / 2 * rng.uniform(0.7, 1.3)
        offset_zyx = direction / np.linalg.norm(direction) * distance_mm
        shift_zyx = np.rint(donor.center_zyx - self.center_zyx - offset_zyx)
        quantized_hu = self.volume.quantized_hu
        votes = np.array(self.reader_votes)

        def shift_donor_array(voxels: ArrayLike) -> NDArray[np.uint8]:
            return np.asarray(
                ndimage.affine_transform(voxels, np.ones(3), shift_zyx, votes.shape, order=0)
            )

        donor_votes = shift_donor_array(np.array(donor.reader_votes))
        donor_region = ndimage.maximum_filter(donor_votes > 0, 3).astype(np.float32)
        opacity = ndimage.gaussian_filter(donor_region, 0.6)
        donor_hu = shift_donor_array(donor.volume.quantized_hu)
        added_density = np.maximum(donor_hu, quantized_hu) - quantized_hu
        blended_hu = (quantized_hu + opacity * added_density).round().astype(np.uint8)
        donor_fraction = donor.diameter_mm**3 / (self.diameter_mm**3 + donor.diameter_mm**3)
        return replace(
            self,
            volume=IsotropicVolume(blended_hu, self.volume.geometry),
            center_zyx=self.center_zyx + offset_zyx * donor_fraction * rng.random(),
            diameter_mm=self.diameter_mm + donor.diameter_mm * rng.uniform(0.3, 1),
            reader_votes=np.maximum(votes, donor_votes) if rng.random() < 0.5 else votes,
            neighbor_mask=(donor_votes >= CONSENSUS_VOTE_COUNT) & ~self.consensus_mask,
        )


@dataclass(frozen=True, eq=False)
class ExamplePatch:
    """A patch placed in an example."""

    example: SegmentationExample
    patch_spec: PatchSpec
    index_zyx: Tensor
    """The position of each patch voxel in the example's volume, shape (z, y, x, 3)."""

    @classmethod
    def draw_random_patch(
        cls, example: SegmentationExample, rng: Generator, patch_spec: PatchSpec | None = None
    ) -> "ExamplePatch":
        """Place a patch with a random pose and random errors in its size and center."""
        if rng.random() < FIRST_PLACEMENT_PROBABILITY:
            estimated_diameter_mm = rng.uniform(10, 20)
            center_sigma_mm = 1 + example.diameter_mm / 6
        else:
            estimated_diameter_mm = example.diameter_mm * rng.lognormal(0, 0.15)
            center_sigma_mm = 0.3 + example.diameter_mm / 20
        patch_spec = patch_spec or PatchSpec.from_diameter(estimated_diameter_mm)
        # The center of an even number of voxels lies between two of them.
        center_zyx = np.floor(example.center_zyx + rng.normal(0, center_sigma_mm, 3)) + 0.5
        index_zyx = transform_offsets(patch_spec.offsets_mm, _draw_pose(rng), center_zyx)
        return cls(example, patch_spec, index_zyx)

    @classmethod
    def from_example(
        cls, example: SegmentationExample, patch_spec: PatchSpec | None = None
    ) -> "ExamplePatch":
        """Place a patch on the nodule's center, without augmentation."""
        patch_spec = patch_spec or PatchSpec.from_diameter(example.diameter_mm)
        center_zyx = np.floor(example.center_zyx) + 0.5
        index_zyx = transform_offsets(patch_spec.offsets_mm, IDENTITY_POSE, center_zyx)
        return cls(example, patch_spec, index_zyx)

    def sample_image(self) -> Tensor:
        image = normalize_intensity(self.example.volume.quantized_hu)
        return sample_trilinear(image, self.index_zyx)

    def sample_augmented_image(self, rng: Generator, probability: float = 0.3) -> Tensor:
        """Sample the image, with a simulated acquisition applied at the given `probability`."""
        if rng.random() >= probability:
            return self.sample_image()
        image = simulate_acquisition_from_array(self.example.volume.quantized_hu, rng)
        return sample_trilinear(image, self.index_zyx)

    def sample_target(self, channel: int) -> Tensor:
        """Return the fraction of each voxel with at least `MIN_READER_VOTES[channel]` votes."""
        return self.sample_mask(np.array(self.example.reader_votes) >= MIN_READER_VOTES[channel])

    def sample_mask(self, voxels: NDArray[np.bool_]) -> Tensor:
        """Interpolate a mask that lies on the example's grid."""
        return sample_trilinear(torch.from_numpy(voxels).float(), self.index_zyx, "zeros")


def _draw_pose(rng: Generator) -> FloatArray:
    """Draw flips, and sometimes a scaling and a rotation about z: readers annotate axial slices."""
    pose = draw_axis_aligned_pose(rng)
    if rng.random() < 0.4:
        scale_zyx = 1.18 ** (rng.uniform(-1, 1) + rng.uniform(-0.5, 0.5, 3))
        if rng.random() < 0.7:
            scale_zyx[0] = 1
        rotation = Rotation.from_rotvec([rng.uniform(0, 2 * np.pi), 0, 0])
        pose = (pose * scale_zyx) @ rotation.as_matrix()
    return pose
