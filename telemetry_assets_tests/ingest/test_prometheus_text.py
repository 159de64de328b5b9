import pytest

from telemetry_assets_tests.ingest.reading import read

SCRAPE = """\
# TYPE inodes_total gauge
inodes_total 5
# TYPE requests counter
requests_total{path="/a b,\\"c\\"}#\\\\",empty="",} 7
requests_created 1.7e9
# TYPE wait_seconds histogram
wait_seconds_bucket{le="+Inf"} 3 # {trace_id="a"} 0.5 1738324800
wait_seconds_sum 1.5
# TYPE pause summary
pause{quantile="0.5"} 0.1
pause_count 2
{"system.cpu.time",cpu="0"} 9
untyped_total -1e-3
# EOF
"""


def test_type_lines_decide_what_counts():
    result = read(SCRAPE)
    assert dict(zip(result.column("name"), result.column("type"), strict=True)) == {
        **dict.fromkeys(("inodes_total", "requests_created", "pause"), "gauge"),
        **dict.fromkeys(
            ("requests_total", "wait_seconds_bucket", "wait_seconds_sum", "pause_count"), "counter"
        ),
        **dict.fromkeys(("system.cpu.time", "untyped_total")),
    }
    assert (result.samples[1]["labels"], result.rejects) == ({"path": '/a b,"c"}#\\'}, [])
    assert (result.values("wait_seconds_bucket"), set(result.times)) == ([3], {None})


def test_times_are_milliseconds_or_seconds():
    assert read("a_b 1 1738324800500\na_c 1 1738324800.5\n").times == ["2025-01-31 12:00:00.500000"] * 2


@pytest.mark.parametrize(
    "name",
    [
        "1738324800.prom",
        "n1_20250131_120000.txt",
        "scrape-2025-01-31T12-00-00Z.prom",
        "a/2025-01-31 12.00.txt",
    ],
)
def test_a_scrape_without_times_takes_the_one_in_its_name(name):
    assert read("node_load1 1\n", name).times == ["2025-01-31 12:00:00"]


@pytest.mark.parametrize(
    "bad",
    [
        "node_load5",
        "node_load5 high",
        'node_load5{a="b} 1',
        "node_load5{a} 1",
        "node_load5 1 soon",
        "x 1 2 3",
    ],
)
def test_a_bad_line_is_rejected(bad):
    result = read(f"# HELP node_load1 Load.\nnode_load1 1\n\n{bad}\nnode_load15 3\n")
    assert (result.values(), result.rejected_lines) == ([1, 3], [4])


@pytest.mark.parametrize("last", ["node_lo", "node_load1 2", "node_load1 2 1738324860"])
def test_a_cut_line_is_left_out_with_a_warning(last):
    result = read(f"node_load1 1 1738324800000\nnode_load5 1 1738324800000\n{last}")
    assert (result.values(), result.rejected_lines, result.checks) == ([1, 1], [3], {"complete_input"})


def test_several_scrapes_without_times_are_refused():
    assert "several scrapes" in read("node_load1 1\nnode_load1 2\n").reason
