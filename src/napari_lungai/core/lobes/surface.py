"""A fissure as a height field, found by dynamic programming and refined by a thin-plate fit.

Coordinates are millimetres along the z, y and x axes of an upright grid.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage, sparse

from napari_lungai.core.geometry import FloatArray

NODE_SPACING_MM = 6.0


@dataclass(frozen=True, eq=False)
class Surface:
    """Heights over a plane that contains the x axis and rises to the back by `tilt_rad`.

    Node (0, 0) lies over `origin_zyx_mm`; rows run up the plane and columns along x.
    """

    origin_zyx_mm: FloatArray
    tilt_rad: float
    heights_mm: FloatArray

    @classmethod
    def from_plane(
        cls, center_zyx_mm: FloatArray, tilt_rad: float, points_zyx_mm: FloatArray
    ) -> "Surface":
        """Return the plane through `center_zyx_mm`, with nodes under all `points_zyx_mm`."""
        plane = cls(center_zyx_mm, tilt_rad, np.zeros((1, 1)))
        nodes = plane.project_points(points_zyx_mm)[0]
        first = np.floor(nodes.min(axis=0)) - 1
        shape = (np.ceil(nodes.max(axis=0)) + 2 - first).astype(int)
        origin_zyx_mm = center_zyx_mm + NODE_SPACING_MM * first @ plane.axes[:2]
        return cls(origin_zyx_mm, tilt_rad, np.zeros(shape))

    @property
    def axes(self) -> FloatArray:
        """The directions of the rows, the columns and the height, as rows in z, y, x order."""
        sine, cosine = np.sin(self.tilt_rad), np.cos(self.tilt_rad)
        return np.array([[sine, cosine, 0], [0, 0, 1], [cosine, -sine, 0]])

    def project_points(self, points_zyx_mm: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the points' fractional node indices, (n, 2), and heights over the plane."""
        local_mm = (points_zyx_mm - self.origin_zyx_mm) @ self.axes.T
        return local_mm[:, :2] / NODE_SPACING_MM, local_mm[:, 2]

    def compute_offsets_mm(self, points_zyx_mm: FloatArray) -> FloatArray:
        """Return each point's height over the surface; positive is superior and anterior."""
        nodes, heights_mm = self.project_points(points_zyx_mm)
        return heights_mm - _interpolate_nodes(self.heights_mm, nodes)

    def compute_normals(self, points_zyx_mm: FloatArray) -> FloatArray:
        """Return the unit normal of the surface under each point."""
        nodes, _ = self.project_points(points_zyx_mm)
        gradients = np.array(np.gradient(self.heights_mm, NODE_SPACING_MM))
        slopes = np.column_stack([_interpolate_nodes(gradient, nodes) for gradient in gradients])
        normals = self.axes[2] - slopes @ self.axes[:2]
        return np.asarray(normals / np.linalg.norm(normals, axis=1, keepdims=True))

    def compute_positions_mm(self, offsets_mm: FloatArray) -> FloatArray:
        """Return the points at `offsets_mm` over every node, as (rows, columns, offsets, 3)."""
        nodes_mm = np.moveaxis(np.indices(self.heights_mm.shape), 0, -1) * NODE_SPACING_MM
        on_plane = self.origin_zyx_mm + nodes_mm @ self.axes[:2]
        heights_mm = self.heights_mm[..., None] + offsets_mm
        return np.asarray(on_plane[:, :, None] + heights_mm[..., None] * self.axes[2])

    def select_voxels_above(
        self, shape_zyx: tuple[int, ...], spacing_mm: float
    ) -> NDArray[np.bool_]:
        """Return which voxels of an isotropic grid, with voxel 0 at 0 mm, are over the surface."""
        sagittal_mm = np.zeros((shape_zyx[0] * shape_zyx[1], 3))
        sagittal_mm[:, :2] = np.indices(shape_zyx[:2]).reshape(2, -1).T * spacing_mm
        nodes, heights_mm = self.project_points(sagittal_mm)
        # The row does not depend on x, so a finely sampled table of rows serves all voxels.
        rows_per_node = 12
        rows = np.arange(len(self.heights_mm) * rows_per_node) / rows_per_node
        columns = (np.arange(shape_zyx[2]) * spacing_mm - self.origin_zyx_mm[2]) / NODE_SPACING_MM
        table_nodes = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1)
        table_mm = _interpolate_nodes(self.heights_mm, table_nodes).astype(np.float32)
        row_indices = np.rint(nodes[:, 0] * rows_per_node).astype(int).clip(0, len(rows) - 1)
        is_above = heights_mm.astype(np.float32)[:, None] > table_mm[row_indices]
        return np.asarray(is_above.reshape(shape_zyx))

    def fit_points(
        self, points_zyx_mm: FloatArray, weights: FloatArray, stiffness: float
    ) -> "Surface":
        """Return the surface with the least weighted squared error plus bending energy."""
        nodes, heights_mm = self.project_points(points_zyx_mm)
        row_count, column_count = self.heights_mm.shape
        design = _build_bilinear_matrix(nodes, row_count, column_count)
        weighted = design.T @ sparse.diags_array(weights)
        matrix = weighted @ design + stiffness * _build_bending_matrix(row_count, column_count)
        damping = 1e-4  # keeps the system definite when there are few points
        bands = np.zeros((2 * column_count + 1, self.heights_mm.size))
        lower = sparse.tril(matrix, format="coo")
        bands[lower.row - lower.col, lower.col] = lower.data
        bands[0] += damping
        target = weighted @ heights_mm + damping * self.heights_mm.ravel()
        solution = linalg.solveh_banded(bands, target, lower=True)
        return replace(self, heights_mm=solution.reshape(row_count, column_count))


