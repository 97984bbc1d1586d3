"""Keeps napari's sliders on the slices of the scan under review."""

from qtpy.QtCore import QObject

from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.state.scan_display import is_scan_layer
from napari_lungai.viewer.toolkit.qt_controls import connect_for_lifetime


class SliderRangeKeeper:
    """Overrides the slider steps that napari computes over all layers, hidden ones included.

    With a second scan that is offset by half a slice, napari would skip every other slice.
    """

    def __init__(self, session: ReviewSession, owner: QObject) -> None:
        self._session = session
        self._dims = session.viewer.dims
        self._point = self._dims.point
        connect_for_lifetime(self._dims.events.point, self._save_point, owner)
        connect_for_lifetime(self._dims.events.range, self._restore_ranges, owner)
        connect_for_lifetime(session.scan_opened, self._restore_ranges, owner)

    def _compute_expected_ranges(self) -> tuple[tuple[float, ...], ...]:
        image_layer = self._session.image_layer
        ranges = tuple(self._dims.range)
        scan_count = sum(map(is_scan_layer, self._session.viewer.layers))
        if image_layer is None or scan_count < 2:
            return ranges
        extent = image_layer.extent
        return (*ranges[:-3], *zip(*extent.world, extent.step, strict=True))

    def _save_point(self, *_: object) -> None:
        """Remember the point, unless a slider has rounded it to the other scan's steps."""
        if self._compute_expected_ranges() == self._dims.range:
            self._point = self._dims.point

    def _restore_ranges(self, *_: object) -> None:
        expected_ranges = self._compute_expected_ranges()
        if expected_ranges != self._dims.range:
            point = self._point  # setting the range moves the point, and `_save_point` stores that
            self._dims.range = expected_ranges
            self._dims.point = point
