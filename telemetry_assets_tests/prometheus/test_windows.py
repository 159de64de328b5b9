from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest

from telemetry_assets.prometheus.promql import as_selector
from telemetry_assets.prometheus.windows import closed_windows, recent_windows
from telemetry_assets.settings.pull import PullSettings

NOW = datetime(2025, 3, 20, 0, 10, tzinfo=UTC)


def settings(**given):
    return PullSettings(url="localhost", **given)


@pytest.mark.parametrize("window", ["hourly", "daily", "weekly"])
@pytest.mark.parametrize(
    "zone",
    ["UTC", "Europe/Berlin", "America/Santiago", "America/Havana", "Asia/Kolkata", "Australia/Lord_Howe"],
)
def test_a_years_windows_meet_edge_to_edge_under_different_names(zone, window):
    start = NOW - timedelta(days=365)
    windows = list(closed_windows(start, NOW, NOW, settings(timezone=zone, window=window)))
    assert windows[0].start <= start and NOW - timedelta(days=7) < windows[-1].end <= NOW
    assert all(one.end == other.start and one.name < other.name for one, other in pairwise(windows))


@pytest.mark.parametrize(
    ("landed", "given", "days"),
    [
        ([], {}, [19]),
        (["prometheus-2025-03-17", "prometheus-2020-notes", "other"], {}, [17, 18, 19]),
        (["prometheus-2024-01-01"], {}, [13, 14, 15, 16, 17, 18, 19]),
        (["prometheus-2024-01-01"], {"catch_up": "1h"}, [19]),
        ([], {"first_day": date(2025, 3, 18)}, [18, 19]),
        ([], {"first_day": date(2025, 4, 1)}, []),
        ([], {"delay": "30m"}, [18]),
    ],
)
def test_which_windows_the_schedule_looks_after(landed, given, days):
    assert [window.start.day for window in recent_windows(NOW, landed, settings(**given))] == days


@pytest.mark.parametrize("query", ["up", 'up{job="a}b"}', '{__name__=~"a|b"}', "a:b:c", "up{a='\\''}"])
def test_a_query_that_only_picks_series_is_a_selector(query):
    assert str(as_selector(f" {query} ")) == query


@pytest.mark.parametrize(
    "query", ["rate(up[5m])", "up offset 1h", "up * 2", 'a{b="c"} or d{e="f"}', "1", "{}"]
)
def test_any_other_query_computes(query):
    assert as_selector(query) is None
