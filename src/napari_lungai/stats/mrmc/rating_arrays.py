"""A reader study's rows as arrays by arm, reader and case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.core.tables.ratings import CaseReading, RatedMark, RatingDataset

IndexArray = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class RatingArrays:
    """Arrays of shape (arms, readers, cases), unless their docstring says otherwise.

    A rating is NaN where there was no reading, and minus infinity where nothing was marked.
    """

    dataset: RatingDataset

    @classmethod
    def from_model_marks(cls, dataset: RatingDataset, shown_only: bool = False) -> "RatingArrays":
        """Treat the model as the only reader of a single arm."""
        marks = [
            RatedMark("", "", mark.case, mark.lesion, mark.rating)
            for mark in dataset.model_marks or ()
            if mark.is_shown or not shown_only
        ]
        readings = [CaseReading("", "", case) for case in dataset.cases]
        return cls(replace(dataset, arms=[""], readers=[""], readings=readings, marks=marks))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.dataset.arms), len(self.dataset.readers), len(self.dataset.cases)

    @cached_property
    def lesion_case_indices(self) -> IndexArray:
        """Each lesion's case, shape (lesions,)."""
        return find_indices(self.dataset.cases, (lesion.case for lesion in self.dataset.lesions))

    @cached_property
    def lesion_weights(self) -> FloatArray:
        """Each lesion's weight, normalized to sum to 1 in its case, shape (lesions,)."""
        weights = np.array([lesion.weight for lesion in self.dataset.lesions], float)
        return np.asarray(weights / self.sum_by_case(weights)[self.lesion_case_indices])

    @cached_property
    def is_diseased(self) -> BoolArray:
        """Whether each case has a lesion, shape (cases,)."""
        return np.bincount(self.lesion_case_indices, minlength=self.shape[2]) > 0

    @cached_property
    def is_read(self) -> BoolArray:
        """Whether each reading is finished. In a study without marks, that needs a case rating."""
        if self.dataset.marks is None:
            return ~np.isnan(self.explicit_case_ratings)
        return ~np.isnan(self._build_reading_array([0.0] * len(self.dataset.readings)))

    @cached_property
    def seconds(self) -> FloatArray:
        return self._build_reading_array([reading.seconds for reading in self.dataset.readings])

    @cached_property
    def explicit_case_ratings(self) -> FloatArray:
        return self._build_reading_array([reading.rating for reading in self.dataset.readings])

    @property
    def is_rated_by_marks(self) -> bool:
        return self.dataset.marks is not None and bool(np.isnan(self.explicit_case_ratings).all())

    @cached_property
    def case_ratings(self) -> FloatArray:
        """The explicit ratings or, in a study that has none, each case's highest mark."""
        if self.is_rated_by_marks:
            return self._compute_max_ratings(self.dataset.marks or ())
        return self.explicit_case_ratings

    @cached_property
    def false_positive_marks(self) -> tuple[tuple[IndexArray, IndexArray, IndexArray], FloatArray]:
        """The arm, reader and case indices, and the ratings, each of shape (marks,)."""
        marks = [mark for mark in self.dataset.marks or () if mark.lesion is None]
        return self.get_reading_indices(marks), np.array([mark.rating for mark in marks], float)

    @cached_property
    def max_fp_ratings(self) -> FloatArray:
        return self._compute_max_ratings(
            [mark for mark in self.dataset.marks or () if mark.lesion is None]
        )

    @cached_property
    def lesion_ratings(self) -> FloatArray:
        """Each lesion's highest mark, shape (arms, readers, lesions)."""
        marks = [mark for mark in self.dataset.marks or () if mark.lesion is not None]
        lesion_keys = [(lesion.case, lesion.name) for lesion in self.dataset.lesions]
        lesion_indices = find_indices(lesion_keys, ((mark.case, mark.lesion) for mark in marks))
        max_ratings = np.full((*self.shape[:2], len(lesion_keys)), -np.inf)
        np.maximum.at(
            max_ratings,
            (*self.get_reading_indices(marks)[:2], lesion_indices),
            [mark.rating for mark in marks],
        )
        return np.where(self.is_read[..., self.lesion_case_indices], max_ratings, np.nan)

    def get_reading_indices(
        self, rows: Sequence[tuple[object, ...]]
    ) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Return the indices of the arm, reader and case with which each row begins."""
        return (
            find_indices(self.dataset.arms, (row[0] for row in rows)),
            find_indices(self.dataset.readers, (row[1] for row in rows)),
            find_indices(self.dataset.cases, (row[2] for row in rows)),
        )

    def sum_by_reading(
        self,
        reading_indices: tuple[IndexArray, IndexArray, IndexArray],
        values: FloatArray | BoolArray,
    ) -> FloatArray:
        """Sum `values` by reading. An unfinished reading sums to 0."""
        sums = np.zeros(self.shape)
        np.add.at(sums, reading_indices, values)
        return np.where(self.is_read, sums, 0.0)

    def sum_by_case(self, lesion_values: FloatArray | BoolArray) -> FloatArray:
        """Sum a last axis of lesions into one of cases."""
        sums = np.zeros((*lesion_values.shape[:-1], self.shape[2]))
        np.add.at(sums.T, self.lesion_case_indices, lesion_values.T)
        return sums

    @cached_property
    def _reading_indices(self) -> tuple[IndexArray, IndexArray, IndexArray]:
        return self.get_reading_indices(self.dataset.readings)

    def _build_reading_array(self, values: Sequence[float | None]) -> FloatArray:
        table = np.full(self.shape, np.nan)
        table[self._reading_indices] = np.array(values, float)
        return table

    def _compute_max_ratings(self, marks: Sequence[RatedMark]) -> FloatArray:
        max_ratings = np.full(self.shape, -np.inf)
        np.maximum.at(max_ratings, self.get_reading_indices(marks), [mark.rating for mark in marks])
        return np.where(self.is_read, max_ratings, np.nan)


def find_indices(known_names: Sequence[object], names: Iterable[object]) -> IndexArray:
    """Return the index in `known_names` of each of `names`."""
    index_by_name = {name: index for index, name in enumerate(known_names)}
    return np.fromiter(map(index_by_name.__getitem__, names), np.intp)


def is_positive_rating(ratings: FloatArray, threshold: float | None) -> BoolArray:
    """Return whether each rating reaches `threshold` or, without one, is a mark at all."""
    return np.isfinite(ratings) if threshold is None else ratings >= threshold
