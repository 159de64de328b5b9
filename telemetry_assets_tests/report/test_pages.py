import csv
import json

import pytest

import telemetry_assets
from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets.report import server
from telemetry_assets.report.publish import write_overview
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import at, every, meter, reply, series, write

# For each chart: its title, whether any of its traces has a value, and whether anything was drawn.
EVERY_CHART = """async () => {
  const filled = (data) => Array.isArray(data) ? data.some(filled) : data !== null && data !== undefined;
  return [...document.querySelectorAll('.panel')].flatMap((panel) =>
    [...panel.querySelectorAll('script')].map((script, index) => {
      const traces = JSON.parse(script.textContent).data;
      const marks = '.point, .js-line, .js-fill, .hm image, .box, .violin, .slice, .contour';
      return {
        title: panel.querySelectorAll('.anchor')[index].id,
        values: traces.some((trace) => ['x', 'y', 'z', 'r', 'values', 'median'].some((key) => filled(trace[key]))),
        drawn: panel.querySelector(marks) !== null,
        reading: panel.querySelectorAll('figcaption')[index].textContent.trim().length > 0,
      };
    }));
}"""


def opened(browser, path, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_default_timeout(180_000)
    page.faults = []
    page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or page.faults.append(r.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    return page


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("demo"))
    done = support.telemetry(home.root, "demo", "--no-ui")
    assert done.returncode == 0, done.stderr
    return home


@pytest.mark.slow
def test_the_demo_shows_every_analysis_with_findings(demo):
    coverage, findings, checks = (
        telemetry_assets.table(name, home=demo.root) for name in ("coverage", "findings", "checks")
    )
    assert set(coverage.filter("ran")["analysis"]) == {analysis.name for analysis in ANALYSES}
    assert set(findings["analysis"]) >= {analysis.name for analysis in ANALYSES} - {"features", "profile"}
    assert set(findings["experiment"]) == set(coverage["experiment"])
    assert all(findings[column].str.len_chars().min() > 10 for column in ("message", "advice", "evidence"))
    assert checks.filter(name="analyses")["passed"].all()


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.slow
def test_every_demo_page_opens_offline_with_no_error_and_no_empty_chart(demo, browser, width):
    reports = sorted((demo.root / "reports").glob("*/report.html"))
    assert len(reports) == 8
    for path in (*reports, demo.root / "reports" / "index.html"):
        page = opened(browser, path, width)
        charts = page.evaluate(EVERY_CHART)
        assert [chart["title"] for chart in charts if not all(chart.values())] == [], path
        assert charts or path.name == "index.html"
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert page.evaluate(
            "[...document.querySelectorAll('a[href^=\"#\"]')].every((a) => document.getElementById(a.hash.slice(1)))"
        )
        assert page.faults == [], path
        assert ("simulated" in page.locator("h1").inner_text()) == path.parent.name.startswith("simulated")
        page.close()


@pytest.mark.slow
def test_names_stay_text_and_tables_sort_and_download(tmp_path, browser):
    hosts = ['<img src=x onerror="document.title=1">', '=HYPERLINK("x")', "<a href='x'>link<script>"]
    load = [
        series("node_load1", every(60, [n + 1, n + 3, n + 2] * 4), instance=host)
        for n, host in enumerate(hosts)
    ]
    reply(tmp_path / "in" / "=1+1 <b>.json", *load, series("</script><b>%{x}", every(60, [1, 4, 2] * 4)))
    write(tmp_path / "in" / "a.json", '{"status":"error","error":"</div><img src=x>"}')
    page = opened(browser, support.analyse(tmp_path / "in", name="<i>x").report())
    assert page.faults == []
    assert page.locator("h1").inner_text() == "<i>x"
    assert page.locator("main img, main i, main svg a").count() == 0
    assert any("<img src=x" in label for label in page.locator("main svg text").all_text_contents())

    page.get_by_text("What became of each file").click()
    files = page.locator("#quality .rows").first
    for order in (["0", "48"], ["48", "0"]):
        files.get_by_role("button", name="Records").click()
        assert files.locator("td:nth-child(4)").all_inner_texts() == order
    with page.expect_download() as download:
        files.get_by_role("button", name="CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as saved:
        assert [(row["File"], row["Records"]) for row in csv.DictReader(saved)] == [
            ("'=1+1 <b>.json", "48"),
            ("a.json", "0"),
        ]


@pytest.mark.slow
def test_the_overview_shows_a_trend_across_windows(tmp_path, home, browser):
    for day, watts in enumerate((200, 210, 400)):
        reply(
            tmp_path / f"site-2025-06-1{day}.json",
            series("platform_power_watts", every(60, [watts] * 11, 86_400 * day)),
        )
        support.analyse(tmp_path / f"site-2025-06-1{day}.json", "energy", home=home).report()
    write_overview(home)
    page = opened(browser, home.root / "reports" / "index.html")
    trends = [json.loads(text)["data"][0] for text in page.locator("#trends script").all_text_contents()]
    assert [200, 210, 400] in [trend["y"] for trend in trends]
    assert trends[0]["x"][0].startswith(f"{at(0):%Y-%m-%d}")
    page.get_by_role("link", name="site-2025-06-12").click()
    assert page.locator("h1").inner_text() == "site-2025-06-12"
    assert page.faults == []


@pytest.mark.slow
def test_the_server_serves_only_reports_and_marks_one_that_is_out_of_date(home):
    folder = meter(home.root / "landing" / "my site")
    telemetry_assets.run(folder, home=home.root)
    write(home.root / "report.html", "private")
    (home.root / "reports" / "linked").symlink_to(home.root)

    assert b"Out of date" not in server.page_at(home, "/my%20site/report.html")
    meter(folder, rows=13)
    assert b"Out of date" in server.page_at(home, "/my%20site/report.html")
    assert b"out of date" in server.page_at(home, "/")
    others = (
        "/../report.html",
        "/%2e%2e/report.html",
        "/..%2f/report.html",
        "/linked/report.html",
        "/my%20site/",
    )
    assert {server.page_at(home, path) for path in others} == {None}
