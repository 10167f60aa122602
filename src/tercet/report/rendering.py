"""Templates to pages, for every report."""

import html
from collections.abc import Mapping
from typing import Any

from tercet.model.results import figure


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


def framed(page: str) -> str:
    """Return the page as a notebook can show it, with its style kept to itself."""
    style = "width:100%;height:85vh;border:0"
    return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
