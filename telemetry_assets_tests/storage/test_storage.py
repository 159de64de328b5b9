"""Whole tables and SQL, on a local disk and on an S3 server."""

import polars as pl
import pytest

from telemetry_assets.errors import TelemetryError
from telemetry_assets.schemas.tables import REJECTS
from telemetry_assets.storage import files, inputs, sql
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.warehouse import write_table
from telemetry_assets_tests import servers

TOTAL = "select count(*), sum(line) from rejects"


@pytest.fixture(scope="module")
def bucket():
    with servers.s3() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        yield f"s3://{servers.BUCKET}"


@pytest.fixture(params=["shared folder", pytest.param("s3", marks=pytest.mark.slow)])
def home(request, tmp_path):
    place = (
        f"{request.getfixturevalue('bucket')}/{tmp_path.name}"
        if request.param == "s3"
        else tmp_path / "sh[a]red"
    )
    (tmp_path / "telemetry.toml").write_text(f'storage = "{place}"')
    return Home(tmp_path)


def rows(count):
    return pl.DataFrame({"file": "f", "line": range(count), "reason": "r", "trial": "t"})


def store(home, name, content, version):
    with files.replacing(home.warehouse.path(REJECTS.name, name)) as file:
        write_table(file, REJECTS, name, content, version)


def write(home, count, name="site"):
    store(home, name, rows(count), f"input {count}")


def answer(home, query=TOTAL):
    with sql.select(home, query) as cursor:
        return cursor.fetchall()


def test_sql_reads_every_experiment_whatever_its_name(home):
    for name in ("a b", "o'neil [1]*", "ünï=1%20", "*"):
        write(home, 10, name)
    assert answer(home) == [(40, 180)]
    assert answer(home, "show tables") == [("rejects",)]
    assert home.warehouse.stamp("rejects", "a b") == "input 10"
    home.warehouse.remove("o'neil [1]*")
    home.warehouse.remove("*")
    assert answer(home, "select distinct experiment from rejects order by 1") == [("a b",), ("ünï=1%20",)]


def test_sql_reads_nothing_but_the_tables(home):
    write(home, 10)
    home.create()
    (home.landing / "private.csv").write_text("a\n1\n")
    for place in (home.landing / "private.csv", home.root / "telemetry.toml"):
        with pytest.raises(TelemetryError, match="Permission"):
            answer(home, f"select * from rejects, read_text('{place}')")


def test_a_scan_keeps_the_table_that_it_began_with(home):
    write(home, 10)
    before = home.warehouse.scan("rejects", "site")
    write(home, 50_000)
    assert [scan.collect().height for scan in (before, home.warehouse.scan("rejects", "site"), before)] == [
        10,
        50_000,
        10,
    ]


def test_a_query_that_a_write_overtakes_sees_one_whole_table(home, monkeypatch):
    write(home, 10)
    listed, pending = sql._listed, [50_000]

    def overtaken(texts):
        # The second call comes after the view has read the footer, and before the query reads the rows.
        overtaken.calls += 1
        if overtaken.calls == 2:
            write(home, pending.pop())
        return listed(texts)

    overtaken.calls = 0
    monkeypatch.setattr(sql, "_listed", overtaken)
    assert answer(home) in ([(10, 45)], [(50_000, 1_249_975_000)])
    assert not pending


def test_a_write_that_fails_midway_leaves_the_last_table(home):
    def batches():
        yield rows(5)
        raise MemoryError

    write(home, 10)
    with pytest.raises(MemoryError):
        store(home, "site", batches(), "any")
    assert answer(home) == [(10, 45)]


def test_a_missing_table_is_named(home):
    with pytest.raises(TelemetryError, match="has no table 'rejects'"):
        home.warehouse.scan("rejects", "site")


def test_a_change_in_landing_changes_the_fingerprint(home):
    def fingerprint(content):
        (home.landing / "job").mkdir(parents=True, exist_ok=True)
        (home.landing / "job" / "a.csv").write_text(content)
        source = inputs.find(home, "job")
        (listed,) = inputs.list_files(home, source)
        assert source.locate([listed])["a.csv"].read_text() == content
        return inputs.fingerprint(home, source, [listed])

    assert fingerprint("one") != fingerprint("three")
