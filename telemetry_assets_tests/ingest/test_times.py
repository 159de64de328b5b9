from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from telemetry_assets_tests.ingest.reading import read


def table(*cells, header="time", **settings):
    return read(
        "".join([f"{header};v\n", *(f"{cell};{index}\n" for index, cell in enumerate(cells))]), **settings
    )


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "2025-01-31T13:04:05Z",
            "2025-01-31t13:04:05z",
            "2025-01-31T18:34:05+05:30",
            "2025-01-31 08:04:05-0500",
        ),
        *("2025-01-31 14:04:05+01", "2025-01-31 13:04:05 UTC", "2025-01-31 14:04:05 CET", "20250131T130405Z"),
        *(
            "2025-01-31 14:04:05 +0100 CET",
            "2025-01-31T14:04:05+01:00[Europe/Berlin]",
            "2025-01-31 15:04:05 GMT+2",
        ),
        *("Fri, 31 Jan 2025 13:04:05 GMT", "Fri Jan 31 13:04:05 UTC 2025", "31/Jan/2025:14:04:05 +0100"),
        "Fri Jan 31 2025 14:04:05 GMT+0100 (Central European Standard Time)",
        *(
            "1738328645",
            "1738328645000",
            "1738328645000000",
            "1738328645000000000",
            "1.738328645e9",
            "1738328645,0",
        ),
    ],
)
def test_a_time_with_a_zone_needs_no_setting(cell):
    result = table(cell, timezone="Asia/Tokyo")
    assert (result.times, result.notes) == (["2025-01-31 13:04:05"], [])


@pytest.mark.parametrize(
    "cell",
    [
        *("2025-01-31 13:04:05", "2025/01/31 13:04:05.000", "2025.01.31 13:04:05", "20250131130405"),
        *("31.01.2025 13:04:05", "31/1/2025 13:04:05", "1/31/2025 1:04:05 PM", "1/31/2025, 1:04:05\u202fpm"),
        *(
            "31-Jan-2025 13:04:05",
            "January 31, 2025 1:04:05 PM",
            "31 January 2025 13:04:05",
            "2025-01-31_13-04-05",
        ),
        *("Fri Jan 31 13:04:05 2025", "2025年1月31日 13:04:05", "2025-01-31 13:04:05,000"),
    ],
)
def test_a_local_time_uses_the_setting_or_warns(cell):
    assert (table(cell).times, table(cell).checks) == (["2025-01-31 13:04:05"], {"clocks"})
    result = table(cell, timezone="Europe/Berlin")
    assert (result.times, result.notes) == (["2025-01-31 12:04:05"], [])


def test_a_column_may_mix_formats_offsets_and_fractions():
    result = table(
        "2025-03-30T01:59:59+01:00",
        "2025-03-30T03:00:00.5+02:00",
        "1743296401",
        "2025-03-30T01:00:02.123456789Z",
    )
    assert result.times == [
        *("2025-03-30 00:59:59", "2025-03-30 01:00:00.500000"),
        *("2025-03-30 01:00:01", "2025-03-30 01:00:02.123456"),
    ]


def test_nanoseconds_keep_their_microseconds():
    assert table("1738328645123456999").times == ["2025-01-31 13:04:05.123456"]


@pytest.mark.parametrize(
    "bad",
    [
        "",
        "soon",
        "0",
        "2025-02-30T00:00:00.000Z",
        "2025-01-31T25:00:00.000Z",
        "2025-01-31T13:0",
        "2025-01-31T13:04:05.000X",
    ],
)
def test_a_bad_time_rejects_its_row(bad):
    result = table("2025-01-31T13:04:05.000Z", "2025-01-31T13:04:06.000Z", bad, "2025-01-31T13:04:07.000Z")
    assert (result.values(), result.rejected_lines) == ([0, 1, 3], [4])


def test_day_and_month_that_could_be_swapped_are_refused():
    assert '"03/04/2025 10:00" could be in March or April. Set date_order' in table("03/04/2025 10:00").reason
    assert table("03/04/2025 10:00", date_order="dmy").times == ["2025-04-03 10:00:00"]
    assert table("03/04/2025 10:00", date_order="mdy").times == ["2025-03-04 10:00:00"]


