"""Relate a mask's voxel count to the reported volume, within a scan and between two scans."""

from napari_lungai.clinical.nodule import Nodule, NoduleType
from napari_lungai.clinical.partial_volume import estimate_volume
from napari_lungai.core.findings import compute_equivalent_diameter_mm
from napari_lungai.core.mask import Mask
from napari_lungai.core.scan import Scan

_STORED_PRECISION_MM3 = 0.01


def measure_mask_margin_mm(scan: Scan, mask: Mask, nodule_type: NoduleType) -> float:
    """Return how far the mask's equivalent radius exceeds the nodule's, in mm.

    A part-solid nodule has no single density to divide by, so its margin is 0.
    """
    if nodule_type == "part_solid":
        return 0.0
    estimate = estimate_volume(scan, mask, is_solid=nodule_type == "solid")
    return round((mask.diameter_mm - compute_equivalent_diameter_mm(estimate.volume_mm3)) / 2, 4)


def are_volumes_comparable(prior: Nodule, prior_mask: Mask, current: Nodule) -> bool:
    """Return False if one volume is a partial-volume integral and the other a voxel count.

    A typed volume is the reader's statement and is compared as it is.
    """
    prior_method = prior.volume_method
    if prior_method is None:  # release 0.1.0 stored either a voxel count or a typed volume
        is_voxel_count = abs(prior.volume_mm3 - prior_mask.volume_mm3) <= _STORED_PRECISION_MM3
        prior_method = "voxel_count" if is_voxel_count else "typed"
    return {prior_method, current.volume_method} != {"partial_volume", "voxel_count"}


def convert_prior_volume(
    prior: Nodule, prior_mask: Mask, current: Nodule, current_mask: Mask
) -> Nodule:
    """Return `prior` with its volume on the scale of `current.volume_method`.

    If the methods differ, the two volumes get the ratio of the masks' voxel volumes, which is the
    only measure that both scans have.
    """
    if are_volumes_comparable(prior, prior_mask, current):
        return prior
    volume_mm3 = current.volume_mm3 * prior_mask.volume_mm3 / current_mask.volume_mm3
    core_mm3 = volume_mm3 if prior.type == "solid" else prior.core_mm3
    return prior.replace_fields(volume_mm3=volume_mm3, core_mm3=core_mm3)
