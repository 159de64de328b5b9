import json
import math

import pytest

from telemetry_assets.ingest.readers import prometheus_json
from telemetry_assets_tests.ingest.reading import read

RESULT = [
    {
        "metric": {"__name__": "up", "instance": 'a]"[', "job": "x"},
        "values": [[1738324800, "1"], [1738324815.25, "0.5"]],
    },
    {"metric": {"__name__": "up", "instance": "b"}, "values": [[1738324800, "2"]]},
]


def reply(result, kind="matrix", **more):
    return {"status": "success", "data": {"resultType": kind, "result": result}, **more}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(reply(RESULT)),
        json.dumps(reply(RESULT), indent=2, sort_keys=True),
        json.dumps(reply(RESULT, infos=["a hint"], stats={"timings": {}})),
        json.dumps(reply(RESULT)["data"]),
        json.dumps(RESULT),
        json.dumps({"up": RESULT, "absent": []}),
        json.dumps({"up": reply(RESULT)}),
        json.dumps([reply(RESULT[:1]), reply(RESULT[1:])]),
        json.dumps(reply(RESULT[:1])) + "\n" + json.dumps(reply(RESULT[1:])),
        "".join(json.dumps(series, indent=1) for series in RESULT),
        f"// Saved on Friday\n```json\n{json.dumps(reply(RESULT))}\n```\n",
    ],
)
def test_every_shape_gives_the_same_series(text):
    result = read(text)
    assert (result.format, result.values("up"), result.notes) == ("prometheus_json", [1, 0.5, 2], [])
    assert result.times[1] == "2025-01-31 12:00:15.250000"
    assert result.samples[0]["labels"] == {"instance": 'a]"[', "job": "x"}


def test_instant_vectors_scalars_and_exports():
    assert read(json.dumps(reply([{"metric": {}, "value": [1738324800, "7"]}], "vector"))).values() == [7]
    assert read(json.dumps(reply([1738324800, "7"], "scalar"))).values() == [7]
    export = read('{"metric":{"__name__":"up"},"values":[7,8],"timestamps":[1738324800000,1738324801000]}')
    assert (export.values("up"), export.times[1]) == ([7, 8], "2025-01-31 12:00:01")


def test_a_result_without_a_name_takes_that_of_its_key_or_file():
    rates = [{"metric": {"pod": "a"}, "values": [[1738324800, "1"]]}]
    (sample,) = read(json.dumps(reply(rates)), "run/cpu_usage.json.gz").samples
    assert (sample["name"], sample["type"]) == ("cpu_usage", "computed")
    assert list(read(json.dumps({"busy": rates})).units) == ["busy"]


def test_nan_and_infinity_are_passed_on_and_bad_samples_rejected_by_position(monkeypatch):
    monkeypatch.setattr(prometheus_json, "_BATCH_BYTES", 1)
    odd = [[1738324800, "NaN"], [1738324801, "+Inf"]]
    bad = [
        [1738324800, "x"],
        ["soon", "1"],
        [1738324802],
        [1738324803, "1,5"],
        [1738324804, None],
        [1738324805, 9],
    ]
    result = read(
        json.dumps(reply([{"metric": {"a": "1"}, "values": odd}, {"metric": {"a": "2"}, "values": bad}]))
    )
    assert math.isnan(result.values()[0])
    assert (result.values()[1:], result.rejected_lines) == ([math.inf, 9], [3, 4, 5, 6, 7])


def test_an_error_body_is_skipped_with_its_cause():
    error = {"status": "error", "errorType": "bad_data", "error": "exceeded maximum resolution"}
    result = read(json.dumps(error))
    assert result.status == "skipped"
    assert "bad_data: exceeded maximum resolution" in result.reason
    among = read(json.dumps({"up": RESULT, "down": error}))
    assert (len(among.samples), among.checks) == (3, {"complete_input"})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (reply(RESULT, warnings=["store unreachable"]), "store unreachable"),
        (reply(RESULT, isPartial=True), "partial"),
        (reply([]), "no samples"),
        ([], "no samples"),
        (reply([{"metric": {}, "histograms": [[1738324800, {"count": "1"}]]}]), "histograms"),
    ],
)
def test_incomplete_replies_warn(content, said):
    result = read(json.dumps(content))
    assert (result.status, result.checks) == ("read", {"complete_input"})
    assert said in result.said


def test_a_reply_cut_anywhere_gives_its_whole_samples_and_a_warning():
    text = json.dumps(reply(RESULT))
    ends = [text.index(pair) + len(pair) for pair in ('"1"]', '"0.5"]', '"2"]')]
    for length in range(ends[0], len(text)):
        result = read(text[:length])
        assert result.values() == [1, 0.5, 2][: sum(end <= length for end in ends)]
        assert result.checks == {"complete_input"}
    assert "cut off" in read(text[:60]).reason
