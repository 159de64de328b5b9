"""Seeded properties: every row is accounted for, and no damage to a file surprises a reader."""

import random
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from telemetry_assets.ingest.parsed import FRAMES
from telemetry_assets.ingest.readers.registry import READER_FAULT
from telemetry_assets_tests import support
from telemetry_assets_tests.ingest.forms import ARCHIVES, TABLE_FORMS, TEXT_FORMS, rows_of, written
from telemetry_assets_tests.ingest.reading import read
from telemetry_assets_tests.ingest.samples import TABLES, TEXTS

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SPLINTERS = [
    *(bytes([code]) for code in b'",;\t|\n\r{}[]#-.: 09e\\\0\xff'),
    b"NaN",
    b"1e999",
    b"9" * 30,
    b"null",
    b"\n\n",
]

READINGS = st.lists(
    st.tuples(
        st.integers(1_600_000_000, 1_900_000_000),
        st.text("abü東,;|\"' #", max_size=6).map(lambda middle: f"n{middle}1"),
        st.floats(-1e15, 1e15).filter(lambda value: value == 0 or abs(value) > 1e-300),
    ),
    min_size=1,
    max_size=12,
)


@SEEDED
@given(READINGS, st.sampled_from(",;\t|"), st.permutations(range(3)))
def test_a_written_table_reads_back(readings, separator, order):
    rows = [[row[place] for place in order] for row in [("time", "host", "power"), *readings]]
    result = read(written(rows, separator))
    found = [(sample["time"], sample["labels"]["host"], sample["value"]) for sample in result.samples]
    assert found == [(datetime.fromtimestamp(time, UTC), host, value) for time, host, value in readings]


def damaged_log(draw, template):
    """Lines of readings, among them repeats and bad ones, and the line numbers of each kind."""
    lines, kinds = [], {"stored": [], "duplicates": [], "rejected": []}
    for step in range(60):
        kind = draw.choices(list(kinds), [8, 1, 1])[0] if step else "stored"
        line = template.format(time=1738324800 + step, host=draw.choice("ab"), value=draw.randrange(1000) / 8)
        if kind == "duplicates":
            line = lines[draw.choice(kinds["stored"])]
        elif kind == "rejected":
            line = draw.choice(
                [
                    line[:9],
                    line.replace("17383", "x"),
                    template.format(time=1738324800, host="a", value='"?"'),
                ]
            )
        kinds[kind].append(len(lines))
        lines.append(line)
    return lines, kinds


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("time,host,value", "{time},{host},{value}"),
        ("# TYPE depth gauge", 'depth{{host="{host}"}} {value} {time}000'),
        ("", '{{"time": {time}, "host": "{host}", "value": {value}}}'),
    ],
    ids=["CSV", "scrape", "JSON Lines"],
)
def test_rows_in_are_stored_or_duplicate_or_rejected(tmp_path, seed, header, template):
    lines, kinds = damaged_log(random.Random(seed), template)
    (tmp_path / "depth.txt").write_text("\n".join([header, *lines, ""]))
    loaded = support.load(tmp_path)
    (file,) = loaded.table("files").to_dicts()
    assert {kind: file[kind] for kind in kinds} == {kind: len(places) for kind, places in kinds.items()}
    assert (file["records"], loaded.table("raw_scrapes").height) == (len(lines), file["stored"])
    assert sorted(loaded.table("rejects")["line"]) == [place + 2 for place in kinds["rejected"]]


def mutated(content, draw):
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(len(content) + 1)
        end = at + draw.choice([0, 1, 1, 5, 40])
        middle = draw.choice([b"", draw.choice(SPLINTERS), draw.randbytes(2), content[at:end] * 3])
        content = content[:at] + middle + (content[end:] if draw.random() < 0.93 else b"")
    return content


def saved_forms(sample):
    _, name, text = (TABLES | TEXTS)[sample]
    forms = [text] * 8 + [TEXT_FORMS[form](text) for form in ("UTF-16", "gzip", "zstd")]
    forms += [pack(name, text.encode()) for pack in ARCHIVES.values()]
    if sample in TABLES:
        others = (
            "thousands points",
            "month first",
            "epoch seconds",
            "JSON Lines",
            "JSON array",
            "workbook",
            "Parquet",
        )
        forms += [TABLE_FORMS[form](rows_of(text)) for form in others]
    return name, [form.encode() if isinstance(form, str) else form for form in forms]


@pytest.mark.slow
@pytest.mark.parametrize("sample", TABLES | TEXTS)
def test_a_mutated_file_gives_sound_frames_or_a_cause(sample):
    draw = random.Random(sample)
    name, forms = saved_forms(sample)
    for content in (mutated(draw.choice(forms), draw) for _ in range(50)):
        result = read(content, name)
        assert READER_FAULT not in result.said, content
        for piece in result.pieces:
            assert piece.status == "read" or piece.reason
            assert all(getattr(piece, frame).schema == schema for frame, schema in FRAMES.items()), content
            assert set(piece.samples["series"]) <= set(piece.series["series"])
