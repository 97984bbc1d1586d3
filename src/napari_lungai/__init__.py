"""Detect, segment, score and review lung nodules in chest CT.

The public names are listed in `__init__.pyi` and imported on first use, so that napari starts
quickly and only the functions that run a network load torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
