"""Groups of people, and the reference group that each is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import capwords

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import BoolArray
from napari_lungai.stats.fairness.estimates import AuditRow

OVERALL_GROUP = "all"
UNKNOWN_GROUP = "unknown"
MAX_GROUP_COUNT = 100
MIN_GROUP_SIZE = 20  # with fewer cancers, a sensitivity's interval can span over 45 points


def is_group_too_small(case_count: int, control_count: int) -> bool:
    """Return whether there are fewer than `MIN_GROUP_SIZE` people with cancer, or without."""
    return bool(min(case_count, control_count) < MIN_GROUP_SIZE)


def format_group_name(group: str) -> str:
    """Format a group label such as "native_hawaiian" as "Native Hawaiian"."""
    return capwords(group.replace("_", " "))


@dataclass(frozen=True)
class Grouping:
    """A partition of a cohort into named groups."""

    name: str
    group_names: list[str]
    group_indices: NDArray[np.intp]
    """Each person's index in `group_names`."""
    reference_indices: dict[int, int]
    """The index of each compared group's reference group."""

    def count_by_group(self, row_mask: BoolArray, *flags: BoolArray) -> NDArray[np.intp]:
        """Count the people in `row_mask`, shape (groups, 2, ...): no and yes for each flag."""
        cells = self.group_indices
        for flag in flags:
            cells = 2 * cells + flag
        counts = np.bincount(cells[row_mask], minlength=len(self.group_names) << len(flags))
        return counts.reshape(-1, *[2] * len(flags))

    def build_base_row(self, group_index: int, case_count: int, control_count: int) -> AuditRow:
        """Return the columns with which every audit row begins."""
        return {
            "by": self.name,
            "group": self.group_names[group_index],
            "people": int(case_count + control_count),
            "cases": int(case_count),
            "too_small": is_group_too_small(case_count, control_count),
        }


def build_overall_grouping(person_count: int) -> Grouping:
    """Put everyone into one group."""
    return Grouping(OVERALL_GROUP, [OVERALL_GROUP], np.zeros(person_count, np.intp), {})


def build_grouping(
    name: str, labels: Sequence[str], has_cancer: BoolArray, reference_group: str | None
) -> Grouping:
    """Group people by `labels`, of which an empty one is unknown and is not compared.

    The reference is `reference_group` if that occurs, else "white" if it is large enough, else the
    group with the most cancers.
    """
    groups = sorted(set(labels), key=lambda label: (not label, label))
    _check_group_count(name, len(groups))
    index_by_label = {label: index for index, label in enumerate(groups)}
    group_indices = np.fromiter(map(index_by_label.__getitem__, labels), np.intp, len(labels))
    known_indices = [index for label, index in index_by_label.items() if label]
    case_counts = np.bincount(group_indices[has_cancer], minlength=len(groups))
    if reference_group and reference_group in index_by_label:
        reference_index = index_by_label[reference_group]
    elif "white" in index_by_label and case_counts[index_by_label["white"]] >= MIN_GROUP_SIZE:
        reference_index = index_by_label["white"]
    else:
        reference_index = max(known_indices, key=lambda index: int(case_counts[index]), default=0)
    references = {index: reference_index for index in known_indices if index != reference_index}
    return Grouping(name, [label or UNKNOWN_GROUP for label in groups], group_indices, references)


def combine_groupings(first: Grouping, second: Grouping) -> Grouping:
    """Cross two groupings. The references are those of `first`, within each group of `second`."""
    name = f"{first.name}+{second.name}"
    second_count = len(second.group_names)
    codes, group_indices = np.unique(
        first.group_indices * second_count + second.group_indices, return_inverse=True
    )
    _check_group_count(name, len(codes))
    index_by_pair = {divmod(code, second_count): index for index, code in enumerate(codes.tolist())}
    references = {
        index: index_by_pair[first.reference_indices[first_index], second_index]
        for (first_index, second_index), index in index_by_pair.items()
        if first_index in first.reference_indices
        and (first.reference_indices[first_index], second_index) in index_by_pair
    }
    groups = [
        f"{first.group_names[first_index]}, {second.group_names[second_index]}"
        for first_index, second_index in index_by_pair
    ]
    return Grouping(name, groups, group_indices, references)


def _check_group_count(name: str, group_count: int) -> None:
    if group_count > MAX_GROUP_COUNT:
        raise Refusal(
            f"{name} makes {group_count} groups; band its values into at most {MAX_GROUP_COUNT}."
        )
