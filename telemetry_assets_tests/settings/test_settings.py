import pytest

from telemetry_assets.errors import UsageError
from telemetry_assets.settings import Settings
from telemetry_assets.settings.loading import parse_assignment, parse_toml, validated

CLEAN = 'timezone = "Europe/Berlin"\n[grid]\nstep = "30s"\n'


def read(content):
    return validated(Settings, parse_toml(content, "experiment.toml"), "experiment.toml")


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        f"# Zürich, 20 °C\n{CLEAN}".encode("cp1252"),
        b'Time-Zone = " europe/berlin "\n[Grid]\nStep = 30',
    ],
)
def test_settings_typed_by_hand_read_as_the_clean_ones(typed):
    assert read(typed) == read(CLEAN.encode())
    assert (read(typed).timezone, read(typed).grid.step) == ("Europe/Berlin", 30)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (b'timezon = "UTC"', 'Did you mean "timezone"'),
        (b'[gird]\nstep = "1m"', 'Did you mean "grid.step"'),
        (b'step = "1m"', 'Did you mean "grid.step"'),
        (b'[grid]\ntimezone = "UTC"', 'Did you mean "timezone"'),
        (b'grid.step = "soon"', "grid.step.*not a length of time"),
        (b"grid.step = -5", "grid.step"),
        (b'timezone = "Mars/Olympus"', "not a time zone"),
        (b'trials = "one"\n[grid\n', "line 2"),
        (b"timezone = Europe/Berlin", "experiment.toml is not valid TOML.*line 1, column 12"),
        ("\ntimezone = “UTC”".encode(), "experiment.toml is not valid TOML.*line 2, column 12"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_is_named(typed, message):
    with pytest.raises(UsageError, match=message):
        read(typed)


def test_an_assignment_nests_and_keeps_quoted_names_whole():
    assert parse_assignment('metrics."power.draw".unit=kW') == {"metrics": {"power.draw": {"unit": "kW"}}}
    assert parse_assignment("zerosum.period=10") == {"zerosum": {"period": 10}}
