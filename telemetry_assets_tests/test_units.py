import pytest

from telemetry_assets.units import parse_unit


@pytest.mark.parametrize(
    ("spelling", "base", "factor"),
    [
        *(("mW", "W", 1e-3), ("MW", "W", 1e6), ("KWH", "J", 3.6e6), ("µJ", "J", 1e-6), ("Watts", "W", 1)),
        *(("kB", "B", 1e3), ("MiB", "B", 2**20), ("Mb/s", "B/s", 125e3), ("MB/s", "B/s", 1e6)),
        *(("mhz", "Hz", 1e6), ("ms", "s", 1e-3), ("ratio", "%", 100), (" ° C", "°C", 1)),
    ],
)
def test_a_spelling_has_its_size(spelling, base, factor):
    assert parse_unit(spelling) == (base, pytest.approx(factor))


@pytest.mark.parametrize("spelling", [None, "", "mw", "mb/s", "mwh", "widgets"])
def test_an_unknown_or_unclear_spelling_is_no_unit(spelling):
    assert parse_unit(spelling) is None
