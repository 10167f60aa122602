"""What every report is: plain data, and a page made from it."""

import html
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from tercet.model.results import figure


class Document(ABC):
    """`data` is the content of the report's JSON file. A notebook shows the page."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self.data: dict[str, Any] = _finite({"tercet": version("tercet"), **facts})

    @cached_property
    def html(self) -> str:
        """One page that needs no network and runs no script."""
        return self._page()

    @property
    def json(self) -> str:
        return json.dumps(self.data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"

    @abstractmethod
    def _page(self) -> str: ...

    def _repr_html_(self) -> str:
        """Frame the page, so that its style keeps to itself."""
        style, page = "width:100%;height:85vh;border:0", html.escape(self.html)
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'


def render(template: str, data: Mapping[str, Any], package: str = "tercet.report") -> str:
    """Fill a package's template, which may extend base.html. All text is escaped."""
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(name, ".") for name in (package, "tercet.report")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["figure"] = lambda value: "none" if value is None else figure(value)
    pages.filters["count"] = "{:,}".format
    return pages.get_template(template).render(data)


def _finite(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    data = data.item() if isinstance(data, np.generic) else data
    return None if isinstance(data, float) and not math.isfinite(data) else data
