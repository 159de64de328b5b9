"""What every page shares: the templates, and the rules that keep data from becoming markup."""

import json
import math
import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts

# Plotly reads a little HTML in any text. Only these keys hold our own.
_TEMPLATE_KEYS = ("hovertemplate", "texttemplate")


def _as_text(item: Any) -> Any:
    if isinstance(item, str):
        return item.replace("&", "&amp;").replace("<", "&lt;").replace("&lt;br>", "<br>")
    if isinstance(item, dict):
        return {key: value if key in _TEMPLATE_KEYS else _as_text(value) for key, value in item.items()}
    if isinstance(item, list):
        with suppress(TypeError, OverflowError):  # Most lists hold finite numbers alone.
            if math.isfinite(sum(filter(None, item))):
                return item
        return [_as_text(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def _figure_json(figure: dict[str, Any]) -> Markup:
    return Markup(json.dumps(_as_text(figure), separators=(",", ":")).replace("<", "\\u003c"))


def _prose(text: str | None) -> Markup:
    """Escape a sentence, and set what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text or ""))))


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return words.figure(value, 4) if math.isfinite(value) else "–"
    return "–" if value is None else str(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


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
    environment.filters |= {"figure_json": _figure_json, "prose": _prose, "cell": _cell}
    environment.tests["numeric"] = _is_number
    environment.globals |= {"words": words, "plotly": _plotly, "colours": list(charts.COLOURS)}
    return environment


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(**content)
