"""The location of the user's reviews, settings and sample scans."""

import os
from pathlib import Path

from platformdirs import user_data_path


def get_data_directory() -> Path:
    """Return `LUNGAI_HOME` if it is set, otherwise the platform's per-user data directory."""
    return Path(os.environ.get("LUNGAI_HOME") or user_data_path("napari-lungai", appauthor=False))
