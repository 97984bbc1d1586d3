import pickle

import pytest

from support.disk_faults import run_with_small_temporary_directory
from support.simulated_readers import simulate_aided_study

WRITE_WORKBOOK = """
import pickle, sys
from pathlib import Path
from napari_lungai.core.errors import WriteError
from napari_lungai.io.ratings.rjafroc import write_rjafroc
try:
    write_rjafroc(Path(sys.argv[2]), pickle.loads(Path(sys.argv[1]).read_bytes()))
except WriteError as error:
    print(error)
"""


@pytest.mark.parametrize("case_count", [8, 300], ids=["full on save", "full on append"])
def test_write_rjafroc_full_temporary_directory_raises_write_error(tmp_path, case_count):
    study_path = tmp_path / "study.pickle"
    study_path.write_bytes(
        pickle.dumps(simulate_aided_study(reader_count=3, case_count=case_count))
    )
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    process = run_with_small_temporary_directory(
        tmp_path / "tmp", WRITE_WORKBOOK, study_path, output_directory / "study.xlsx"
    )
    assert "free some space" in process.stdout
    assert process.stderr == ""
    assert list(output_directory.iterdir()) == []
