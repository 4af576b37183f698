"""Source trees of jaxcount that new processes can import, to time one against another."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import timing

LAST_RELEASE = "efb3750"


def checked(tree: Path) -> Path:
    """Compiles its bytecode, and makes sure that no installed copy is imported in its place."""
    compileall.compile_dir(tree / "jaxcount", quiet=2)
    printed = timing.cold([sys.executable, "-c", "import jaxcount; print(jaxcount.__file__)"], tree).result
    if Path(printed.strip()).resolve().parents[1] != tree.resolve():
        sys.exit(f"A new process imports {printed.strip()}, and not the jaxcount in {tree}.")
    return tree


@contextmanager
def unpacked(revision: str) -> Iterator[Path]:
    """Only the package, so that both sides run this checkout's benchmarks."""
    archive = subprocess.run(["git", "archive", revision, "jaxcount"], cwd=timing.ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"git cannot unpack {revision}: {archive.stderr.decode().strip()}")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield checked(Path(folder))
