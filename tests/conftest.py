import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from shapes import check_shapes

_SHAPES_CHECKED = [
    *(f"jaxcount.likelihood.{name}" for name in ("matrices", "mixture", "modes", "persons", "predictors")),
    *(f"jaxcount.likelihood.{name}" for name in ("quadrature", "squares", "terms")),
    *(f"jaxcount.estimation.{name}" for name in ("em", "expectation", "lanes")),
]


def pytest_addoption(parser):
    parser.addoption("--gpu-tuning", action="store_true", help="tune the CPU's programs as a card's are")


def pytest_configure(config):
    """One compile cache for this run's workers and child processes, and never the user's own."""
    if "JAXCOUNT_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxcount-tests-")
        os.environ["JAXCOUNT_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)
    from jaxcount.estimation import devices, maximise, programs  # noqa: F401

    check_shapes(_SHAPES_CHECKED)
    programs.RANK_PROMOTION = "raise"
    if config.getoption("--gpu-tuning"):
        tuning = replace(devices.GPU, most_lanes=16, narrowings=(1, 4))
        devices.tuning_of = lambda platform: tuning


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which are not ours to ship."""
    folder = Path(os.environ.get("JAXCOUNT_SHARED", Path(__file__).parents[2] / "shared")) / "data"
    if not folder.is_dir():
        pytest.skip("no shared data; set JAXCOUNT_SHARED")
    return folder
