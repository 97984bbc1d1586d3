"""Running `lungai` in the test process."""

import io
import json
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest

from compatibility.internals import run_main


def run_command(command_line: str, expected_status: int = 0) -> str:
    """Run `lungai` with the space-separated `command_line`, and return its standard output."""
    output = io.StringIO()
    with (
        patch.object(sys, "argv", ["lungai", *command_line.split()]),
        redirect_stdout(output),
        pytest.raises(SystemExit) as exit_info,
    ):
        run_main()
    assert exit_info.value.code == expected_status, command_line
    return output.getvalue()


def run_json_command(command_line: str):
    """Run `lungai` with `command_line` and `--json`, and return the parsed output."""
    return json.loads(run_command(f"{command_line} --json"))
