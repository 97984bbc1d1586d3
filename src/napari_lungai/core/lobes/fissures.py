"""Trace each fissure as the smooth surface that best fits the evidence and an anatomical prior.

The priors are medians of the fissures that this module traced in 13 training scans. The costs
were chosen on training scans, so that thickened and noisy copies give the same lobes as the
thin slices do. No lobe labels were used.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.lobes.evidence import FINE_SPACING_MM, FissureEvidence, sample_cells
from napari_lungai.core.lobes.surface import NODE_SPACING_MM, Surface, find_optimal_levels
from napari_lungai.core.lung_anatomy import Side


class PlanePrior(NamedTuple):
    """A plane in a lung's bounding box, scaled to a unit cube."""

    center_height: float
    posterior_slope: float


class SearchPass(NamedTuple):
    """The parameters of one pass of the fissure surface search."""

    range_mm: float
    step_cost: float
    min_normal_cosine: float


OBLIQUE_PRIORS: dict[Side, PlanePrior] = {
    "right": PlanePrior(0.44, 0.72),
    "left": PlanePrior(0.42, 1.05),
}
HORIZONTAL_PRIOR = PlanePrior(0.55, 0.08)
SEARCH_PASSES = (SearchPass(50, 0.12, 0.65), SearchPass(24, 0.15, 0.8))
LEVEL_SPACING_MM = 2.0

# The terms of one node's cost.
PLATE_GAIN = 2.0
VESSEL_COST = 3.0
AREA_COST = 0.25
"""Without it, a surface gains by meandering through the gaps between vessels."""
PRIOR_COST_PER_MM2 = 0.15 / 30**2
POSTERIOR_VESSEL_EXCESS = 0.25
"""Added behind the lung's middle, where the horizontal fissure has met the oblique one."""

# The terms of the thin-plate fit.
STIFFNESS = 3.0
LUNG_NODE_WEIGHT = 0.1
EXTERIOR_NODE_WEIGHT = 0.002
INLIER_TOLERANCES_MM = (8, 5)
MIN_INLIER_COSINE = 0.8
PLATE_VOXELS_PER_NODE = (NODE_SPACING_MM / FINE_SPACING_MM) ** 2


@dataclass(frozen=True)
class Fissure:
    """A traced fissure."""

    surface: Surface
    visible_fraction: float
    """The fraction of the surface within the lung that lies on detected plates."""


def trace_oblique_fissure(evidence: FissureEvidence, side: Side) -> Fissure:
    """Return the fissure above the lower lobe."""
    plane = _build_prior_plane(evidence.list_cell_centers_mm(), OBLIQUE_PRIORS[side])
    return _trace_fissure(plane, evidence)


def trace_horizontal_fissure(evidence: FissureEvidence, oblique: Surface) -> Fissure:
    """Return the fissure above the middle lobe; it has no meaning below `oblique`."""
    points_mm = evidence.list_cell_centers_mm()
    offsets_mm = oblique.compute_offsets_mm(points_mm)
    lung_cells = evidence.lung_cells.copy()
    lung_cells[evidence.lung_cells] = offsets_mm > 3

    # The oblique fissure's own plates and vessel-free zone must not attract this surface.
    depths = (points_mm[:, 1] - points_mm[:, 1].min()) / np.ptp(points_mm[:, 1])
    vessel_excess = evidence.vessel_excess.copy()
    vessel_excess[evidence.lung_cells] *= np.interp(offsets_mm, [6, 18], [0, 1])
    vessel_excess[evidence.lung_cells] += np.interp(
        depths, [0.5, 0.7], [0, POSTERIOR_VESSEL_EXCESS]
    )
    is_above = oblique.compute_offsets_mm(evidence.plate_points_mm) > 4
    anterior_evidence = replace(
        evidence,
        lung_cells=lung_cells,
        vessel_excess=vessel_excess * lung_cells,
        plate_weights=evidence.plate_weights * is_above,
    )
    return _trace_fissure(_build_prior_plane(points_mm, HORIZONTAL_PRIOR), anterior_evidence)


def _build_prior_plane(lung_points_mm: FloatArray, prior: PlanePrior) -> Surface:
    low_mm, high_mm = np.percentile(lung_points_mm, [0.1, 99.9], axis=0)
    height_mm, depth_mm, _ = high_mm - low_mm
    center_mm = (low_mm + high_mm) / 2
    center_mm[0] = low_mm[0] + prior.center_height * height_mm
    tilt_rad = float(np.arctan2(prior.posterior_slope * height_mm, depth_mm))
    return Surface.from_plane(center_mm, tilt_rad, lung_points_mm)


