import polars as pl
import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.ingest.reading import read


def test_the_older_form():
    result = read(
        'sep=;\nSeries;Time;Value\n"Idle";"2025-01-31T13:00:00+01:00";99.1\n"Busy";"2025-01-31T13:00:00+01:00";0.9\n'
    )
    assert (result.format, result.values("Idle"), result.times[0]) == (
        "grafana",
        [99.1],
        "2025-01-31 12:00:00",
    )


def test_series_named_by_their_labels_take_the_panel_as_metric():
    result = read('"Time","{instance=""a:9100""}"\n1738324800000,5\n', "Load-data-2025-01-31 12_05_00.csv")
    assert (result.samples[0]["name"], result.samples[0]["labels"]) == (
        "Load",
        {"instance": "a:9100", "panel": "Load"},
    )


def test_two_panels_keep_series_of_one_name_apart(tmp_path):
    for panel, value in (("CPU", 1), ("Disk", 2)):
        (tmp_path / f"{panel}-data-2025-01-31 12_05_00.csv").write_text(
            f'"Time","Total"\n1738324800000,{value}\n'
        )
    assert sorted(support.load(tmp_path).table("signals")["value"]) == [1, 2]


def first(raw, name):
    return raw.filter(pl.col("name") == name).sort("time").select("value", "unit").row(0)


def test_formatted_exports_load_with_their_units():
    loaded = support.load(support.public("grafana") / "formatted")
    raw = loaded.table("raw_scrapes")
    assert (raw["name"].n_unique(), raw["unit"].null_count(), loaded.table("rejects").height) == (39, 0, 0)
    assert (first(raw, "RAM Used"), first(raw, "Idle")) == ((1.27, "GiB"), (99.1, "%"))
    assert first(raw, "recv enp0s31f6") == (pytest.approx(7710 / 8), "B/s")


def test_raw_exports_load_unchanged():
    raw = support.load(support.public("grafana") / "raw").table("raw_scrapes")
    assert (raw["name"].n_unique(), raw["unit"].count(), first(raw, "RAM Used")) == (
        15,
        0,
        (1043230720, None),
    )
