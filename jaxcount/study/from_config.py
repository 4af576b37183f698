"""`run_study`: from a study's config to its results."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxcount.study.description import describe_study
from jaxcount.study.results import Study, open_study, write_results
from jaxcount.study.runner import run


def run_study(
    config: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    replications: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    report: bool = True,
    progress: bool | None = None,
) -> Study | None:
    """Run or resume a simulation study, and write its tables and report.

    Parameters
    ----------
    config
        A TOML file, or a mapping with the same keys.
    out
        The study's folder. Batches that it holds are not run again.
    replications
        In place of the config's. More may be added to a finished study.
    shard
        "I/N" runs part I of N, for a job array. The result is None while other parts are unfinished.
    scheduler
        The address of a Dask scheduler whose workers run the batches.
    report
        Whether to write `report.html` beside the tables.
    """
    description, configured = describe_study(config)
    count = configured if replications is None else replications
    if not run(description, count, out, shard, scheduler, device, progress):
        return None
    result = open_study(out, count)
    write_results(result, Path(out).expanduser(), report)
    return result
