"""Reading stored files without the code under test."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path


def read_json(path: str | Path):
    return json.loads(Path(path).read_bytes())


def parse_cell(text: str) -> float | str:
    """Return `text` as a number if it is one, so that the number's formatting does not matter."""
    try:
        return float(text)
    except ValueError:
        return text


def read_rows(path: str | Path, columns: list[str] | None = None) -> list[dict]:
    """Return the rows of a CSV file, restricted to `columns` if given."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [{column: parse_cell(row[column]) for column in columns or row} for row in rows]


def read_column_names(path: str | Path) -> list[str]:
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return next(csv.reader(file))


def read_events(store_path: str | Path) -> list[dict]:
    """Return the rows of a store's `events` table in insertion order, with `data` parsed."""
    with closing(sqlite3.connect(store_path)) as connection:
        connection.row_factory = sqlite3.Row
        rows = connection.execute("SELECT * FROM events ORDER BY rowid").fetchall()
    return [{**row, "data": json.loads(row["data"])} for row in rows]


def list_files(directory: str | Path) -> list[str]:
    """Return the sorted relative paths of all files under `directory`."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)
