import pytest

from telemetry_assets.ingest.files import document
from telemetry_assets_tests.ingest.forms import TEXT_FORMS, workbook
from telemetry_assets_tests.ingest.reading import read

ROWS = [f"{1738324800 + 60 * minute},n{minute % 2},{100 + minute}.25" for minute in range(12)]


def table(*rows, header="time,host,power", end="\n"):
    return read("\n".join([header, *rows]) + end)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("1738324830,n0", "2 cells where the header has 3"),
        ("1738324830,n0,1,5", "4 cells where the header has 3"),
        ('1738324830,"n0,1.5', "quote"),
        ("token=hunter2", "1 cell"),
        ("soon,n0,hunter2", "time"),
    ],
)
@pytest.mark.parametrize("place", [0, 5, 12])
def test_a_bad_row_is_rejected_at_its_line_and_the_rest_loads(bad, cause, place):
    result = table(*ROWS[:place], bad, *ROWS[place:], header="A title\n\n# A comment\ntime,host,power")
    ((line, reason),) = result.rejects
    assert (line, len(result.samples)) == (place + 5, 12)
    assert cause in reason
    assert "hunter2" not in reason


def test_a_quoted_cell_may_span_lines():
    result = table(ROWS[0], '1738324830,"rack 1,\n""left""",7.5', "bad", ROWS[1])
    assert result.samples[1]["labels"] == {"host": 'rack 1,\n"left"'}
    assert (result.column("line"), result.rejected_lines) == ([2, 3, 6], [5])


def test_two_stray_quotes_do_not_swallow_the_rows_between():
    result = table('1738324830,"n0,1.5', *ROWS, '1738324831,n0",1.5')
    assert (len(result.samples), result.rejected_lines) == (13, [2])


def test_a_second_table_with_other_columns_is_refused():
    assert "Line 14 starts a second table" in table(*ROWS, "time,host,energy", *ROWS).reason
    assert "Line 14 starts a second table" in table(*ROWS, "host,time,power", "n0,1738324830,5").reason


def test_a_header_may_be_commented_or_have_a_row_of_units():
    assert table(*ROWS, header="# time,host,power").units == {"power": None}
    result = table(*ROWS, header="time,host,power\ns,,kW")
    assert (result.units, result.rejects) == ({"power": "kW"}, [])


def test_group_names_tell_repeated_columns_apart():
    result = read(",GPU 0,,GPU 1,\ntime,power,temp,power,temp\n1738324800,1,2,3,4\n")
    assert list(result.units) == ["GPU 0 power", "GPU 0 temp", "GPU 1 power", "GPU 1 temp"]
    alike = read("time,power,power\n1738324800,1,2\n")
    assert (list(alike.units), alike.checks) == (["power", "power #2"], {"assumptions"})


def test_facts_above_a_narrow_table_are_not_its_header():
    result = read("Device,PDU 7\nExported,2025-02-01 10:00:00\n\ntime,power\n1738324800,1\n1738324860,2\n")
    assert (result.values("power"), result.rejects) == ([1, 2], [])


def test_a_table_without_a_header_needs_its_names():
    assert "no header" in read("\n".join(ROWS)).reason
    assert len(read("\n".join(ROWS), table={"header": "time, host, power [W]"}).values("power")) == 12


@pytest.mark.parametrize("lost", [2, 4, 6, 7, 9, 15])
def test_a_file_cut_in_its_last_row_gives_the_whole_rows_and_a_warning(lost):
    result = table(*ROWS[:-1], ROWS[-1][:-lost], end="")
    assert (len(result.samples), result.rejected_lines, result.checks) == (11, [13], {"complete_input"})


@pytest.mark.parametrize("last", ["111.25", "0", "1111.5"])
def test_a_whole_last_row_needs_no_line_end(last):
    result = table(*ROWS[:-1], f"1738329999,n1,{last}", end="")
    assert (len(result.samples), result.rejects, result.notes) == (12, [], [])


@pytest.mark.parametrize("cells", [["99.1%", "98.25%", "99%"], ["99.1", "98.25", "99"], ["11", "10", "9"]])
def test_a_last_value_may_be_the_shortest(cells):
    result = table(*(f"{1738324800 + step},a,{cell}" for step, cell in enumerate(cells)), end="")
    assert (len(result.samples), result.notes) == (3, [])


@pytest.mark.parametrize("form", ["CRLF", "CR", "UTF-16", "no last line end"])
@pytest.mark.parametrize(("bound", "size"), [("PIECE_BYTES", 1001), ("_PIECE_LINES", 399)])
def test_pieces_give_what_the_whole_gives(monkeypatch, form, bound, size):
    rows = [
        f"{1738324800 + 60 * n};zürich-{n % 3};{n if n > 300 else ''};1.{n:03}{',5' * (n < 9)}"
        for n in range(400)
    ]
    rows[250] = "bad"
    content = TEXT_FORMS[form]("\n".join(["time;host;late;power", *rows, ""]))
    whole = read(content)
    monkeypatch.setattr(document, bound, size)
    monkeypatch.setattr(document, "HEAD_BYTES", 8)
    pieces = read(content)
    assert len(pieces.pieces) > 5
    assert (pieces.content, pieces.rejected_lines) == (whole.content, [252])
    assert pieces.values("power")[-1] == 1399


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_an_accent_is_read_wherever_the_first_block_ends(monkeypatch, encoding):
    content = "\n".join(["time,host,power", *ROWS, "1738329999,zürich,1", ""]).encode(encoding)
    for size in range(len(content) - 24, len(content)):
        monkeypatch.setattr(document, "HEAD_BYTES", size)
        assert read(content).samples[-1]["labels"] == {"host": "zürich"}


def test_a_workbook_keeps_row_numbers_and_every_digit():
    rows = [
        [],
        ["time", "power"],
        [1738324800, 0.12345678901234],
        [],
        [1738324860, "oops"],
        [1738324920, 1e-12],
    ]
    result = read(workbook({"Sheet1": rows}), "book.xlsx")
    assert (result.values(), result.column("line"), result.rejected_lines) == (
        [0.12345678901234, 1e-12],
        [3, 6],
        [5],
    )


def test_each_worksheet_is_a_file():
    rows = [["time", "value"], [1738324800, 1]]
    result = read(workbook({"power": rows, "Notes": [["Measured on Friday"]], "load": rows}), "book.xlsx")
    states = [(piece.file, piece.status) for piece in result.pieces]
    assert states == [("book.xlsx#power", "read"), ("book.xlsx#Notes", "ignored"), ("book.xlsx#load", "read")]
    assert list(result.units) == ["power", "load"]
