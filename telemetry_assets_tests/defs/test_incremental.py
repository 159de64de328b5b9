"""A run computes only what is stale, and gives the tables of a fresh run."""

import os
import random

import pytest

import telemetry_assets
from telemetry_assets.analyses.registry import ASSETS, TABLES
from telemetry_assets.defs.selection import assets_to_run
from telemetry_assets.ingest.registration import claimed
from telemetry_assets.storage import freshness
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import meter, write

pytestmark = [pytest.mark.slow, pytest.mark.history]

SETTINGS = (
    "energy.price_per_kwh = 0.3",
    'grid.step = "3m"',
    'grid.staleness = "30s"',
    'filter.hosts = "node1"',
    "energy.idle_watts = 50",
    'metrics.node_load1.metric = "node_load5"',
    "clusters.k = 2",
)


def tables(home):
    return {name: home.warehouse.scan(name, "site").collect() for name in TABLES}


def run(home, site, assets=None):
    with claimed(home, site, None, {}):
        if assets := assets or assets_to_run(home, "site", read_source=True):
            support.materialize(home, "site", frozenset(assets))
    return assets


def test_after_any_change_the_tables_are_those_of_a_fresh_run(tmp_path, home):
    site, chance, chosen = meter(tmp_path / "site", rows=40), random.Random(1), set()

    def toggle_settings():
        chosen.symmetric_difference_update(chance.sample(SETTINGS, 2))
        write(site / "experiment.toml", "\n".join(sorted(chosen)))

    def add_or_remove_a_file():
        if (site / "other.csv").exists():
            (site / "other.csv").unlink()
        else:
            (meter(tmp_path, 150, rows=40, host="node2") / "meter.csv").rename(site / "other.csv")

    def rewrite_keeping_size_and_time():
        before = (site / "meter.csv").stat()
        meter(site, chance.randrange(300, 900), rows=40)
        os.utime(site / "meter.csv", ns=(before.st_atime_ns, before.st_mtime_ns))

    run(home, site)
    changes = [toggle_settings] * 4 + [add_or_remove_a_file, rewrite_keeping_size_and_time]
    sizes = set()
    for number, change in enumerate(chance.sample(changes, len(changes))):
        change()
        sizes.add(len(run(home, site)))
        run(fresh := Home(tmp_path / f"fresh-{number}"), site, ASSETS)
        expected = tables(fresh)
        assert [name for name, frame in tables(home).items() if not frame.equals(expected[name])] == []
        assert freshness.status(home, "site").state == "complete"
    assert min(sizes) < len(ASSETS)


def test_a_new_price_reads_no_file_nothing_new_writes_nothing_and_force_writes_all(tmp_path, home, call):
    def written(*flags):
        def stamps():
            return {name: home.warehouse.path(name, "site").stat().st_mtime_ns for name in TABLES}

        before = stamps()
        assert call("run", tmp_path / "site", "--set", "energy.price_per_kwh=0.3", *flags)[0] == 0
        return {name for name, stamp in stamps().items() if stamp != before[name]}

    telemetry_assets.run(meter(tmp_path / "site"), home=home.root)
    repriced = written()
    assert {"energy_totals", "findings"} <= repriced and not {"raw_scrapes", "signals", "regimes"} & repriced
    cost = telemetry_assets.table("measures", "site", home=home.root).filter(name="energy_cost")["value"]
    assert cost.item() == pytest.approx(0.011)
    assert written() == set()
    assert written("--force") == set(TABLES)