def find_optimal_levels(costs: FloatArray, step_cost: float) -> NDArray[np.intp]:
    """Return, for each node of `costs` (rows, columns, levels), the level of a cheap surface.

    Adjacent nodes that are k levels apart pay `step_cost` * k * (k + 1) / 2. Each node minimizes
    exactly over two trees that span the grid: rows first, and columns first.
    """
    rows_first = _aggregate_costs(_aggregate_costs(costs, 0, step_cost), 1, step_cost)
    columns_first = _aggregate_costs(_aggregate_costs(costs, 1, step_cost), 0, step_cost)
    return np.asarray((rows_first + columns_first).argmin(axis=-1))


def _aggregate_costs(costs: FloatArray, axis: int, step_cost: float) -> FloatArray:
    """Return the cost of the best path along `axis` through each node and level."""
    lines = np.moveaxis(costs, axis, 0)
    both_ways = np.stack([lines, lines[::-1]], axis=1)
    for index in range(1, len(lines)):
        previous = both_ways[index - 1]
        best = previous.copy()
        for step in (1, 2, 3, 4):
            moved = previous + step_cost * step * (step + 1) / 2
            np.minimum(best[..., step:], moved[..., :-step], out=best[..., step:])
            np.minimum(best[..., :-step], moved[..., step:], out=best[..., :-step])
        both_ways[index] += best
    return np.moveaxis(both_ways[:, 0] + both_ways[::-1, 1] - lines, 0, axis)


def _interpolate_nodes(values: FloatArray, nodes: FloatArray) -> FloatArray:
    coordinates = np.moveaxis(nodes, -1, 0)
    return np.asarray(ndimage.map_coordinates(values, coordinates, order=1, mode="nearest"))


def _build_bilinear_matrix(
    nodes: FloatArray, row_count: int, column_count: int
) -> sparse.csr_array:
    nodes = nodes.clip(0, [row_count - 1.001, column_count - 1.001])
    row, column = nodes.astype(np.intp).T
    down, right = (nodes % 1).T
    weights = np.column_stack(
        [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right]
    )
    corners = (row * column_count + column)[:, None] + [0, 1, column_count, column_count + 1]
    return sparse.csr_array(
        (weights.ravel(), corners.ravel(), 4 * np.arange(len(nodes) + 1)),
        shape=(len(nodes), row_count * column_count),
    )


@lru_cache(maxsize=1)
def _build_bending_matrix(row_count: int, column_count: int) -> sparse.csr_array:
    """Return the quadratic form of the thin-plate energy of a flattened height field."""

    def build_energy(count: int, order: int) -> sparse.csr_array:
        differences = np.diff(np.eye(count), order, axis=0)
        return sparse.csr_array(differences.T @ differences)

    return sparse.csr_array(
        sparse.kron(build_energy(row_count, 2), build_energy(column_count, 0))
        + 2 * sparse.kron(build_energy(row_count, 1), build_energy(column_count, 1))
        + sparse.kron(build_energy(row_count, 0), build_energy(column_count, 2))
    )
