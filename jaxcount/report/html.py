"""Sections as HTML. The templates escape all text."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from jaxcount.report.document import Picture, Section

if TYPE_CHECKING:
    import jinja2
    from matplotlib.figure import Figure

_DPI = 200
_PIXELS_AN_INCH = 110


def as_fragment(title: str, sections: Sequence[Section]) -> str:
    """For a notebook, whose colours and fonts it keeps."""
    return _templates().get_template("fragment.html").render(title=title, sections=sections)


def as_page(title: str, sections: Sequence[Section]) -> str:
    """One file that loads nothing else."""
    return _templates().get_template("page.html").render(title=title, sections=sections)


def picture(title: str, figure: "Figure") -> Picture:
    """As PNG, whose size does not grow with the number of points drawn."""
    from jaxcount.report.figures.canvas import panel_columns

    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=_DPI)
    width, height = (round(inches * _PIXELS_AN_INCH) for inches in figure.get_size_inches())
    source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return Picture(title, source, width, height, wide=panel_columns(figure.axes) > 1)


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcount.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    return templates
