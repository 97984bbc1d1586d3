"""Qt and napari primitives that the rest of the viewer builds on."""
