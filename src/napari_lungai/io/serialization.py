"""The JSON records of findings, masks and searches in result files and event stores.

Every stored key is spelled out here, so renaming an attribute does not change a format.
"""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_lungai.core.findings import Finding
from napari_lungai.core.geometry import Geometry
from napari_lungai.core.mask import Mask
from napari_lungai.core.provenance import SearchProvenance, SearchScope

MAX_MASK_VOXELS = 512**3

JsonRecord = dict[str, Any]


def serialize_finding(finding: Finding) -> JsonRecord:
    """Return the label, scores and mask of `finding`, without derived measurements."""
    return {
        "label": finding.label,
        "probability": finding.probability,
        "fp_per_scan": finding.fp_per_scan,
        "volume_range_mm3": finding.volume_range_mm3,
        "mask_margin_mm": finding.mask_margin_mm,
        "suspicion": finding.suspicion,
        "suspicion_range": finding.suspicion_range,
        "ratings": dict(finding.ratings),
        "mask": serialize_mask(finding.mask),
    }


def deserialize_finding(record: Mapping[str, Any]) -> Finding:
    """Invert `serialize_finding`. Ranges, ratings and margin are optional; extra keys ignored."""
    volume_range = record.get("volume_range_mm3")
    suspicion_range = record.get("suspicion_range")
    margin_mm = record.get("mask_margin_mm")
    return Finding(
        label=int(record["label"]),
        probability=float(record["probability"]),
        suspicion=float(record["suspicion"]),
        mask=deserialize_mask(record["mask"]),
        fp_per_scan=record["fp_per_scan"],
        volume_range_mm3=tuple(volume_range) if volume_range else None,
        suspicion_range=tuple(suspicion_range) if suspicion_range else None,
        ratings=record.get("ratings", {}),
        mask_margin_mm=None if margin_mm is None else float(margin_mm),
    )


def encode_search(search: SearchProvenance) -> JsonRecord:
    """Return the `search` record that docs/files.md describes."""
    return {
        "scope": search.scope.value,
        "listed_fp_per_scan": search.listed_fp_per_scan,
        "max_fp_per_scan": search.max_fp_per_scan,
        "calibration": search.calibration,
        "version": search.version,
    }


def decode_search(record: Mapping[str, Any]) -> SearchProvenance:
    """Invert `encode_search`. Only `scope` is required."""
    return SearchProvenance(
        scope=SearchScope(record["scope"]),
        listed_fp_per_scan=record.get("listed_fp_per_scan"),
        max_fp_per_scan=record.get("max_fp_per_scan"),
        calibration=record.get("calibration"),
        version=record.get("version"),
    )


def serialize_mask(mask: Mask) -> JsonRecord:
    """Return the mask's `grid`, and its (z, y, x) voxels as `bits`: packed, zlib, base64."""
    geometry = mask.geometry
    compressed = zlib.compress(np.packbits(mask.voxels).tobytes())
    return {
        "grid": {
            "size_xyz": geometry.size_xyz,
            "spacing_xyz_mm": geometry.spacing_xyz_mm,
            "origin_lps_mm": geometry.origin_lps_mm,
            "direction": geometry.direction,
        },
        "bits": base64.b64encode(compressed).decode(),
    }


def deserialize_mask(record: Mapping[str, Any]) -> Mask:
    """Invert `serialize_mask`. Raise `ValueError` for an empty or oversized mask."""
    grid = record["grid"]
    geometry = Geometry(
        size_xyz=tuple(grid["size_xyz"]),
        spacing_xyz_mm=tuple(grid["spacing_xyz_mm"]),
        origin_lps_mm=tuple(grid["origin_lps_mm"]),
        direction=tuple(grid["direction"]),
    )
    voxel_count = math.prod(geometry.size_xyz)
    if not 0 < voxel_count <= MAX_MASK_VOXELS:
        raise ValueError(
            f"a mask with size_xyz={geometry.size_xyz} has {voxel_count:,} voxels, outside the "
            f"range of 1 to {MAX_MASK_VOXELS:,}"
        )
    max_byte_count = voxel_count // 8 + 1  # bounds the memory that a corrupt record can take
    packed = zlib.decompressobj().decompress(base64.b64decode(record["bits"]), max_byte_count)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8))
    voxels = bits[:voxel_count].reshape(geometry.shape_zyx)
    if not voxels.any():
        raise ValueError("a mask is empty")
    return Mask(voxels.astype(bool), geometry)
