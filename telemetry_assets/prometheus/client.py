"""One request to Prometheus' HTTP API: retried while that may help, else failed with its cause."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from threading import Thread
from time import sleep
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import requests
import tenacity

from telemetry_assets.errors import TelemetryError
from telemetry_assets.prometheus import credentials
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.words import count, duration

CONNECT_SECONDS = 10
_BACKOFF = tenacity.wait_exponential(multiplier=0.5)
MAX_WAIT_SECONDS = 120
# A server that stays partial would otherwise hold up every request of a window for the whole backoff.
PARTIAL_RETRIES = 1
# Proxies refuse long addresses, and some refuse POST, so POST is for long queries alone.
MAX_GET_LENGTH = 4000
# Decoded, a reply takes about ten times its size in memory.
MAX_REPLY_BYTES = 128 * 2**20

# How Prometheus, Thanos, Cortex (so also Amazon), Mimir and VictoriaMetrics say that a shorter range may pass.
_OVER_A_LIMIT = re.compile(
    r"too many (samples|points|chunks)|exceeded maximum resolution|query timed out|cannot select more than"
    r"|exceed(s|ed) .{0,60}limit|limit \d+ violated|err-mimir-max-|timeout exceeded|larger than max"
    r"|query hit the .{0,40}limit|matching (unique )?timeseries exceeds",
    re.IGNORECASE,
)
_OVER_SERIES_LIMIT = re.compile(r"number of series|max-series|series limit|timeseries exceeds", re.IGNORECASE)
# Prometheus' remarks on a query itself. To ask again would not change them.
_ADVICE = ("PromQL info:", "PromQL warning:")

Data = TypeVar("Data")


class TooLargeError(TelemetryError):
    """The request is over a limit. A shorter range may succeed."""


class TooManySeriesError(TooLargeError):
    """The request is over a limit on series, which a shorter range seldom helps."""


class RefusedError(TelemetryError):
    """The server rejected the request, and a retry would not help."""


class _TransientError(Exception):
    """A failure that may be gone in a moment."""

    def __init__(self, cause: str, wait_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.wait_seconds = wait_seconds


class _SlowError(_TransientError):
    """No reply came in time, because of the request's size or of the server's load."""


class Series(msgspec.Struct, gc=False, omit_defaults=True):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []
    value: tuple[float, str] = (0, "0")
    histograms: list[msgspec.Raw] = []


class Matrix(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[Series] | None


class Reply(msgspec.Struct, Generic[Data], rename="camel", omit_defaults=True):
    """`warnings` holds the reasons why data may be missing."""

    status: str
    data: Data
    warnings: list[str] | None = None
    is_partial: bool = False
    infos: list[str] | None = None


Listing = Reply[list[str] | None]


class Client:
    def __init__(self, settings: PullSettings, say: Callable[[str], None]) -> None:
        self._settings = settings
        self._say = say
        self._credentials = credentials.Credentials()
        self._session = requests.Session()
        self._session.headers.update(self._credentials.headers)
        self._session.cert = self._credentials.certificate
        if self._credentials.authorizes:
            # This also keeps an entry in ~/.netrc from replacing our header.
            self._session.auth = self._credentials.authorized
        self._mentioned: set[str] = set()
        self._timeouts = 0

    def mention(self, text: str) -> None:
        """Say something once, however many replies give cause."""
        if text not in self._mentioned:
            self._mentioned.add(text)
            self._say(text)

    def close(self) -> None:
        self._session.close()

    def ask(self, endpoint: str, parameters: dict[str, str], shape: type[Reply[Data]]) -> Reply[Data]:
        url, retries = self._settings.url, self._settings.retries

        def attempt(number: int) -> Reply[Data]:
            try:
                reply = self._decoded(self._body(endpoint, parameters), shape)
            except _SlowError as error:
                if endpoint.startswith("query"):
                    raise self._backed_off(error) from None
                raise
            if endpoint.startswith("query"):
                self._timeouts = 0
            if reply.warnings and number <= min(PARTIAL_RETRIES, retries):
                raise _TransientError("sent a partial reply")
            return reply

        retrying = tenacity.Retrying(
            sleep=sleep,
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=lambda state: min(max(_BACKOFF(state), _error(state).wait_seconds), MAX_WAIT_SECONDS),
            before_sleep=lambda state: self._say(
                f"{url} {_error(state)}. Asking again in {duration(state.upcoming_sleep)}."
            ),
            reraise=True,
        )
        try:
            return retrying(lambda: attempt(retrying.statistics["attempt_number"]))
        except _TransientError as error:
            raise TelemetryError(
                f"{url} {error}. Gave up after {count(retries + 1, 'try', 'tries')}."
            ) from None

    def _backed_off(self, error: _SlowError) -> TelemetryError:
        """Wait, and have the query tried again for less, until too many in a row have timed out."""
        url = self._settings.url
        self._timeouts += 1
        if self._timeouts > self._settings.retries:
            return TelemetryError(f"{url} {error}. Gave up after {count(self._timeouts, 'try', 'tries')}.")
        wait = min(max(2**self._timeouts / 4, error.wait_seconds), MAX_WAIT_SECONDS)
        self._say(f"{url} {error}. Asking for less in {duration(wait)}.")
        sleep(wait)
        return TooLargeError(f"{url} {error}")

    def _body(self, endpoint: str, parameters: dict[str, str]) -> bytes:
        response, body = self._in_time(endpoint, parameters)
        if response.status_code in (401, 403) and self._credentials.renew():
            response, body = self._in_time(endpoint, parameters)
        if response.status_code != 200:
            raise self._failure(response, self._stated_error(body))
        return body

    def _in_time(self, endpoint: str, parameters: dict[str, str]) -> tuple[requests.Response, bytes]:
        """A socket's timeout starts again with every byte, so a thread reads while this one keeps the time."""
        outcome: Future[tuple[requests.Response, bytes]] = Future()

        def read() -> None:
            try:
                outcome.set_result(self._exchange(endpoint, parameters))
            except Exception as error:
                outcome.set_exception(error)

        Thread(target=read, daemon=True).start()
        try:
            return outcome.result(self._settings.timeout)
        except TimeoutError:
            raise _SlowError(f"did not send its whole reply in {duration(self._settings.timeout)}") from None

    def _exchange(self, endpoint: str, parameters: dict[str, str]) -> tuple[requests.Response, bytes]:
        url = self._settings.url
        # Amazon's signature takes a space as %20 only.
        encoded = urlencode(parameters, quote_via=quote)
        short = len(encoded) <= MAX_GET_LENGTH
        try:
            with self._session.request(
                "GET" if short else "POST",
                f"{url}/api/v1/{endpoint}",
                params=encoded if short else None,
                data=None if short else parameters,
                timeout=(min(CONNECT_SECONDS, self._settings.timeout), self._settings.timeout + 1),
                # A redirect would carry the tenant header to a server that the user never named.
                allow_redirects=False,
                stream=True,
            ) as response:
                body = bytearray()
                for piece in response.iter_content(2**20):
                    body += piece
                    if len(body) > MAX_REPLY_BYTES:
                        raise TooLargeError(f"{url} sent more than {MAX_REPLY_BYTES >> 20} MiB in one reply")
        except requests.RequestException as error:
            raise self._unreachable(error) from None
        return response, bytes(body)

    def _decoded(self, body: bytes, shape: type[Reply[Data]]) -> Reply[Data]:
        url = self._settings.url
        try:
            reply = msgspec.json.decode(body, type=shape)
        except msgspec.ValidationError:
            reply = None
        except (msgspec.DecodeError, UnicodeDecodeError):
            if body.lstrip()[:1] in (b"{", b""):
                raise _TransientError("sent a reply that is cut short") from None
            raise RefusedError(
                f"{url} sent a page that is not Prometheus' API, perhaps a login page. Check the address, "
                f"and set {credentials.TOKEN} if it needs a token."
            ) from None
        if reply is None or reply.status != "success":
            raise RefusedError(f"{url} sent no samples, but: {self._stated_error(body)}")
        warnings = [self._quoted(text) for text in reply.warnings or () if not text.startswith(_ADVICE)]
        for text in (*(reply.warnings or ()), *(reply.infos or ())):
            if text.startswith(_ADVICE):
                self.mention(f"warning: the server says: {self._quoted(text)}")
        for series in reply.data.result or () if isinstance(reply.data, Matrix) else ():
            if series.histograms:
                name = self._quoted(series.metric.get("__name__", "a query's result"))
                self.mention(
                    f"warning: {name} is a native histogram, and is left out. To keep its mean, give "
                    "histogram_sum() and histogram_count() of it as queries."
                )
        if reply.is_partial:
            warnings.append("some of the server's storage did not answer")
        return Reply(reply.status, reply.data, warnings)

    def _failure(self, response: requests.Response, stated: str) -> Exception:
        url, status = self._settings.url, response.status_code
        answer = f"answered {status} ({stated})" if stated else f"answered {status}"
        if status in (401, 403):
            sent = "refused the credentials" if self._credentials.secrets else "needs credentials"
            return TelemetryError(
                f"{url} {sent}: it {answer}. Set {credentials.TOKEN}, or {credentials.USERNAME} and "
                f"{credentials.PASSWORD}; a server with tenants also needs {credentials.TENANT}."
            )
        if response.is_redirect:
            target = self._quoted(response.headers["Location"].partition("?")[0].partition("/api/v1")[0])
            return TelemetryError(f"{url} redirects to {target}. If that is your server, give that address.")
        if status == 404:
            return RefusedError(
                f"{url} has no Prometheus API: it {answer}. Give the part of the address before /api/v1, "
                "such as /prometheus for Mimir."
            )
        if status != 429 and _OVER_A_LIMIT.search(stated):
            return (TooManySeriesError if _OVER_SERIES_LIMIT.search(stated) else TooLargeError)(
                f"{url} {answer}"
            )
        if status in (408, 429) or (status >= 500 and status != 501):
            kind = _SlowError if status == 504 else _TransientError
            return kind(answer, _retry_after(response.headers.get("Retry-After", "")))
        return RefusedError(f"{url} {answer}.")

    def _unreachable(self, error: requests.RequestException) -> Exception:
        url, root = self._settings.url, _root_cause(error)
        if isinstance(error, requests.exceptions.SSLError):
            return TelemetryError(
                f"{url} failed the TLS handshake ({self._quoted(str(root))}). Check that it speaks https; for "
                "a private certificate authority, set REQUESTS_CA_BUNDLE, and for a client certificate, "
                f"{credentials.CERTIFICATE}."
            )
        if isinstance(root, ConnectionRefusedError):
            return _TransientError("refused the connection: is the server running, and on that port?")
        if isinstance(root, TimeoutError):
            return _TransientError("did not answer in time")
        return _TransientError(f"could not be reached or read ({self._quoted(str(root))})")

    def _stated_error(self, body: bytes) -> str:
        text = body.decode(errors="replace")
        try:
            stated: Any = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return self._quoted(re.sub(r"<[^<>]*>", " ", self._credentials.hidden(text[:10_000])))
        reason = (stated.get("error") or stated.get("message")) if isinstance(stated, dict) else None
        return self._quoted(str(reason or stated))

    def _quoted(self, text: str) -> str:
        """A server's words as one short printable line."""
        line = " ".join(self._credentials.hidden(text).split())[:400]
        return "".join(filter(str.isprintable, line))


def _error(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _root_cause(error: BaseException) -> BaseException:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error


def _retry_after(header: str) -> float:
    """The header gives seconds or a date."""
    if header.strip().isdecimal():
        return float(header)
    try:
        return (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0
