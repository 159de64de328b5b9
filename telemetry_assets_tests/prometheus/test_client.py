"""Servers that fail, and secrets that must stay secret."""

import base64
import socket
import threading
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.prometheus import client, credentials, fetch, landing
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.settings.loading import validated
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import servers, support
from telemetry_assets_tests.gateway import gateway

START = datetime.fromtimestamp(1_700_000_000, UTC)
WINDOW = Window("short", START, START + timedelta(minutes=2))
SERIES = {
    "metric": {"__name__": "node_load1", "instance": "a"},
    "values": [[1_700_000_000, "1"], [1_700_000_060, "2"]],
}
GOOD = {"status": "success", "data": {"resultType": "matrix", "result": [SERIES]}}
PARTIAL = GOOD | {"warnings": ["store 3 did not answer"]}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(client, "sleep", waited.append)
    return waited


def pull(home, answer, said=None, **settings):
    with gateway(answer) as (url, seen):
        given = PullSettings(url=url, queries={"load": "node_load1"}, **settings)
        return landing.pull(home, given, WINDOW, ([] if said is None else said).append, replace=True), seen


def test_passing_failures_are_retried_with_growing_waits(home, waits):
    failures = [
        (500, "oops"),
        (502, "<html>Bad Gateway</html>"),
        (200, '{"status":"succ'),
        (200, "{", {"Content-Length": 99}),
    ]
    receipt, _ = pull(home, lambda request: [*failures, (200, GOOD)][request.number])
    assert (receipt.samples, receipt.complete, waits) == (2, True, [0.5, 1, 2, 4])


def test_a_429_waits_as_long_as_it_is_told_and_is_not_split(home, waits):
    busy = (429, "exceeded the request rate limit", {"Retry-After": "7"})
    _, seen = pull(home, lambda request: (200, GOOD) if request.number else busy)
    assert waits == [7]
    assert seen[0].parameters == seen[1].parameters


def test_a_query_that_times_out_is_split(home, waits):
    slow = (503, {"status": "error", "errorType": "timeout", "error": "query timed out in query execution"})
    receipt, seen = pull(home, lambda request: (200, GOOD) if request.number else slow)
    assert (receipt.samples, waits) == (2, [])
    assert [request.parameters["query"] for request in seen[:2]] == ["node_load1[122s]", "node_load1[62s]"]


@pytest.mark.parametrize(
    "failure",
    [
        (504, "<html>Gateway Time-out</html>"),
        (422, {"error": "the query hit the max number of chunks limit (limit: 2000000 chunks)"}),
        (422, {"error": "the query hit the aggregated data size limit (limit: 1000 bytes)"}),
        (400, {"error": "the query time range exceeds the limit (query length: 15m, limit: 1m)"}),
    ],
)
def test_the_range_shrinks_on_a_failure_and_grows_back(failure):
    failures = iter([failure] * 5)

    def answer(request):
        return next(failures, (200, GOOD)) if "query" in request.path else (404, "no")

    with gateway(answer) as (url, seen):
        asking = client.Client(PullSettings(url=url), print)
        list(fetch.stored_samples(asking, Selector("up"), 0, fetch.DAY))
    spans = [int(r.parameters["query"][3:-2]) for r in seen if "query" in r.path]
    assert spans[0] > spans[1] > spans[2]
    assert len(spans) < 25


def test_timeouts_that_never_pass_end_the_pull(home, waits):
    with pytest.raises(TelemetryError, match=r"504.*Gave up after 3 tries"):
        pull(home, lambda request: (504 if "query" in request.path else 404, ""), retries=2)
    assert waits == [0.5, 1]


