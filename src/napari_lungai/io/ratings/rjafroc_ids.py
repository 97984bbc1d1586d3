"""Reader and modality IDs that RJafroc's `DfReadDataFile` assigns to the right ratings.

RJafroc 2.1.3 indexes its rating arrays by the order of the IDs in the TRUTH sheet. It labels them
by first appearance in the FP sheet, sorted by modality and reader in R's locale. The two orders
must therefore be equal.
"""

from collections.abc import Sequence
from dataclasses import replace

from napari_lungai.core.tables.ratings import RatingDataset
from napari_lungai.io.ratings.table_parsing import sanitize_names


def build_ids(names: Sequence[str]) -> dict[str, str]:
    """Map each name to an ID whose zero-padded prefix sorts in list order in every locale."""
    sanitized_names = sanitize_names(names, "RJafroc")
    return {
        name: _format_prefix(number, len(sanitized_names)) + sanitized_name
        for number, (name, sanitized_name) in enumerate(sanitized_names.items(), start=1)
    }


def remove_id_prefixes(dataset: RatingDataset) -> RatingDataset:
    """Undo `build_ids`. `dataset` is returned unchanged unless all of its IDs have the prefixes."""
    arms = _parse_ids(dataset.arms)
    readers = _parse_ids(dataset.readers)
    if arms is None or readers is None:
        return dataset
    readings = [
        reading._replace(arm=arms[reading.arm], reader=readers[reading.reader])
        for reading in dataset.readings
    ]
    marks = dataset.marks and [
        mark._replace(arm=arms[mark.arm], reader=readers[mark.reader]) for mark in dataset.marks
    ]
    return replace(
        dataset,
        arms=list(arms.values()),
        readers=list(readers.values()),
        readings=readings,
        marks=marks,
    )


def _parse_ids(ids: Sequence[str]) -> dict[str, str] | None:
    names = {
        prefixed: prefixed.removeprefix(_format_prefix(number, len(ids)))
        for number, prefixed in enumerate(sorted(ids), start=1)
    }
    all_prefixed = all(name and name != prefixed for prefixed, name in names.items())
    return names if all_prefixed and len(set(names.values())) == len(ids) else None


def _format_prefix(number: int, count: int) -> str:
    return f"{number:0{len(str(count))}}_"