def test_one_later_day_settles_the_order():
    assert table("12/04/2025 10:00", "13/04/2025 10:00").times[0] == "2025-04-12 10:00:00"
    assert table("04/12/2025 10:00", "04/13/2025 10:00").times[0] == "2025-04-12 10:00:00"
    assert table("04/04/2025 10:00", timezone="UTC").notes == []


def test_points_and_short_years_are_read_the_usual_way_with_a_note():
    points, short = table("03.04.2025 10:00", timezone="UTC"), table("1/31/25 10:00", timezone="UTC")
    assert (points.times, points.checks) == (["2025-04-03 10:00:00"], {"assumptions"})
    assert (short.times, short.checks) == (["2025-01-31 10:00:00"], {"assumptions"})
    assert table("25/01/31 10:00", date_order="ymd").times == ["2025-01-31 10:00:00"]


def test_a_zone_name_with_several_meanings_needs_the_setting():
    assert "timezone" in table("2025-01-31 13:04:05 CST").reason
    assert table("2025-01-31 13:04:05 CST", timezone="Asia/Shanghai").times == ["2025-01-31 05:04:05"]


def test_a_header_may_state_utc():
    result = table("2025-01-31 13:04:05", header="Time (UTC)", timezone="Europe/Berlin")
    assert (result.times, result.notes) == (["2025-01-31 13:04:05"], [])


def test_date_and_time_may_be_two_columns():
    result = read("Date,Time,v\n31.01.2025,23:59:30,1\n01.02.2025,0:00:30,2\n", timezone="UTC")
    assert (result.times, result.values()) == (["2025-01-31 23:59:30", "2025-02-01 00:00:30"], [1, 2])
    assert "no date" in table("23:59:30").reason


def test_elapsed_time_needs_its_unit():
    assert "table.time_unit" in table(0, 500).reason
    assert table(0, 500, header="time_ms").times == ["1970-01-01 00:00:00", "1970-01-01 00:00:00.500000"]
    assert table(0, 500, header="time_ms").checks == {"clocks"}
    result = table(0, 90, table={"time_unit": "s", "start": "2025-01-31T12:00:00Z"})
    assert (result.times, result.notes) == (["2025-01-31 12:00:00", "2025-01-31 12:01:30"], [])
    assert table(45688.5, table={"time_unit": "excel"}).times == ["2025-01-31 12:00:00"]


def test_times_that_a_spreadsheet_rounded_are_refused():
    assert "rounded" in table("1.73833E+12", "1.73833E+12").reason


def autumn(minutes, hosts, order):
    start, end = datetime(2025, 10, 25, 23, tzinfo=UTC), 240
    rows = [(start + timedelta(minutes=minute), host) for minute in range(0, end, minutes) for host in hosts]
    rows = order([(time, f"{time.astimezone(ZoneInfo('Europe/Berlin')):%F %T}", host) for time, host in rows])
    text = "".join(f"{local},{host},{index}.5\n" for index, (_, local, host) in enumerate(rows))
    return read(f"time,host,v\n{text}", timezone="Europe/Berlin"), [time for time, _, _ in rows]


@pytest.mark.parametrize("minutes", [10, 30, 60])
@pytest.mark.parametrize("hosts", ["a", "abc"])
@pytest.mark.parametrize(
    "order",
    [
        list,
        lambda rows: rows[::-1],
        lambda rows: sorted(rows, key=lambda row: row[2]),
        lambda rows: sorted(rows, key=lambda row: row[1]),
    ],
    ids=["by time", "newest first", "by host", "by local time"],
)
def test_row_order_resolves_the_repeated_hour(minutes, hosts, order):
    result, expected = autumn(minutes, hosts, order)
    assert (result.column("time"), result.notes) == (expected, [])


@pytest.mark.parametrize("part", [slice(None, 9), slice(15, None)])
def test_a_log_that_ends_or_starts_in_the_repeated_hour(part):
    result, expected = autumn(10, "a", lambda rows: rows[part])
    assert (result.column("time"), result.notes) == (expected, [])


def test_a_repeated_hour_that_order_cannot_resolve_warns():
    result, _ = autumn(10, "a", lambda rows: rows[::2] + rows[1::2])
    assert "repeats in autumn" in result.said


def test_the_skipped_spring_hour_is_rejected():
    result = table("2025-03-30 01:30:00", "2025-03-30 02:30:00", timezone="Europe/Berlin")
    assert (result.rejected_lines, result.checks) == ([3], {"clocks"})
