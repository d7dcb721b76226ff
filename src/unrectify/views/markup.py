"""HTML, by templates that escape everything they are given."""

import functools

import jinja2

from unrectify.support.summary import Presentable
from unrectify.views.wording import is_numeric, show, show_as


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unrectify.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": show, "show_as": show_as}
    environment.tests["numeric"] = is_numeric
    return environment


def result_as_html(result: Presentable) -> str:
    """For notebooks."""
    return templates().get_template("notebook.html").render(summary=result.summary())
