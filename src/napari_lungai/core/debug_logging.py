"""The `LUNGAI_DEBUG` switch.

Modules log through `logging.getLogger(__name__)`. A record may hold counts, shapes, durations and
exception types, but no patient name, ID, date, UID or path of a scan.
"""

import logging
import os

DEBUG_VARIABLE = "LUNGAI_DEBUG"
PACKAGE_LOGGER_NAME = "napari_lungai"
_HANDLER_NAME = "lungai-debug"
_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def is_debug_enabled() -> bool:
    """Return whether `LUNGAI_DEBUG` is set to anything but an empty string or `0`."""
    return os.environ.get(DEBUG_VARIABLE, "") not in ("", "0")


def configure_debug_logging() -> None:
    """Send the package's debug log to standard error if `LUNGAI_DEBUG` is set.

    Other libraries' loggers are left alone, because their records can hold patient identifiers.
    Repeated calls add no second handler.
    """
    if not is_debug_enabled():
        return
    logger = logging.getLogger(PACKAGE_LOGGER_NAME)
    logger.setLevel(logging.DEBUG)
    if any(handler.name == _HANDLER_NAME for handler in logger.handlers):
        return
    handler = logging.StreamHandler()
    handler.name = _HANDLER_NAME
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    logger.addHandler(handler)
