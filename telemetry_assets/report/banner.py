"""The warning at the top of a stored report that is no longer current."""

import html
import re

_SLOT = re.compile(rb'<div id="standing">.*?</div>', re.DOTALL)


def with_banner(page: bytes, warning: str | None) -> bytes:
    alert = f'<p role="alert">{html.escape(warning.replace("`", ""))}</p>' if warning else ""
    return _SLOT.sub(lambda _: f'<div id="standing">{alert}</div>'.encode(errors="replace"), page, count=1)
