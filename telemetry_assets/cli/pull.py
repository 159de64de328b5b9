"""`telemetry pull`: fetch a window from Prometheus and run it, or backfill a schedule's windows."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from typer import Argument, Option

from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    Config,
    HomeOption,
    Set,
    given_settings,
)
from telemetry_assets.cli.progress import progress
from telemetry_assets.cli.run import run_and_print
from telemetry_assets.errors import TelemetryError, UsageError, warn
from telemetry_assets.ingest.settings import settings_of
from telemetry_assets.prometheus import landing
from telemetry_assets.prometheus.windows import Window, closed_windows
from telemetry_assets.settings.base import seconds
from telemetry_assets.settings.loading import validated
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage import freshness, inputs
from telemetry_assets.storage.home import CONFIG_FILE, Home
from telemetry_assets.storage.layout import checked_name
from telemetry_assets.words import count, listing

_Text = str | None
_Texts = list[str] | None
_NAMED_QUERY = re.compile(r"\s*([a-zA-Z_][\w:]*)\s*=(?![=~])(.*)", re.DOTALL)
_EPOCH = re.compile(r"(?P<seconds>\d{9,10}(\.\d+)?)|(?P<milliseconds>\d{12,13})")


def _queries(given: list[str]) -> dict[str, str]:
    queries: dict[str, str] = {}
    for number, text in enumerate(given, 1):
        named = _NAMED_QUERY.fullmatch(text)
        name, query = named.groups() if named else (f"query_{number}", text)
        if name in queries:
            raise UsageError(f"--query: two queries are named {name}. Give each its own name.")
        queries[name] = query
    return queries


def _settings(home: Home, given: dict[str, Any]) -> PullSettings:
    """With a URL the flags say everything. Without one they override the home's settings."""
    stored = None if given["url"] else home.config.prometheus
    if not given["url"] and not stored:
        raise UsageError(
            f"Give the server's URL, or set `url` under [prometheus] in {home.root / CONFIG_FILE}."
        )
    flags = {key: value for key, value in given.items() if value is not None}
    return validated(PullSettings, (stored.model_dump() if stored else {}) | flags, "pull")


