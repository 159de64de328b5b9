import csv
import json

import polars as pl
import pytest

import telemetry_assets
from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets.analyses.shared import blocks, charts
from telemetry_assets.cli.demo import RECORDED, SIMULATED
from telemetry_assets.report import first_screen, server
from telemetry_assets.report.page import Section, report_page
from telemetry_assets.report.publish import write_overview
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import support
from telemetry_assets_tests.report import browsing
from telemetry_assets_tests.report.browsing import opened
from telemetry_assets_tests.samples import at, every, meter, reply, series, write

DEMOS = (*(f"simulated-{name}" for name in SIMULATED), *(f"recorded-{name}" for name in RECORDED))
HOSTS = ('<img src=x onerror="document.title=1">', '=HYPERLINK("x")', "rack<br>2", "`a` & `b`", "n4", "n5")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("demo"))
    done = support.telemetry(home.root, "demo", "--no-ui")
    assert done.returncode == 0, done.stderr
    return home


@pytest.fixture(scope="module")
def odd_names(tmp_path_factory):
    """Each host draws 100 W more than the one before, and the fourth 2 kW."""
    folder = tmp_path_factory.mktemp("names")
    power = [
        series("platform_power_watts", every(60, [watts, watts + 2, watts + 1] * 4), instance=host)
        for host, watts in zip(HOSTS, (100, 200, 300, 2000, 400, 500), strict=True)
    ]
    reply(folder / "=1+1 <b>.json", *power, series("</script><b>%{x}", every(60, [1, 4, 2] * 4)))
    write(folder / "a.json", '{"status":"error","error":"</div><img src=x>"}')
    return support.analyse(folder, "energy", "profile", name="<i>x")


