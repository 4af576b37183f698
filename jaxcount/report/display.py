"""How a result shows itself."""

from jaxcount.report.summary import Summary


class ShownAsSummary:
    """Text in a terminal, and HTML in a notebook."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
