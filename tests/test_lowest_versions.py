"""The oldest dependencies that pyproject.toml allows must work together."""

import os
import sys

import pytest
from test_packaging import ROOT, UV, call

# Those that meet the most libraries.
TESTS = sorted((ROOT / "tests").glob("test_data_*.py"))


@pytest.mark.slow
def test_the_lower_bounds_work(tmp_path):
    call(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
    python = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    install = [*UV, "pip", "install", "--python", python]
    call(*install, "--resolution", "lowest-direct", "--only-binary", ":all:", "-r", ROOT / "pyproject.toml")
    call(*install, "pytest", "pytest-xdist", "hypothesis", "polars")

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    assert "--formula" in call(python, "-m", "jaxcount", "fit", "--help", **options)
    config = ROOT / "configs" / "smoking_3_classes.toml"
    call(python, "-m", "jaxcount", "fit", config, "--starts", 20, "--out", "results", **options)
    assert (tmp_path / "results" / "report.html").stat().st_size > 10_000
    call(python, "-m", "pytest", "-n", 0, "-q", "--tb=short", *TESTS, **options)
