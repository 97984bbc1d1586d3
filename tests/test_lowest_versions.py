"""The lower bounds in pyproject.toml can be installed together, and the product works on them."""

import os
import site
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT_DIRECTORY = Path(__file__).parents[1]
REUSED_PACKAGES = ("torch", "torchvision")
"""These are several gigabytes, so the installed versions stand in for the lowest."""
# File formats, servers, networks, statistics, reports and the window.
SELECTED_TESTS = (
    "tests/cli/test_commands.py",
    "tests/cli/test_serve.py",
    "tests/compatibility",
    "tests/io/dicom/test_scan_reader.py",
    "tests/io/pacs",
    "tests/io/ratings",
    "tests/io/tables",
    "tests/io/volumes",
    "tests/reader_study/test_packets.py",
    "tests/report/test_radiology_report.py",
    "tests/viewer/test_export_import.py",
)


def list_lowest_requirements():
    """Return `name==version` for the lower bound of each dependency."""
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text("utf-8"))["project"]
    pins = []
    for requirement in map(Requirement, project["dependencies"]):
        (version,) = (item.version for item in requirement.specifier if item.operator == ">=")
        if requirement.name not in REUSED_PACKAGES:
            pins.append(f"{requirement.name}=={version}")
    return pins


@pytest.mark.large
def test_lowest_allowed_versions_install_and_pass_selected_tests(tmp_path):
    venv.create(tmp_path)
    paths = sysconfig.get_paths("venv", {"base": tmp_path, "platbase": tmp_path})
    # The current environment follows the new one on sys.path, and supplies whatever is not pinned.
    search_paths = [str(PROJECT_DIRECTORY / "src"), *site.getsitepackages()]
    Path(paths["purelib"], "current.pth").write_text("\n".join(search_paths))
    python = Path(paths["scripts"], "python")
    install_options = ["-q", "--no-compile", "--only-binary=:all:"]
    subprocess.run(
        [python, "-m", "pip", "install", *install_options, *list_lowest_requirements()], check=True
    )
    environment = os.environ | {
        "LUNGAI_TEST_LARGE": "",
        "PYTHONDONTWRITEBYTECODE": "",
        # The current environment advertises plugins that the lower versions lack.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    test_options = ["-p", "pytestqt.plugin", "-q", "--tb=short", "--show-capture=no"]
    subprocess.run(
        [python, "-m", "pytest", *test_options, *SELECTED_TESTS],
        check=True,
        cwd=PROJECT_DIRECTORY,
        env=environment,
    )
