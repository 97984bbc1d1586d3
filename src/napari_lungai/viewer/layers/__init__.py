"""napari layers that display findings."""
