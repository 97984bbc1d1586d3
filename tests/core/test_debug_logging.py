import logging

import pytest

from napari_lungai.core.debug_logging import PACKAGE_LOGGER_NAME, configure_debug_logging


@pytest.fixture(autouse=True)
def isolated_logger(monkeypatch):
    logger = logging.getLogger(PACKAGE_LOGGER_NAME)
    level = logger.level
    monkeypatch.setattr(logger, "handlers", [])
    yield
    logger.setLevel(level)


@pytest.mark.parametrize(("value", "expected_count"), [("1", 1), ("0", 0), ("", 0)])
def test_configure_debug_logging_called_twice_logs_once_if_enabled(
    monkeypatch, capsys, value, expected_count
):
    monkeypatch.setenv("LUNGAI_DEBUG", value)
    configure_debug_logging()
    configure_debug_logging()
    logging.getLogger("napari_lungai.io").debug("own record")
    logging.getLogger("pydicom").debug("other record")
    error_output = capsys.readouterr().err
    assert error_output.count("own record") == expected_count
    assert "other record" not in error_output
