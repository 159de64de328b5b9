"""Ways to open a page in a browser, and to compare what it shows with what was stored."""

import csv
import io
import json
import os
from pathlib import Path

import pytest

from telemetry_assets_tests import servers

CHECKS = (Path(__file__).parent / "checks.js").read_text()
# Playwright cannot drive Debian's Firefox, so the page runs the checks itself and prints the result with `dump`.
_SELF_TEST = """<script>const faults = []; addEventListener("error", (error) => faults.push(error.message));
addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
addEventListener("load", async () => {
  const result = { faults };
  try {
    document.querySelectorAll(`details.section:not(${SECTION})`).forEach((other) => other.remove());
    panels.splice(0, Infinity, ...document.querySelectorAll(".panel"));
    document.querySelector("nav").remove();
    await checks.openEverything();
    result.empty = checks.emptyCharts();
    result.tables = await checks.tables(SECTION);
    document.querySelector(`${SECTION} td a`).click();
    await checks.until(() => document.querySelector("dialog[open] .js-line"));
    result.selected = !!document.querySelector("dialog[open] .js-line");
  } catch (error) { faults.push(String(error)); }
  dump(`\\nRESULT ${JSON.stringify(result)} END\\n`);
});</script>"""
_PREFERENCES = {
    "browser.dom.window.dump.enabled": True,
    # The test needs no network, so Firefox's own services get none.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


def opened(browser, path, width=1280, theme="light", everything=False):
    """The page once it is drawn. Its `faults` are script errors and network requests."""
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=theme)
    page.set_default_timeout(180_000)
    page.faults = []
    page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or page.faults.append(r.url))
    page.add_init_script(CHECKS)
    page.goto(path.as_uri())
    if everything:
        page.evaluate("checks.openEverything()")
    page.wait_for_selector("body[data-ready]")
    return page


def in_firefox(report, section, folder):
    """Draw one section of a report, use its tables, and select a name."""
    program, page, log = servers.require("firefox-esr", "firefox-esr"), folder / "page.html", folder / "log"
    added = f"<script>const SECTION = {json.dumps(section)};{CHECKS}</script>{_SELF_TEST}</head>"
    page.write_text(report.read_text().replace("</head>", added, 1))
    (profile := folder / "profile").mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", profile, page.as_uri()]
    with servers.running(
        command, log, lambda: " END\n" in log.read_text(), env=os.environ | {"HOME": str(folder)}
    ):
        return json.loads(log.read_text().partition("\nRESULT ")[2].partition(" END\n")[0])


def parsed(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def _is_same(field, value):
    if isinstance(value, bool):
        return field == ("yes" if value else "no")
    if isinstance(value, int | float):
        return float(field) == value
    return field in (value or "", f"'{value}")


def assert_same_table(shown, stored):
    """`shown` is from `checks.tables`. Its download is the stored table, and each column of numbers sorts."""
    header, *rows = parsed(shown["csv"])
    assert (header, len(rows)) == (stored.header, stored.total), stored.title
    values = json.loads(bytes(stored.cells))
    for row, cells in zip(rows, values, strict=True):
        assert all(_is_same(*pair) for pair in zip(row or [""], cells, strict=True)), (stored.title, row)
    for at, column in enumerate(zip(*values, strict=True)):
        if numbers := sorted(value for value in column if type(value) in (int, float)):
            for texts, expected in zip(shown["sorted"][str(at)], (numbers, numbers[::-1]), strict=True):
                top = [float(text.replace(",", "")) for text in texts[: len(numbers)]]
                assert top and top == pytest.approx(expected[: len(top)], rel=1e-3), (
                    stored.title,
                    header[at],
                )
