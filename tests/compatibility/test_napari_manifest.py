"""The command ids and dock titles, which napari keeps in users' settings and scripts."""

from pathlib import Path

import yaml

from compatibility.support.expectations import assert_keeps_names

MANIFEST_PATH = Path(__file__).parents[2] / "napari.yaml"


def test_manifest_keeps_released_ids_and_titles():
    manifest = yaml.safe_load(MANIFEST_PATH.read_text(encoding="utf-8"))
    contributions = manifest["contributions"]

    names = [f"plugin {manifest['name']}"]
    names += [f"command {item['id']}" for item in contributions["commands"]]
    names += [f"dock {item['command']} {item['display_name']}" for item in contributions["widgets"]]
    names += [f"sample {item['command']} {item['key']}" for item in contributions["sample_data"]]
    for reader in contributions["readers"]:
        names += [f"reader {reader['command']} {item}" for item in reader["filename_patterns"]]

    assert_keeps_names("napari-manifest", names)
