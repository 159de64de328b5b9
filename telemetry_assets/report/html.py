"""What every page shares: the templates, and the rules that keep data from becoming markup."""

import base64
import gzip
import re
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import MAX_ROWS

_MAX_PLAIN_BYTES = 50_000
_CODE = r"(?<!\w)`(?P<code>[^`]+)`(?!\w)"


def _json(content: Any) -> Markup:
    """JSON that cannot end the script element which holds it. NaN becomes null."""
    return Markup(msgspec.json.encode(content, enc_hook=float).decode().replace("<", "\\u003c"))


def _data(content: Any) -> Markup:
    """An element for the page's `load`. Large data is compressed, so that whole tables fit in a report."""
    text = _json(content)
    if len(text) <= _MAX_PLAIN_BYTES:
        return Markup('<script type="application/json">{}</script>').format(text)
    packed = base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()
    return Markup(f'<script type="application/gzip">{packed}</script>')


@pass_context
def _prose(context: Context, text: str | None) -> Markup:
    """Escape a sentence, and set what stands between backticks as code, except in the page's `literal` names."""
    safe = str(escape(text or ""))
    for name in context.get("literal", ()):
        safe = safe.replace(escape(name), str(escape(name)).replace("`", "&#96;"))
    return Markup(re.sub(_CODE, r"<code>\g<code></code>", safe))


def _cost(value: float, unit: str | None) -> str:
    """Energy and carbon are in the unit that the sentences use for that amount."""
    if unit and unit.startswith("kg ") and value < 1:
        return words.amount(1000 * value, unit.removeprefix("k"))
    return words.energy(value * 3.6e6) if unit == "kWh" else words.amount(value, unit)


@cache
def _plotly() -> Markup:
    return Markup((files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("telemetry_assets.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"json": _json, "data": _data, "prose": _prose, "cost": _cost}
    environment.globals |= {
        "words": words,
        "plotly": _plotly,
        "colours": list(charts.COLOURS),
        "max_rows": MAX_ROWS,
    }
    return environment


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(**content)
