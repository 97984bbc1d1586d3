"""The commands, their parameters and their `--json` keys. Later versions may only add to them."""

import pytest

from compatibility.internals import get_root_command
from compatibility.support.commands import run_command, run_json_command
from compatibility.support.expectations import (
    assert_keeps_names,
    assert_matches_release,
    collect_key_paths,
    load_expected,
)
from compatibility.support.fake_pacs_server import serve_fake_pacs

# `benchmark --json` is in test_benchmark.py.
JSON_COMMANDS = {
    "info": "info scans/current",
    "info-list": "info scans/current --list",
    "study-status": "study status study",
    "study-analyze": "study analyze study",
    "evaluate-detection": "evaluate detection tables/marks.csv --reference tables/reference.csv "
    "--scans tables/scans.csv --by size --versus tables/other-marks.csv",
    "evaluate-panel": "evaluate panel tables/reader-marks.csv --scans tables/scans.csv "
    "--system tables/marks.csv",
    "evaluate-segmentation": "evaluate segmentation tables/masks "
    "--reference tables/reference-masks --versus tables/other-masks",
    "evaluate-malignancy": "evaluate malignancy benchmark-inputs/scores.csv "
    "--reference benchmark-inputs/labels.csv",
    "evaluate-readers": "evaluate readers tables/ratings.csv --threshold 3 --effect 0.05",
}


def list_commands(command, name="lungai"):
    """Return the leaf commands under `command` by their full names."""
    if not hasattr(command, "commands"):
        return {name: command}
    commands = {}
    for subcommand_name, subcommand in command.commands.items():
        commands |= list_commands(subcommand, f"{name} {subcommand_name}")
    return commands


def list_spellings(command, is_required_only=False):
    """Return how each parameter of `command` can be given, one string for each capability."""
    spellings = []
    argument_count = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            argument_count += 1
            names = [f"argument {argument_count}"]
        else:
            suffix = "" if parameter.is_flag else " VALUE"
            names = [name + suffix for name in (*parameter.opts, *parameter.secondary_opts)]
        if is_required_only:
            if parameter.required:
                spellings.append(names[0])
            continue
        spellings += names
        if parameter.multiple or parameter.nargs == -1:
            spellings.append(f"{names[0]} repeated")
        if parameter.envvar:
            spellings.append(f"{names[0]} from {parameter.envvar}")
    return spellings


def test_commands_keep_released_parameters():
    commands = list_commands(get_root_command())

    names = [
        f"{name}: {spelling}"
        for name, command in commands.items()
        for spelling in list_spellings(command)
    ]

    assert_keeps_names("command-line/parameters", names)


def test_commands_require_no_additional_parameter():
    commands = list_commands(get_root_command())

    for name, released in load_expected("command-line/required").items():
        assert set(list_spellings(commands[name], is_required_only=True)) <= set(released), name


@pytest.mark.parametrize("name", JSON_COMMANDS)
def test_json_output_keeps_released_keys(released_files, name):
    output = run_json_command(JSON_COMMANDS[name])

    assert_keeps_names(f"command-line/json-{name}", collect_key_paths(output))


def test_json_output_of_pacs_search_keeps_released_keys(monkeypatch):
    with serve_fake_pacs() as url:
        monkeypatch.setenv("LUNGAI_PACS_URL", url)
        output = {
            "studies": run_json_command("pacs search"),
            "series": run_json_command("pacs search --study 1.9"),
        }

    assert_keeps_names("command-line/json-pacs-search", collect_key_paths(output))


def test_info_of_released_scan_gives_released_grid(released_files):
    assert_matches_release("command-line/info", run_json_command("info scans/current"))


def test_refusal_exits_with_status_2_and_empty_output(released_files):
    assert run_command("info scans/invalid.nii.gz", expected_status=2) == ""
