from types import SimpleNamespace

import polars as pl
import pytest

from telemetry_assets.analyses.render.what_if import what_if
from telemetry_assets.schemas.table import UTC_TIME


def makespans(pause):
    """Four hosts each run eight tasks of 10 s. One of them pauses before its last."""
    starts = [(host, 10 * task + pause * (host == 0 and task == 7)) for host in range(4) for task in range(8)]
    tasks = pl.DataFrame(starts, ["worker", "at"], orient="row").with_columns(
        trial=pl.lit("main"),
        batch=pl.lit("job"),
        host=pl.col("worker").cast(pl.String),
        start=(pl.col("at") * 10**6).cast(UTC_TIME),
        stop=((pl.col("at") + 10) * 10**6).cast(UTC_TIME),
    )
    return dict(what_if(SimpleNamespace(tasks=tasks)).select("hosts", "makespan_seconds").iter_rows())


def test_the_makespan_with_other_numbers_of_hosts():
    assert makespans(pause=0) == pytest.approx({1: 320, 2: 160, 4: 80, 8: 40, 16: 20})


def test_it_is_withheld_where_the_replay_misses_the_real_one():
    assert set(makespans(pause=60).values()) == {None}
