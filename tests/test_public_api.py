import re
from pathlib import Path

import napari_lungai

REFERENCE_PAGE_PATH = Path(__file__).parents[1] / "docs/api.md"


def test_reference_page_every_public_name_has_an_entry():
    entries = set(re.findall(r"^::: (\S+)", REFERENCE_PAGE_PATH.read_text("utf-8"), re.MULTILINE))
    exports = [getattr(napari_lungai, name) for name in napari_lungai.__all__]
    assert exports
    assert {f"{export.__module__}.{export.__name__}" for export in exports} <= entries