def saved(page, table):
    with page.expect_download() as download:
        table.get_by_role("button", name="CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        return download.value.suggested_filename, list(csv.DictReader(file))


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


@pytest.mark.parametrize("name", DEMOS)
@pytest.mark.slow
def test_a_demo_report_answers_without_the_command_line(demo, browser, name):
    analysed = support.Analysed(demo, name)
    page = opened(browser, demo.root / "reports" / name / "report.html", 390, "dark", everything=True)
    assert ("simulated" in page.locator("h1").inner_text()) == name.startswith("simulated")
    assert page.evaluate("checks.emptyCharts()") == []
    assert page.evaluate("checks.outOfView()") == []

    for analysis in ANALYSES:
        stored = [block for block in analysed.result(analysis.name).blocks if isinstance(block, blocks.Rows)]
        stored = [table for table in stored if table.total]
        shown = page.evaluate("checks.tables", f"#{analysis.name}")
        assert [table["file"] for table in shown] == [f"{table.title}.csv" for table in stored]
        for table, block in zip(shown, stored, strict=True):
            browsing.assert_same_table(table, block)

    for finding in analysed.findings.to_dicts():
        card, members = f'[data-rank="{finding["rank"]}"]', sorted(set(json.loads(finding["members"])))
        if len(members) > 1:
            (table,) = page.evaluate("checks.tables", card)
            assert sorted(name for (name,) in browsing.parsed(table["csv"])[1:]) == members
        assert page.evaluate("checks.follow", card) == [finding["chart"] or finding["analysis"]] * 2
    assert page.faults == []
    page.close()


@pytest.mark.slow
def test_the_first_screen_has_figures_a_picture_and_findings_and_the_rest_waits(demo, browser):
    page = opened(browser, demo.root / "reports" / "simulated-render" / "report.html")
    for part in ("header .stats", "#picture .main-svg", ".finding"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]
    assert "Host time by phase" in page.locator("#picture h4").inner_text()
    assert page.locator("#profile .main-svg").count() == 0
    page.get_by_role("link", name="Profile").click()
    page.locator("#profile .main-svg").first.wait_for()
    page.get_by_role("link", name="All experiments").click()
    assert page.locator("h1").inner_text() == "Experiments"
    assert page.faults == []
    page.close()


@pytest.mark.slow
def test_the_overview_is_filtered_and_downloads_names_and_key_figures(demo, browser):
    page = opened(browser, demo.root / "reports" / "index.html", 390, "dark")
    assert page.evaluate("checks.outOfView()") == []
    table = page.locator(".listing").first
    table.get_by_role("searchbox").fill("recorded-")
    assert sorted(table.locator("td:first-child").all_inner_texts()) == sorted(DEMOS[-len(RECORDED) :])
    rows = {row["Experiment"]: row for row in saved(page, table)[1]}
    assert all(rows[name]["Data"] == ("simulated" if "simulated" in name else "") for name in DEMOS)
    tasks = telemetry_assets.table("render_tasks", "simulated-render", home=demo.root).height
    assert f"; Tasks {tasks:,}; " in rows["simulated-render"]["Key figures"]
    assert page.faults == []
    page.close()


@pytest.mark.slow
def test_tables_have_every_row_of_the_warehouse_and_state_their_units(demo):
    def shown(name, analysis, title):
        content = support.Analysed(demo, name).result(analysis).blocks
        (table,) = (block for block in content if isinstance(block, blocks.Rows) and block.title == title)
        return pl.DataFrame(
            json.loads(bytes(table.cells)), table.header, orient="row", infer_schema_length=None
        )

    pods = telemetry_assets.table("pod_energy", "simulated-fleet", home=demo.root).drop_nulls("pod")
    listed = shown("simulated-fleet", "energy", "Pods")
    assert listed.height == pods.height > 200
    assert listed["Energy (kWh)"].sum() == pytest.approx(pods["joules"].sum() / 3.6e6)
    hosts = telemetry_assets.table("render_hosts", "simulated-render", home=demo.root)
    assert sorted(shown("simulated-render", "render", "Every host")["Host"]) == sorted(hosts["host"])
    assert shown("simulated-hpc", "clusters", "Outlying hosts")["Its mean"].dtype == pl.Float64
    assert "Cost (EUR)" in shown("simulated-energy", "energy", "Jobs").columns


@pytest.mark.slow
def test_each_picture_of_the_first_screen_exists(demo):
    for analysis, chart in first_screen.PICTURES.items():
        results = (support.Analysed(demo, name).result(analysis) for name in DEMOS)
        assert any(getattr(block, "id", None) == chart for result in results for block in result.blocks)


@pytest.mark.slow
def test_names_stay_as_typed_and_one_can_be_selected(odd_names, browser):
    page = opened(browser, odd_names.report(), everything=True)
    assert page.locator("h1").inner_text() == "<i>x"
    assert page.locator("main img, main i, main svg a").count() == 0
    assert {"rack<br>2", "`a` & `b`"} <= set(page.locator("#picture svg text").all_text_contents())
    assert "The machine `a` & `b` used" in page.locator("#picture figcaption").inner_text()
    assert page.locator("#key-figures code, #picture code").count() == 0
    _, files = saved(page, page.locator("#quality .rows").first)
    assert {row["File"]: row["Records"] for row in files} == {"'=1+1 <b>.json": "84", "a.json": "0"}

    page.get_by_label("Look up a host").fill("RACK")
    page.keyboard.press("Enter")
    page.locator("dialog .main-svg").first.wait_for()
    assert page.locator("dialog h2").inner_text() == "rack<br>2 host"
    lines = dict(page.evaluate("document.querySelector('dialog .chart').data.map((t) => [t.name, t.y])"))
    assert lines["rack&lt;br>2"] == [300, 302, 301] * 4
    assert lines["Median of the others"] == [400, 402, 401] * 4
    assert "Meters" in page.locator("dialog .own-rows h4").all_inner_texts()
    assert page.faults == []
    page.close()


@pytest.mark.slow
def test_a_long_table_is_searched_and_sorted_whole_and_a_cut_one_says_so(
    odd_names, browser, tmp_path, monkeypatch
):
    monkeypatch.setattr(blocks, "MAX_ROWS", 5000)
    users = pl.select(user=pl.format("user{}", pl.int_range(6000)), hours=pl.int_range(6000) * 0.5)
    names = [
        f"container_cpu_usage_of_the_{middle}_part_in_all_namespaces_total" for middle in ("first", "second")
    ]
    bars = charts.bars(pl.DataFrame({"name": names, "size": [1, 2]}), "name", "size", "Size")
    content = [
        blocks.rows("Users", users, {"user": "User", "hours": "Hours"}),
        blocks.Chart("c", "C", bars, "R"),
    ]
    report = report_page(odd_names.experiment, [Section("energy", "Use", "Who?", True, None, content)], "")
    write(tmp_path / "report.html", report)
    page = opened(browser, tmp_path / "report.html", 390)
    assert len(set(page.locator("#picture .ytick").all_text_contents())) == 2

    table = page.locator("#energy .rows")
    for _ in ("ascending", "descending"):
        table.get_by_role("button", name="Hours").click()
    assert table.locator("td").all_inner_texts()[:2] == ["user4999", "2,500"]
    table.locator(".scroll").evaluate("(box) => box.scrollTo(0, box.scrollHeight)")
    table.get_by_text("user4920").wait_for()
    table.get_by_role("searchbox").fill("USER1234")
    assert table.locator("td").all_inner_texts() == ["user1234", "617"]
    name, rows = saved(page, table)
    assert (name, len(rows), rows[0]["Hours"]) == ("Users (first 5000 of 6000 rows).csv", 5000, "2499.5")
    table.get_by_role("link", name="user1234").click()
    page.get_by_text("At 617 it ranks 3,766 of 5,000.").wait_for()
    assert page.faults == []
    page.close()


@pytest.mark.slow
def test_a_report_works_in_firefox(demo, tmp_path):
    report = demo.root / "reports" / "simulated-energy" / "report.html"
    result = browsing.in_firefox(report, "#energy", tmp_path)
    assert (result["faults"], result["empty"], result["selected"]) == ([], [], True)
    stored = support.Analysed(demo, "simulated-energy").result("energy").blocks
    tables = [block for block in stored if isinstance(block, blocks.Rows) and block.total]
    assert tables
    for table, block in zip(result["tables"], tables, strict=True):
        browsing.assert_same_table(table, block)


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
