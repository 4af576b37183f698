"""The package as users get it: built, and installed away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ["jaxcount", "configs", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]
UV = [sys.executable, "-m", "uv"]

pytestmark = pytest.mark.slow


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def from_wheel(folder):
    # Built from the source distribution, so that this is checked too.
    call(*UV, "build", "--python", sys.executable, "--out-dir", folder / "dist", folder / "source")
    return next((folder / "dist").glob("*.whl"))


def from_git(folder):
    git = ["git", "-C", folder / "source", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        call(*git, *command)
    return f"git+{(folder / 'source').as_uri()}"


@pytest.mark.parametrize("build", [from_wheel, from_git])
def test_the_main_job_runs_from_an_installed_package(build, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    call(*UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, build(tmp_path))
    assert (site / "jaxcount" / "py.typed").exists()

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "import jaxcount; print(jaxcount.__file__)", **outside)
    program = shutil.which("jaxcount", path=site / "bin")
    call(program, "examples", "examples", **outside)
    summary = call(program, "fit", "examples/smoking_3_classes.toml", "--out", "results", **outside)
    assert "1,500" in summary
    assert "<svg" in (page := (tmp_path / "results" / "report.html").read_text("utf-8")) or "<img" in page
