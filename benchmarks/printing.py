"""Markdown tables that appear row by row, and what they were measured on."""

import argparse
import os
import platform
import re
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.timing import cores


def parser_with_names(description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", type=known, help=f"all by default: {', '.join(names)}")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def print_machine(*packages: str) -> None:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    names = ("jaxcount", "jax", "jaxlib", "numpy", "pandas", *packages)
    versions = [f"{name} {found.version}" for name in names for found in _installed(name)]
    print(
        f"{named[1] if named else platform.machine()}, {cores()} cores, {memory:.0f} GB, {platform.system()}."
    )
    print(f"Python {platform.python_version()}, {', '.join(versions)}.", flush=True)


def _installed(name: str) -> list[metadata.Distribution]:
    return list(metadata.distributions(name=name))[:1]


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: Any) -> None:
    print("|", " | ".join(str(cell).replace("|", r"\|") for cell in cells), "|", flush=True)


def figure(value: float) -> str:
    """Three significant digits, or all of a large number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float, compiled: bool = False) -> str:
    return f"{figure(seconds)} s" + " (compiled)" * compiled


def loglik(fit: Any) -> str:
    return f"{fit.loglik:.2f}" + " (not converged)" * (not fit.converged)


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def proportion(hits: int, trials: int, nominal: float) -> tuple[str, bool]:
    """A rate with the Monte Carlo error that it has if `nominal` is true; and whether it is within 1.96."""
    rate, error = hits / trials, (nominal * (1 - nominal) / trials) ** 0.5
    return f"{100 * rate:.1f}% ({100 * error:.1f})", abs(rate - nominal) <= 1.96 * error
