"""How a result shows itself at a prompt or in a notebook."""

from importlib import import_module
from typing import Any


class Displayed:
    """The report's code does the drawing. It is imported on first use, since it stands above the results."""

    def __repr__(self) -> str:
        return str(_notebook().as_text(self))

    def _repr_html_(self) -> str:
        return str(_notebook().as_html(self))

    def plot(self) -> Any:
        """The Plotly figure that the report draws of this result."""
        return _notebook().figure(self)


def _notebook() -> Any:
    return import_module("capwise.report.notebook")
