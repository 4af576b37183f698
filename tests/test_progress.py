import io
import sys
import threading

import pytest
from catalogue import data

import jaxcount as jc
from jaxcount.report import log
from jaxcount.report.progress import progress_bar


def test_slow_work_is_logged_while_it_runs(monkeypatch):
    seen = threading.Event()

    class Stream(io.StringIO):
        def write(self, text):
            if text.endswith("] Starts: 1,200 of 2,000\n"):
                seen.set()

    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr(log, "_PATIENCE", 0.01)
    monkeypatch.setattr(log, "_REPEAT", 0.01)
    with progress_bar(None) as report:
        report("Starts", 2000, 700)
        report("Starts", 2000, 500)
        assert seen.wait(60)


@pytest.mark.parametrize("progress, patience", [(None, 3600), (False, 0.001)])
def test_short_or_silenced_work_logs_nothing(monkeypatch, capsys, progress, patience):
    monkeypatch.setattr(log, "_PATIENCE", patience)
    jc.enumerate_classes("y ~ time", data("three_classes"), 1, rivals=False, progress=progress)
    assert capsys.readouterr() == ("", "")


def test_an_enumeration_names_its_models_in_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(log, "_PATIENCE", 3600)
    monkeypatch.setattr(log._Log, "update", lambda self, *line: setattr(self, "latest", line) or self.write())
    jc.enumerate_classes("y ~ time", data("three_classes"), [1, 2], subject="id", rivals=False, starts=20)
    out, err = capsys.readouterr()
    assert not out
    assert "Model 2 of 2 (poisson, K = 2)" in err
    assert err.endswith("Finished 2 models\n")
    assert not {"\r", "\x1b"} & set(err)


def test_a_closed_log_costs_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    with progress_bar(True) as report:
        report("Starts", 2, 1)
