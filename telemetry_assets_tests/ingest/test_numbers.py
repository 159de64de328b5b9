import pytest

from telemetry_assets_tests.ingest.reading import read


def table(*cells, header="power", beside="", separator=";", **settings):
    rows = [f"time{separator}{header}{separator}other"]
    rows += [
        f"{1738324800 + index}{separator}{cell}{separator}{beside.format(index)}"
        for index, cell in enumerate(cells)
    ]
    return read("\n".join(rows) + "\n", **settings)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234,5", "1.234", "2"], [1.5, 1234.5, 1234, 2]),
        (["1.5", "1,234.5", "1,234", "2"], [1.5, 1234.5, 1234, 2]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1 234,5", "1\u00a0234", "1'234,5"], [1234.5, 1234, 1234.5]),
        (["12,34,567.5", "1.5"], [1234567.5, 1.5]),
        (["−2,5", "+1,5e3", "１２"], [-2.5, 1500, 12]),
        (["1.2 K", "950", "3 Mil"], [1200, 950, 3e6]),
    ],
)
def test_a_column_shows_its_own_marks(cells, expected):
    result = table(*cells)
    assert (result.values("power"), result.rejects, result.notes) == (expected, [], [])


@pytest.mark.parametrize(
    ("cell", "beside", "expected"),
    [("1.234", "0,{}", 1234), ("1.234", "0.{}", 1.234), ("1,234", "0,{}", 1.234), ("1,234", "0.{}", 1234)],
)
def test_other_columns_settle_an_unclear_one(cell, beside, expected):
    result = table(cell, cell, beside=beside)
    assert (result.values("power"), result.notes) == ([expected] * 2, [])


@pytest.mark.parametrize("beside", ["10.100.200.12{}", "0,1"])
def test_an_address_or_a_list_of_cpus_settles_nothing(beside):
    assert table("1.234", "2.345", beside=beside, separator="|").values("power") == [1.234, 2.345]


def test_a_comma_that_nothing_settles_is_refused_until_it_is_set():
    assert '"1,234" could mark decimals or thousands. Set decimal_mark' in table("1,234", "2,345").reason
    assert table("1,234", "2,345", decimal_mark=",").values() == [1.234, 2.345]
    assert table("1,234", "2,345", decimal_mark=".").values() == [1234, 2345]


def test_a_point_that_nothing_settles_is_noted_except_between_commas():
    piped = table("1.234", separator="|")
    assert (piped.values(), piped.checks) == ([1.234], {"assumptions"})
    assert table("1.234", decimal_mark=",").values() == [1234]
    assert table("1.234", separator=",").notes == []


def test_a_cell_with_the_other_mark_is_rejected():
    result = table("1.5", "2.5", "3,5", "4.5")
    assert (result.values(), result.rejected_lines) == ([1.5, 2.5, 4.5], [4])


@pytest.mark.parametrize(
    "missing", ["", "NA", "n/a", "NaN", "null", "None", "-", "#N/A", "[N/A]", "[Not Supported]"]
)
def test_missing_is_neither_zero_nor_a_reject(missing):
    result = table("1", missing, "3")
    assert (result.values(), result.rejects) == ([1, 3], [])


@pytest.mark.parametrize("bad", ["#DIV/0!", "about 2", "2 or 3", "1.2.3", "<5", "2x", "0x10", "1_0", "5 kg"])
def test_a_cell_that_is_no_number_is_rejected_alone(bad):
    result = table("1.5", bad, "3.5", "4.5", header="power [W]")
    assert (result.values(), result.rejected_lines) == ([1.5, 3.5, 4.5], [3])
    assert bad not in result.rejects[0][1]


def test_a_meter_that_mostly_fails_is_still_a_meter():
    result = table("ERR", "ERR", "5.5", "ERR")
    assert (result.values("power"), result.rejected_lines) == ([5.5], [2, 3, 5])


def test_units_in_cells_are_brought_to_one():
    mixed = table("980 kb/s", "1.2 Mb/s", "0")
    assert (mixed.values(), mixed.units) == ([122_500, 150_000, 0], {"power": "B/s"})
    alike = table("38.9 GiB", "1.27GiB")
    assert (alike.values(), alike.units) == ([38.9, 1.27], {"power": "GiB"})
    stated = table("1.5 kW", "900", "800 W", header="power [W]")
    assert (stated.values(), stated.units) == ([1500, 900, 800], {"power": "W"})


def test_a_cell_whose_unit_cannot_be_converted_is_rejected():
    assert table("1 kW", "900 W", "5 J", "7").rejected_lines == [4, 5]


def test_a_word_that_every_cell_has_is_an_unknown_unit():
    result = table("12 frames", "14 frames")
    assert (result.values(), result.units) == ([12, 14], {"power": None})


@pytest.mark.parametrize(
    ("header", "name", "unit"),
    [
        ("power.draw [W]", "power.draw", "W"),
        ("CPU_ENERGY (J)", "CPU_ENERGY", "J"),
        ("Energy in kWh", "Energy", "kWh"),
        ("energy_kwh", "energy_kwh", "kWh"),
        ("powerWatts", "powerWatts", "watts"),
        ("power_mW", "power_mW", "mW"),
        ("POWER_MW", "POWER_MW", "mW or MW"),
        ("power [mw]", "power [mw]", "mW or MW"),
        ("price_per_kwh", "price_per_kwh", None),
        ("disk_w", "disk_w", None),
        ("power (left)", "power (left)", None),
    ],
)
def test_a_header_states_a_unit_only_where_it_is_clear(header, name, unit):
    assert table("1", header=header).units == {name: unit}
