"""Archives, files that are no telemetry, and the limits."""

import gzip
import io
import tarfile
import tracemalloc

import pytest
import zstandard
from upath import UPath

from telemetry_assets.ingest.readers.registry import settings_inside
from telemetry_assets_tests.ingest.forms import tarred, workbook, zipped
from telemetry_assets_tests.ingest.reading import read

TABLE = "".join(
    ["time,power\n", *(f"{1738324800 + step},{step * 7919 % 1000}.5\n" for step in range(20_000))]
).encode()
SMALL = b"time,power\n1738324800,1\n"


def states(result):
    return {piece.file: piece.status for piece in result.pieces}


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_every_member_is_accounted_for_and_none_leaves_the_archive(pack):
    members = {"a/x.csv": SMALL, "../up.csv": SMALL, "/abs.csv": SMALL, "b\\y.csv": SMALL, "broken.csv": b"?"}
    members |= {"__MACOSX/a/._x.csv": b"\0\5", "README": b"Hello", "inner.zip": zipped({"z.csv": SMALL})}
    assert states(read(pack(members), "all")) == {
        **dict.fromkeys(("all/a/x.csv", "all/abs.csv", "all/b/y.csv", "all/inner.zip/z.csv"), "read"),
        **dict.fromkeys(("all/__/up.csv", "all/broken.csv"), "skipped"),
        **dict.fromkeys(("all/__MACOSX/a/._x.csv", "all/README"), "ignored"),
    }


def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "outside.csv").write_bytes(SMALL)
    packed, link = io.BytesIO(), tarfile.TarInfo("link.csv")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.csv")
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(link)
    assert states(read(packed.getvalue(), "a.tar")) == {"a.tar/link.csv": "skipped"}


@pytest.mark.parametrize(
    "pack", [gzip.compress, zstandard.compress, lambda data: gzip.compress(tarred({"a.csv": data}))]
)
def test_a_cut_archive_gives_its_whole_rows_and_a_warning(pack):
    packed = pack(TABLE)
    result = read(packed[: len(packed) * 3 // 4])
    assert 5000 < len(result.samples) < 20_000
    assert result.values() == [step * 7919 % 1000 + 0.5 for step in range(len(result.samples))]
    assert (result.checks, result.rejects) == ({"complete_input"}, [])


def test_a_cut_zip_is_skipped_with_its_cause():
    packed = zipped({"a.csv": SMALL, "b.csv": TABLE})
    result = read(packed[: len(packed) // 2], "all.zip")
    assert (states(result), "cut off" in result.reason) == ({"all.zip": "skipped"}, True)


def test_a_cut_tar_gives_every_whole_row_before_the_cut():
    packed = tarred({"a.csv": SMALL, "b.csv": TABLE})
    result = read(packed[: packed.index(b"1738324900") + 5], "all.tar")
    assert states(result) == {"all.tar/a.csv": "read", "all.tar/b.csv": "read", "all.tar": "skipped"}
    assert (len(result.samples), result.checks, result.rejects) == (101, {"complete_input"}, [])


def test_a_small_gzip_file_without_its_end_gives_nearly_all_rows():
    result = read(gzip.compress(TABLE[: TABLE.index(b"1738324900")])[:-8])
    assert (len(result.samples) >= 94, result.checks) == (True, {"complete_input"})


def test_a_wrong_checksum_gives_no_rows():
    packed = gzip.compress(TABLE)
    assert "damaged" in read(packed[:-8] + bytes(4) + packed[-4:]).reason


@pytest.mark.parametrize(
    "name", [".DS_Store", "a/.git/config", "README.txt", "LICENSE", "Thumbs.db", "~$book.xlsx", "a.csv~"]
)
def test_system_files_and_backups_are_ignored_whatever_they_hold(name):
    assert read(SMALL, name).status == "ignored"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plot.png", b"\x89PNG\r\n\x1a\n\0\0\0\r"),
        ("run.sh", "ls -l, then\n"),
        ("notes.txt", "Hot, dry\nday, 3\n"),
    ],
)
def test_other_matter_is_ignored_unless_it_holds_telemetry(name, content):
    assert (read(content, name).status, read(SMALL, name).status) == ("ignored", "read")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"time,power\n", "no rows"),
        (b"Just some words.\n", "neither"),
        (b"\0\1\2\3" * 50, "binary"),
        (b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Save it as .xlsx"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (zipped({}), "empty"),
    ],
)
def test_an_unreadable_file_names_the_cause(content, cause):
    result = read(content)
    assert result.status == "skipped"
    assert cause in result.reason


@pytest.mark.parametrize(
    ("limit", "low", "content"),
    [
        ("unpacked_bytes", "100kB", gzip.compress(TABLE)),
        ("unpacked_bytes", 40, zipped({"a.csv": SMALL, "b.csv": SMALL})),
        ("archive_depth", 1, gzip.compress(gzip.compress(SMALL))),
        ("archive_members", 1, tarred({"a.csv": SMALL, "b.csv": SMALL})),
        ("line_bytes", 11, SMALL),
        ("nesting", 3, b'[{"metric": {}, "values": [[1738324800, "1"]]}]'),
        ("nesting", 1, b'{"time": 1738324800, "gpu": {"power": 1}}\n' * 2),
        ("columns", 1, SMALL),
        ("workbook_cells", 3, workbook({"a": [["time", "power"], [1738324800, 1]]})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_refuses_by_name_and_can_be_raised(limit, low, content):
    refused = read(content, limits={limit: low})
    assert (refused.status, refused.samples) == ("skipped", [])
    assert f"limits.{limit}" in refused.reason
    assert read(content).samples


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_in_little_memory(pack):
    packed = pack(SMALL) + pack(b"1738324800,1\n" * 1_000_000) * 400
    tracemalloc.start()
    result = read(packed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "limits.unpack_ratio" in result.reason
    assert peak < 100e6


@pytest.mark.parametrize(
    "start",
    [b"", b'{"resultType": "matrix", "pad": "' + b"x" * 70_000 + b'", "result": '],
    ids=["bare", "reply"],
)
def test_deep_nesting_is_refused_by_default(start):
    assert "limits.nesting" in read(start + b"[" * 100_000 + b"]" * 100_000 + b"}" * bool(start)).reason


@pytest.mark.parametrize("member", ["experiment.toml", "run/experiment.toml"])
def test_settings_are_found_inside_an_archive(tmp_path, member):
    path = UPath(tmp_path / "run.tar.gz")
    path.write_bytes(gzip.compress(tarred({"run/a.csv": SMALL, member: b'timezone = "UTC"'})))
    assert settings_inside(path, path.name) == b'timezone = "UTC"'
    path.write_bytes(gzip.compress(tarred({"run/a.csv": SMALL})))
    assert settings_inside(path, path.name) is None
