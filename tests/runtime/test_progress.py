import logging

import pytest

from scalable_isomap.runtime.progress import Progress


@pytest.mark.parametrize("verbose", [False, True])
def test_messages_are_logged_and_printed_only_if_verbose(verbose, caplog, capsys):
    with caplog.at_level(logging.INFO, "scalable_isomap"):
        Progress(verbose).log_message("100% done")
    assert caplog.record_tuples == [("scalable_isomap", logging.INFO, "100% done")]
    assert capsys.readouterr().err == ("100% done\n" if verbose else "")


@pytest.mark.parametrize("logger_name", ["", "scalable_isomap"])
@pytest.mark.parametrize("logger_level", [logging.INFO, logging.WARNING])
@pytest.mark.parametrize("handler_level", [logging.NOTSET, logging.WARNING])
def test_verbose_shows_a_step_once_under_any_logging_configuration(
    logger_name, logger_level, handler_level, caplog, capsys, monkeypatch
):
    handler = logging.StreamHandler()
    handler.setLevel(handler_level)
    monkeypatch.setattr(logging.getLogger(logger_name), "handlers", [handler])
    with caplog.at_level(logger_level, logger_name), Progress(verbose=True).track_step("searching"):
        pass
    assert capsys.readouterr().err.count("searching: ") == 1
