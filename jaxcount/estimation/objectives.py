"""The objective that suits a model."""

from collections.abc import Sequence

from jaxcount.estimation.chunks import make_chunks
from jaxcount.estimation.devices import Device
from jaxcount.estimation.objective import Objective
from jaxcount.estimation.sites import SiteObjective
from jaxcount.estimation.tiles import make_tiled_chunks
from jaxcount.model.layout import Layout
from jaxcount.model.samples import Sample


def make_objectives(
    layout: Layout, samples: Sequence[Sample], device: Device, room: int = 0, reduce: bool = True
) -> list[Objective]:
    """Their programs also serve any such model with up to `room` classes."""
    kind, place = (SiteObjective, make_tiled_chunks) if layout.inner else (Objective, make_chunks)
    each = zip(samples, place(layout, samples, device, room, reduce), strict=True)
    return [kind(layout, sample, device, chunks) for sample, chunks in each]
