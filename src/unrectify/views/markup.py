"""HTML, by templates that escape everything they are given."""

import functools
import re

import jinja2
from markupsafe import Markup

from unrectify.support.summary import Presentable
from unrectify.views.wording import is_numeric, show, show_as

# A browser may end a line at the minus of an exponent.
_WITH_EXPONENT = re.compile(r"(-?\d[\d.]*e[-+]\d+)")
_COMMAND = re.compile(r"`(unrectify [a-z -]+)`")


def prose(value: object) -> Markup:
    """The ``value`` as escaped text, with numbers kept whole and our commands set as code."""
    parts = _WITH_EXPONENT.split(show(value))
    whole = Markup('<span class="whole">{}</span>')
    text = Markup().join(whole.format(part) if i % 2 else part for i, part in enumerate(parts))
    return Markup(_COMMAND.sub(r"<code>\1</code>", str(text)))


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unrectify.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": show, "show_as": show_as, "prose": prose}
    environment.tests["numeric"] = is_numeric
    return environment


def result_as_html(result: Presentable) -> str:
    """For notebooks."""
    return templates().get_template("notebook.html").render(summary=result.summary())
