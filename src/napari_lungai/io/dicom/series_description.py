"""Classification of a series by its description, body part and image type."""

import re

NON_THORACIC_BODY_PARTS = {
    "HEAD",
    "BRAIN",
    "SKULL",
    "FACE",
    "ORBIT",
    "JAW",
    "MAXILLA",
    "SINUS",
    "PELVIS",
    "HIP",
    "EXTREMITY",
    "LEG",
    "KNEE",
    "ANKLE",
    "FOOT",
    "ELBOW",
    "WRIST",
    "HAND",
    "LSPINE",
}
"""Values of Body Part Examined that exclude a study; `is_possibly_chest` only ranks its series.

The neck and the abdomen are absent, because a scan of several regions is often coded as either.
"""
_CHEST_PATTERN = re.compile(r"chest|thora(?!\w*[ _-]*spine)|t[oó]rax|lung|pulmo", re.IGNORECASE)
_OTHER_BODY_PART_PATTERN = re.compile(
    r"head|brain|skull|neck|abd|pelvi|spine|heart|cardi", re.IGNORECASE
)
_PROJECTION_PATTERN = re.compile(r"(?<![a-z])(mip|minip|max_ip|min_ip)(?![a-z])", re.IGNORECASE)


def is_possibly_chest(description: str, body_part: str) -> bool:
    """Return False if the series names another body part and not the chest.

    The description takes precedence, because all series of a protocol get the same body part.
    """
    for text in (description, body_part):
        if _CHEST_PATTERN.search(text):
            return True
        if _OTHER_BODY_PART_PATTERN.search(text):
            return False
    return True


def is_projection(description: str, image_type: str) -> bool:
    """Return whether the series is a MIP or MinIP, on which nodules cannot be measured."""
    return bool(_PROJECTION_PATTERN.search(f"{description} {image_type}"))