def _trace_fissure(surface: Surface, evidence: FissureEvidence) -> Fissure:
    """Search around the last surface in each pass, so that a later pass penalizes bending."""
    for search_pass in SEARCH_PASSES:
        nodes_mm, is_in_lung = _search_nodes(surface, evidence, search_pass)
        node_weights = np.where(is_in_lung, LUNG_NODE_WEIGHT, EXTERIOR_NODE_WEIGHT)
        surface = surface.fit_points(nodes_mm, node_weights, STIFFNESS / 3)
        for tolerance_mm in INLIER_TOLERANCES_MM:
            weights = _compute_inlier_weights(surface, evidence, tolerance_mm)
            is_inlier = weights > 0
            surface = surface.fit_points(
                np.concatenate([nodes_mm, evidence.plate_points_mm[is_inlier]]),
                np.concatenate([node_weights, 2 * weights[is_inlier] / PLATE_VOXELS_PER_NODE]),
                STIFFNESS,
            )
    return Fissure(surface, _measure_visible_fraction(surface, evidence))


def _search_nodes(
    surface: Surface, evidence: FissureEvidence, search_pass: SearchPass
) -> tuple[FloatArray, FloatArray]:
    """Return the best position over each node of `surface`, and whether it is in the lung."""
    offsets_mm = np.arange(-search_pass.range_mm, search_pass.range_mm + 1, LEVEL_SPACING_MM)
    positions_mm = surface.compute_positions_mm(offsets_mm)
    is_in_lung = sample_cells(evidence.lung_cells, positions_mm, order=0)
    coverage = _compute_plate_coverage(surface, evidence, offsets_mm, search_pass.min_normal_cosine)
    prior_distances_mm = surface.heights_mm[..., None] + offsets_mm

    costs = VESSEL_COST * sample_cells(evidence.vessel_excess, positions_mm, order=1)
    costs += AREA_COST * is_in_lung - PLATE_GAIN * coverage
    costs += PRIOR_COST_PER_MM2 * prior_distances_mm**2 * is_in_lung.any(axis=-1, keepdims=True)
    levels = find_optimal_levels(costs, search_pass.step_cost)
    chosen = (*np.indices(levels.shape), levels)
    return positions_mm[chosen].reshape(-1, 3), is_in_lung[chosen].ravel()


def _compute_inlier_weights(
    surface: Surface, evidence: FissureEvidence, tolerance_mm: float
) -> FloatArray:
    """Return Tukey's biweight of each plate point's offset, or 0 if its normal disagrees."""
    offsets = surface.compute_offsets_mm(evidence.plate_points_mm) / tolerance_mm
    weights = (1 - offsets**2).clip(0) ** 2 * evidence.plate_weights
    return np.asarray(weights * (_compute_normal_cosines(surface, evidence) > MIN_INLIER_COSINE))


def _compute_normal_cosines(surface: Surface, evidence: FissureEvidence) -> FloatArray:
    normals = surface.compute_normals(evidence.plate_points_mm)
    return np.asarray(np.abs(np.einsum("ij,ij->i", normals, evidence.plate_normals)))


def _compute_plate_coverage(
    surface: Surface, evidence: FissureEvidence, offsets_mm: FloatArray, min_cosine: float
) -> FloatArray:
    """Return how well parallel plates cover each node at each of `offsets_mm`, from 0 to 1."""
    cosines = _compute_normal_cosines(surface, evidence)
    weights = evidence.plate_weights * np.interp(cosines, [min_cosine, min_cosine + 0.1], [0, 1])
    nodes, _ = surface.project_points(evidence.plate_points_mm)
    point_offsets_mm = surface.compute_offsets_mm(evidence.plate_points_mm)
    levels = (point_offsets_mm - offsets_mm[0]) / LEVEL_SPACING_MM
    edges = [np.arange(count + 1) - 0.5 for count in (*surface.heights_mm.shape, len(offsets_mm))]
    counts, _ = np.histogramdd(np.column_stack([nodes, levels]), edges, weights=weights)
    counts = ndimage.convolve1d(counts, [0.5, 1, 0.5], axis=2, output=float, mode="constant")
    return np.asarray(np.sqrt((counts / PLATE_VOXELS_PER_NODE).clip(0, 1)))


def _measure_visible_fraction(surface: Surface, evidence: FissureEvidence) -> float:
    offsets_mm = np.array([-LEVEL_SPACING_MM, 0, LEVEL_SPACING_MM])
    coverage = _compute_plate_coverage(surface, evidence, offsets_mm, MIN_INLIER_COSINE).max(
        axis=-1
    )
    nodes_mm = surface.compute_positions_mm(np.zeros(1))[:, :, 0]
    is_in_lung = sample_cells(evidence.lung_cells, nodes_mm, order=0) > 0
    return float(np.count_nonzero(coverage[is_in_lung] > 0.3) / max(is_in_lung.sum(), 1))
