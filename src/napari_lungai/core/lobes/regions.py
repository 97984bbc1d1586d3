"""The label values of a lobe map."""

from enum import IntEnum

from napari_lungai.core.lung_anatomy import Lobe, Side


class LobeLabel(IntEnum):
    """A lobe, or a whole lung that was not divided. The values are those of exported files."""

    RIGHT_UPPER_LOBE = 1
    RIGHT_MIDDLE_LOBE = 2
    RIGHT_LOWER_LOBE = 3
    LEFT_UPPER_LOBE = 4
    LEFT_LOWER_LOBE = 5
    RIGHT_LUNG = 6
    LEFT_LUNG = 7

    @classmethod
    def from_parts(cls, side: Side, lobe: Lobe | None = None) -> "LobeLabel":
        """Return the `lobe` of `side`, or that whole lung."""
        return cls[f"{side}_{lobe}_lobe".upper() if lobe else f"{side}_lung".upper()]

    @property
    def side(self) -> Side:
        return "right" if self.name.startswith("RIGHT") else "left"

    @property
    def display_name(self) -> str:
        return self.name.replace("_", " ").capitalize()
