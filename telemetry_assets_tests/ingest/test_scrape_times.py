import polars as pl

from telemetry_assets.ingest.scrape_times import Scrape, time_scrapes


def test_lone_scrapes_take_the_time_of_the_snapshots_in_their_own_folder():
    files = ("a/one.prom", "a/two.prom", "b/three.prom", "c/four.prom")
    scrapes = [Scrape(file, file, 999, pl.Series([number])) for number, file in enumerate(files)]
    timing = time_scrapes(scrapes, {"a/x": 30, "a/y": 10, "a/z": 20, "b/x": 70}, {})
    assert timing.times == dict(zip(files, (20, 20, 70, 999), strict=True))
