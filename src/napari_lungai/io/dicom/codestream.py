"""Validation of a compressed frame before it is decoded.

The decoders allocate whatever size a codestream declares, and pad a truncated one without an error.
"""

import struct
from typing import NamedTuple

from pydicom import uid
from pydicom.dataset import Dataset

_MAX_RLE_RATIO = 128
_JPEG_START_MARKER = b"\xff\xd8"
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_FILL_BYTE = 0xFF
_JPEG_START_OF_FRAME_CODES = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
"""SOF0 to SOF15 (ITU-T T.81, table B.1) and JPEG-LS's SOF55, without DHT, JPG and DAC."""
_JPEG_2000_START_MARKERS = b"\xff\x4f\xff\x51"
"""SOC followed by SIZ (ITU-T T.800, A.5.1)."""
_MAX_TRAILER_BYTES = 16


class _FrameShape(NamedTuple):
    row_count: int
    column_count: int
    component_count: int


def check_compressed_frame(frame: bytes, header: Dataset, syntax: uid.UID) -> None:
    """Raise `ValueError` if `frame` is truncated or is not of the size that `header` gives."""
    if syntax == uid.RLELossless:
        decoded_bits = header.Rows * header.Columns * header.BitsAllocated
        if decoded_bits > 8 * _MAX_RLE_RATIO * len(frame):
            raise ValueError(f"an RLE frame of {len(frame)} bytes cannot hold {decoded_bits} bits")
        return
    is_jpeg_2000 = syntax in uid.JPEG2000TransferSyntaxes
    shape = _read_jpeg_2000_shape(frame) if is_jpeg_2000 else _read_jpeg_shape(frame)
    expected_shape = _FrameShape(header.Rows, header.Columns, component_count=1)
    if shape != expected_shape:
        raise ValueError(f"the codestream has {shape}, but the header has {expected_shape}")
    if _JPEG_END_MARKER not in frame.rstrip(b"\0")[-_MAX_TRAILER_BYTES:]:
        raise ValueError("the codestream has no end marker")


def _read_jpeg_2000_shape(frame: bytes) -> _FrameShape:
    # The image area follows the two markers, the segment length and the capabilities.
    offset = frame.index(_JPEG_2000_START_MARKERS) + 8
    right, bottom, left, top, component_count = struct.unpack_from(">4I16xH", frame, offset)
    return _FrameShape(bottom - top, right - left, component_count)


def _read_jpeg_shape(frame: bytes) -> _FrameShape:
    offset = frame.index(_JPEG_START_MARKER) + len(_JPEG_START_MARKER)
    while (marker_code := frame[offset + 1]) not in _JPEG_START_OF_FRAME_CODES:
        if marker_code == _JPEG_FILL_BYTE:
            offset += 1
        else:
            segment_length = int.from_bytes(frame[offset + 2 : offset + 4], "big")
            offset += 2 + segment_length
    # The shape follows the marker, the segment length and the sample precision.
    return _FrameShape(*struct.unpack_from(">HHB", frame, offset + 5))
