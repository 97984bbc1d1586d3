"""Users' settings files."""

import json
import os
import subprocess
import sys

from compatibility.support.commands import run_command
from compatibility.support.expectations import assert_keeps_names, assert_matches_release
from compatibility.support.stored_files import read_column_names, read_rows

# A separate process, because a QApplication cannot change platform for the window tests.
PRINT_PACS_FIELDS = """
import json
import napari
from qtpy.QtWidgets import QLineEdit

viewer = napari.Viewer(show=False)
dock, panel = viewer.window.add_plugin_dock_widget("napari-lungai", "PACS")
print(json.dumps([field.text() for field in panel.findChildren(QLineEdit)]))
"""


def test_eligibility_with_released_mapping_and_coefficients_gives_released_risks(released_files):
    run_command("eligibility tables/cohort.csv --map tables/mapping.toml --out eligibility.csv")

    risks = read_rows("eligibility.csv", ["plcom2012_update_risk"])
    assert_matches_release("settings/risks", risks)
    assert_keeps_names("settings/eligibility-columns", read_column_names("eligibility.csv"))


def test_pacs_dock_with_released_settings_shows_url_and_ca_file(released_files):
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "NAPARI_CONFIG": ""}

    output = subprocess.check_output([sys.executable, "-c", PRINT_PACS_FIELDS], env=environment)

    field_texts = json.loads(output.splitlines()[-1])
    assert {"http://127.0.0.1:9/dicom-web", "ca.pem"} <= set(field_texts)
