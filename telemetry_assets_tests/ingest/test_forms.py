"""Every reader's sample, saved again in every form, says the same."""

from functools import cache

import pytest

from telemetry_assets.ingest.readers.registry import READERS
from telemetry_assets_tests import support
from telemetry_assets_tests.ingest.forms import ARCHIVES, TABLE_FORMS, TEXT_FORMS, rows_of, zipped
from telemetry_assets_tests.ingest.reading import read
from telemetry_assets_tests.ingest.samples import TABLES, TEXTS
from telemetry_assets_tests.ingest.test_profiles import ANSWERS, WIRE_FORMATS

pytestmark = pytest.mark.slow

SAMPLES = TABLES | TEXTS
SETTINGS = {"timezone": "UTC", "zerosum": {"period": 1}}


@cache
def clean(sample):
    _, name, text = SAMPLES[sample]
    return read(text, name, **SETTINGS)


def assert_same(result, sample):
    assert (result.status, result.reason, result.format) == ("read", None, SAMPLES[sample][0])
    assert result.content == clean(sample).content
    assert (result.rejects, result.notes) == ([], clean(sample).notes)


def test_every_reader_has_a_sample():
    tools = {name.partition("-")[0] for name in ANSWERS}
    sampled = {expected for expected, _, _ in SAMPLES.values()} | {
        WIRE_FORMATS.get(tool, tool) for tool in tools
    }
    assert {reader.name for reader in READERS} == sampled


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_clean_sample_has_content(sample):
    assert clean(sample).format == SAMPLES[sample][0]
    assert clean(sample).content


@pytest.mark.parametrize("form", TABLE_FORMS)
@pytest.mark.parametrize("sample", TABLES)
def test_a_table_in_another_form(sample, form):
    _, name, text = TABLES[sample]
    assert_same(read(TABLE_FORMS[form](rows_of(text)), name, **SETTINGS), sample)


@pytest.mark.parametrize("form", TEXT_FORMS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_text_in_another_form(sample, form):
    _, name, text = SAMPLES[sample]
    assert_same(read(TEXT_FORMS[form](text), name, **SETTINGS), sample)


@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.parametrize("sample", [sample for sample in SAMPLES if sample != "Kubernetes objects"])
def test_a_file_in_an_archive(sample, archive):
    _, name, text = SAMPLES[sample]
    assert_same(read(ARCHIVES[archive](name, text.encode()), archive, **SETTINGS), sample)


def stored_signals(path):
    signals = support.load(path, {"timezone": "UTC"}).table("signals")
    return sorted(signals.drop("series", "experiment", strict=False).rows())


@pytest.fixture(scope="module")
def clean_signals(tmp_path_factory):
    _, name, text = TABLES["wide"]
    (path := tmp_path_factory.mktemp("clean") / name).write_text(text, encoding="utf-8")
    return stored_signals(path)


@pytest.mark.parametrize(
    "form", ["thousands points", "header in capitals", "workbook", "JSON Lines", "Parquet"]
)
def test_the_stored_signals_are_the_same(tmp_path, clean_signals, form):
    _, name, text = TABLES["wide"]
    members = {name: TABLE_FORMS[form](rows_of(text)), "README.md": "Hello", ".DS_Store": b"\0\0\0\1Bud1"}
    (tmp_path / "saved.zip").write_bytes(zipped(members))
    assert len(clean_signals) == 17
    assert stored_signals(tmp_path / "saved.zip") == clean_signals
