"""The networks, their inputs and their weights."""

import sys
from pathlib import Path

# Triton, which comes with torch on Linux and is imported along with MONAI, crashes the process if
# the LLVM of Mesa's OpenGL drivers is already loaded, as it is once a napari window is open.
# Nothing here compiles kernels, so in that case Triton is made to look absent.
if sys.platform == "linux" and b"libLLVM" in Path("/proc/self/maps").read_bytes():
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