def moment(flag: str, text: str, zone: str, now: datetime) -> datetime:
    spelling = text.strip().upper()
    try:
        if ago := re.fullmatch(r"NOW\s*(?:-(.+))?", spelling):
            return now - timedelta(seconds=seconds(ago[1] or "0"))
        if epoch := _EPOCH.fullmatch(spelling):
            return datetime.fromtimestamp(float(spelling) / (1000 if epoch["milliseconds"] else 1), UTC)
        stated = datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", spelling))
        return stated.replace(tzinfo=stated.tzinfo or ZoneInfo(zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{flag}: {text!r} is not a time. Write it like 2025-01-31T12:00Z, 2025-01-31, 1738324800 or now-6h."
        ) from None


def _period(first: str | None, last: str, zone: str, now: datetime) -> tuple[datetime, datetime]:
    if not first:
        raise UsageError("Give --start, as in --start now-6h or --start 2025-01-31T12:00Z.")
    start, end = moment("--start", first, zone, now), moment("--end", last, zone, now)
    if start >= min(end, now):
        raise UsageError(
            f"--start ({start:%F %T} UTC) must be before --end ({end:%F %T} UTC) and in the past."
        )
    if end > now:
        warn("--end is in the future, so the pull stops at the present.")
    return start, min(end, now)


class _Flags(NamedTuple):
    """What to do with each window. `given` holds the experiment's settings."""

    given: dict[str, Any]
    replace: bool
    no_run: bool
    strict: bool
    force: bool


def _land_and_run(flags: _Flags, home: Home, settings: PullSettings, window: Window) -> int:
    folder, given = home.landing / checked_name(window.name), flags.given
    inputs.require_free(home, window.name, folder, flags.replace)
    # A mistyped setting should not cost a download.
    settings_of(home, inputs.Input(window.name, folder, given))
    with progress(f"Fetching {window.name}") as tell:
        landed = landing.pull(home, settings, window, say, tell, replace=flags.replace)
    home.create()
    inputs.register(home, window.name, folder, given, flags.replace)
    if flags.no_run:
        print(folder)
        return int(flags.strict and not landed.complete)
    return run_and_print(home, window.name, flags.strict)


def _backfill(flags: _Flags, home: Home, settings: PullSettings, windows: list[Window]) -> int:
    if not windows:
        raise TelemetryError(
            f"No {settings.window} window in that period has ended yet. Leave out --backfill to pull part of one."
        )
    for window in () if flags.replace else windows:
        landing.require_no_conflict(home, settings, window)
    status, empty, done = 0, [], 0
    for window in windows:
        if flags.force or landing.conflict(home, settings, window) or not landing.is_complete(home, window):
            try:
                status |= _land_and_run(flags, home, settings, window)
            except landing.EmptyWindowError as error:
                warn(f"{error}")
                empty.append(window.name)
        elif flags.no_run or freshness.status(home, window.name).state in ("complete", "running"):
            done += 1
        else:
            status |= run_and_print(home, window.name, flags.strict)
    if done:
        say(f"Already complete: {count(done, 'window')} of {len(windows):,}. --force fetches them again.")
    if empty:
        raise TelemetryError(f"The server has nothing for {count(len(empty), 'window')}: {listing(empty)}.")
    return status


def main(
    home: HomeOption,
    url: Annotated[
        str | None, Argument(metavar="URL", help=f"The server (default: from {CONFIG_FILE}).")
    ] = None,
    start: Annotated[_Text, Option(help="2025-01-31T12:00Z, 2025-01-31, epoch seconds, or now-6h.")] = None,
    end: Annotated[str, Option(help="A time, written like --start.")] = "now",
    name: Annotated[
        _Text, Option(help="The experiment's name, or with --backfill each name's prefix.")
    ] = None,
    preset: Annotated[
        _Texts, Option(metavar="NAME", help="nodes, pods, gpus or kueue (default: all, without --query).")
    ] = None,
    query: Annotated[_Texts, Option(metavar="[NAME=]PROMQL", help="Your own query.")] = None,
    host: Annotated[
        _Texts, Option(metavar="NAME", help="Fetch only this host. * and ? are wildcards.")
    ] = None,
    step: Annotated[
        _Text, Option(help="The step of computed queries (default: 1m). Selectors give every sample.")
    ] = None,
    timezone: Annotated[
        _Text, Option(help="The zone of windows, and of times without one (default: UTC).")
    ] = None,
    retries: Annotated[
        _Text, Option(metavar="N", help="Retries after a 429, 5xx or broken reply (default: 5).")
    ] = None,
    timeout: Annotated[_Text, Option(help="How long one whole reply may take (default: 130s).")] = None,
    backfill: Annotated[
        bool, Option("--backfill", help="Fetch each missing or incomplete window as an experiment.")
    ] = False,
    window: Annotated[
        _Text, Option(help="With --backfill: hourly, daily or weekly (default: daily).")
    ] = None,
    force: Annotated[bool, Option("--force", help="With --backfill: fetch complete windows too.")] = False,
    replace: Annotated[
        bool, Option("--replace", help="Discard an earlier pull of this name, and its samples.")
    ] = False,
    no_run: Annotated[bool, Option("--no-run", help="Only put the samples into the landing folder.")] = False,
    config: Config = None,
    assignments: Set = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 on an incomplete reply or any warning.")
    ] = False,
) -> int:
    """Fetch a window from Prometheus and run it. --preset, --query, --host and --set may repeat.

    Credentials come from the environment: TELEMETRY_PROMETHEUS_TOKEN, or TELEMETRY_PROMETHEUS_USERNAME and
    TELEMETRY_PROMETHEUS_PASSWORD. A server with tenants also needs TELEMETRY_PROMETHEUS_TENANT. For
    renewed tokens, client certificates and Amazon, see docs/prometheus.md.
    """
    given: dict[str, Any] = {"url": url, "step": step, "timezone": timezone, "retries": retries}
    given |= {"timeout": timeout, "window": window, "name": name if backfill else None}
    given["hosts"] = ",".join(host) if host else None
    if preset or query:
        given |= {"presets": ",".join(preset or ()), "queries": _queries(query or [])}
    settings, now = _settings(home, given), datetime.now(UTC).replace(microsecond=0)
    flags = _Flags(given_settings(config, assignments), replace, no_run, strict, force)
    if backfill and not start:
        return _backfill(flags, home, settings, landing.scheduled_windows(home, settings, now))
    if not backfill and (window or force):
        raise UsageError("--window and --force go with --backfill.")
    first, last = _period(start, end, settings.timezone, now)
    if backfill:
        return _backfill(flags, home, settings, list(closed_windows(first, last, now, settings)))
    name = f"{settings.name}-{first:%Y%m%dT%H%M%SZ}-{last:%Y%m%dT%H%M%SZ}" if name is None else name
    return _land_and_run(flags, home, settings, Window(name, first, last))