def test_the_timeout_bounds_a_reply_that_trickles(home):
    ended = threading.Event()

    def trickle():
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n")
            while not ended.wait(0.02):
                connection.sendall(b" ")

    with socket.create_server((servers.LOOPBACK, 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        settings = PullSettings(url=f"{servers.LOOPBACK}:{listener.getsockname()[1]}", timeout=0.3, retries=0)
        try:
            with pytest.raises(TelemetryError, match="did not send its whole reply"):
                landing.pull(home, settings, WINDOW, print)
        finally:
            ended.set()


def test_native_histograms_and_remarks_on_a_query_are_reported(home):
    native = {
        "metric": {"__name__": "wait_seconds"},
        "histograms": [[1_700_000_000, {"count": "1", "sum": "2"}]],
    }
    data = {"resultType": "matrix", "result": [SERIES, native]}
    said = []
    pull(home, lambda _: (200, GOOD | {"data": data, "warnings": ["PromQL warning: a mix of types"]}), said)
    assert said[0] == "warning: the server says: PromQL warning: a mix of types"
    assert said[1].startswith("warning: wait_seconds is a native histogram, and is left out.")


@pytest.mark.parametrize(
    ("answer", "cause", "requests"),
    [
        ((503, "down for repairs"), r"503 \(down for repairs\). Gave up after 3 tries", 3),
        ((401, "Unauthorized"), "needs credentials.*TELEMETRY_PROMETHEUS_TOKEN", 1),
        ((404, "404 page not found"), "has no Prometheus API", 1),
        ((302, "", {"Location": "/login?next=x"}), r"redirects to /login\.", 1),
        ((200, "<html>Sign in</html>"), "perhaps a login page", 1),
        ((200, {"status": "error", "error": "no such tenant"}), "no such tenant", 1),
        ((200, [1, 2]), "sent no samples", 1),
        (
            (422, {"status": "error", "error": "many-to-many \x1b[2Jmatching"}),
            r"422 \(many-to-many \[2Jmatching",
            1,
        ),
    ],
)
def test_a_failure_names_its_cause_and_lands_nothing(home, answer, cause, requests):
    seen = []
    with pytest.raises(TelemetryError, match=cause):
        pull(home, lambda request: seen.append(request) or answer, retries=2)
    assert len(seen) == requests
    assert not home.root.exists()


def test_a_refused_connection_is_named(home):
    settings = PullSettings(url=f"{servers.LOOPBACK}:{servers.free_port()}")
    with pytest.raises(TelemetryError, match="refused the connection"):
        landing.pull(home, settings, WINDOW, print)


def test_a_server_that_does_not_speak_tls_is_named(home):
    with gateway(lambda _: (200, GOOD)) as (url, _), pytest.raises(TelemetryError, match="TLS handshake"):
        landing.pull(home, PullSettings(url=url.replace("http", "https")), WINDOW, print)


def test_a_failed_pull_keeps_the_one_before(home):
    before, _ = pull(home, lambda _: (200, GOOD))
    with pytest.raises(TelemetryError):
        pull(home, lambda _: (500, ""))
    assert landing.receipt(home, "short") == before


@pytest.mark.parametrize("reply", [PARTIAL, GOOD | {"isPartial": True}])
def test_a_partial_reply_is_marked_until_a_whole_one_replaces_it(home, reply):
    replies = [reply]
    with gateway(lambda _: (200, replies[-1])) as (url, _):

        def pulled():
            landing.pull(home, PullSettings(url=url, queries={"load": "node_load1"}), WINDOW, print)
            checks = support.load(home.landing / "short", home=home).check("complete_input")
            return landing.is_complete(home, WINDOW), checks.passed

        assert pulled() == (False, False)
        replies.append(GOOD)
        assert pulled() == (True, True)
        replies.append(reply)
        assert pulled() == (True, True), "a partial reply must not replace a whole one"


def test_a_reply_that_is_partial_only_once_ends_complete(home):
    assert pull(home, lambda request: (200, GOOD if request.number else PARTIAL))[0].complete


def test_advice_on_a_querys_wording_is_not_missing_data(home):
    advice = GOOD | {"warnings": ["PromQL info: metric might not be a counter"]}
    assert pull(home, lambda _: (200, advice))[0].complete


@pytest.mark.parametrize(
    ("environment", "authorization"),
    [
        ({credentials.TOKEN: "s3cret-token\n"}, "Bearer s3cret-token"),
        (
            {credentials.USERNAME: "ada", credentials.PASSWORD: "s3cret-pass"},
            f"Basic {base64.b64encode(b'ada:s3cret-pass').decode()}",
        ),
    ],
)
def test_secrets_are_sent_and_never_repeated(home, monkeypatch, tmp_path, environment, authorization):
    (tmp_path / "netrc").write_text("default login other password other\n")
    for name, value in (
        environment | {credentials.TENANT: "s3cret-tenant", "NETRC": str(tmp_path / "netrc")}
    ).items():
        monkeypatch.setenv(name, value)

    def echo(request):
        return f"{request.headers['Authorization']} for {request.headers['X-Scope-OrgID']}"

    said = []
    _, seen = pull(
        home, lambda r: (200, GOOD | {"warnings": [echo(r)]}) if r.number else (500, echo(r)), said
    )
    assert echo(seen[0]) == f"{authorization} for s3cret-tenant"
    with pytest.raises(TelemetryError, match="refused the credentials") as refused:
        pull(home, lambda request: (403, {"error": echo(request)}))
    with zipfile.ZipFile(landing.archive(home, "short").path) as stored:
        kept = str([stored.comment, *map(stored.read, stored.namelist())])
    for text in (kept, str(said), str(refused.value)):
        assert "*** for ***" in text
        assert "s3cret" not in text and authorization not in text


def test_a_token_that_http_cannot_carry_is_refused_unquoted(monkeypatch):
    monkeypatch.setenv(credentials.TOKEN, "s3cret\nmore")
    with pytest.raises(UsageError, match="line break") as refused:
        credentials.Credentials()
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    "url", ["http://ada:s3cret@localhost", "ada:s3/cret@localhost", "http://localhost?token=s3cret"]
)
def test_a_secret_in_the_address_is_refused_unquoted(url):
    with pytest.raises(UsageError, match="TELEMETRY_PROMETHEUS_TOKEN") as refused:
        validated(PullSettings, {"url": url}, "pull")
    assert "cret" not in str(refused.value)


def test_an_address_may_be_pasted_with_its_endpoint():
    assert (
        PullSettings(url="localhost:9009/prometheus/api/v1/query_range/").url
        == "http://localhost:9009/prometheus"
    )
