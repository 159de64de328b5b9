"""`telemetry pull`: fetch a window from Prometheus and run it, or backfill a schedule's windows."""

import argparse
import re
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from telemetry_assets.cli import say
from telemetry_assets.cli.progress import progress
from telemetry_assets.cli.run import add_settings, given_settings, run_and_print
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.ingest.settings import settings_of
from telemetry_assets.prometheus import credentials, landing
from telemetry_assets.prometheus.windows import Window, closed_windows
from telemetry_assets.settings.base import seconds
from telemetry_assets.settings.loading import validated
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage import freshness, inputs
from telemetry_assets.storage.home import CONFIG_FILE, Home
from telemetry_assets.storage.layout import checked_name
from telemetry_assets.words import count, listing

_NAMED_QUERY = re.compile(r"\s*([a-zA-Z_][\w:]*)\s*=(?![=~])(.*)", re.DOTALL)
_EPOCH = re.compile(r"(?P<seconds>\d{9,10}(\.\d+)?)|(?P<milliseconds>\d{12,13})")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"Credentials come from the environment: {credentials.TOKEN}, or {credentials.USERNAME} and "
        f"{credentials.PASSWORD}; and {credentials.TENANT} for a server with tenants."
    )
    add = parser.add_argument
    add(
        "url",
        metavar="URL",
        nargs="?",
        help=f"the server (default: [prometheus] in the home's {CONFIG_FILE})",
    )
    add("--start", metavar="T", help="2025-01-31T12:00Z, 2025-01-31, epoch seconds, or now-6h")
    add("--end", metavar="T", default="now", help="the same (default: now)")
    add("--name", help="the experiment's name, or with --backfill what each name starts with")
    add(
        "--preset",
        action="append",
        help="nodes, pods, gpus or kueue; may repeat (default: all, unless --query is given)",
    )
    add("--query", metavar="[NAME=]PROMQL", action="append", help="your own query; may repeat")
    add("--host", action="append", help="fetch only this host; may repeat, and * and ? are wildcards")
    add(
        "--step",
        help="how often a query that computes is evaluated (default: 1m); selectors give every sample",
    )
    add("--timezone", metavar="ZONE", help="the zone of times that state none, and of windows (default: UTC)")
    add(
        "--retries",
        metavar="N",
        help="how often to ask again after a 429, a 5xx or a broken reply (default: 5)",
    )
    add("--timeout", help="how long to wait for one reply (default: 130s)")
    add(
        "--backfill",
        action="store_true",
        help="fetch each missing or incomplete window as an experiment of its own",
    )
    add("--window", help="with --backfill: hourly, daily or weekly (default: daily)")
    add("--force", action="store_true", help="with --backfill: fetch complete windows again too")
    add(
        "--replace",
        action="store_true",
        help="discard an earlier pull of this name, even if its samples are lost",
    )
    add("--no-run", action="store_true", help="only put the samples into the landing folder")
    add_settings(parser)
    add("--strict", action="store_true", help="exit with 1 if a reply is incomplete or any check warns")


def _queries(given: list[str]) -> dict[str, str]:
    queries: dict[str, str] = {}
    for number, text in enumerate(given, 1):
        named = _NAMED_QUERY.fullmatch(text)
        name, query = named.groups() if named else (f"query_{number}", text)
        if name in queries:
            raise UsageError(f"--query: two queries are named {name}. Give each its own name.")
        queries[name] = query
    return queries


def _settings(args: argparse.Namespace, home: Home) -> PullSettings:
    """With a URL the flags say everything. Without one they are laid over the home's settings."""
    stored = None if args.url else home.config.prometheus
    if not args.url and not stored:
        raise UsageError(
            f"Give the server's URL, or set `url` under [prometheus] in {home.root / CONFIG_FILE}."
        )
    given: dict[str, Any] = {
        key: getattr(args, key) for key in ("url", "step", "timezone", "retries", "timeout", "window")
    }
    given["name"] = args.name if args.backfill else None
    given["hosts"] = ",".join(args.host) if args.host else None
    if args.preset or args.query:
        given |= {"presets": ",".join(args.preset or ()), "queries": _queries(args.query or [])}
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


def _period(args: argparse.Namespace, settings: PullSettings, now: datetime) -> tuple[datetime, datetime]:
    if not args.start:
        raise UsageError("Give --start, as in --start now-6h or --start 2025-01-31T12:00Z.")
    start, end = (moment(f"--{key}", getattr(args, key), settings.timezone, now) for key in ("start", "end"))
    if start >= min(end, now):
        raise UsageError(
            f"--start ({start:%F %T} UTC) must be before --end ({end:%F %T} UTC) and in the past."
        )
    if end > now:
        say("warning: --end is in the future, so the pull stops at the present.")
    return start, min(end, now)


def _land_and_run(args: argparse.Namespace, home: Home, settings: PullSettings, window: Window) -> int:
    folder, given = home.landing / checked_name(window.name), given_settings(args)
    inputs.require_free(home, window.name, folder, args.replace)
    # A mistyped setting should not cost a download.
    settings_of(home, inputs.Input(window.name, folder, given))
    with progress(f"Fetching {window.name}") as tell:
        landed = landing.pull(home, settings, window, say, tell, replace=args.replace)
    home.create()
    inputs.register(home, window.name, folder, given, args.replace)
    if args.no_run:
        print(folder)
        return int(args.strict and not landed.complete)
    return run_and_print(home, window.name, args.strict)


def _backfill(args: argparse.Namespace, home: Home, settings: PullSettings, now: datetime) -> int:
    if args.start:
        windows = list(closed_windows(*_period(args, settings, now), now, settings))
    else:
        windows = landing.looked_after(home, settings, now)
    if not windows:
        raise TelemetryError(
            f"No {settings.window} window in that period has ended yet. Leave out --backfill to pull part of one."
        )
    for window in () if args.replace else windows:
        landing.require_no_conflict(home, settings, window)
    status, empty, done = 0, [], 0
    for window in windows:
        if args.force or landing.conflict(home, settings, window) or not landing.is_complete(home, window):
            try:
                status |= _land_and_run(args, home, settings, window)
            except landing.EmptyWindowError as error:
                say(f"warning: {error}")
                empty.append(window.name)
        elif args.no_run or freshness.status(home, window.name).state in ("complete", "running"):
            done += 1
        else:
            status |= run_and_print(home, window.name, args.strict)
    if done:
        say(f"Already complete: {count(done, 'window')} of {len(windows):,}. --force fetches them again.")
    if empty:
        raise TelemetryError(f"The server has nothing for {count(len(empty), 'window')}: {listing(empty)}.")
    return status


def main(args: argparse.Namespace, home: Home) -> int:
    settings, now = _settings(args, home), datetime.now(UTC).replace(microsecond=0)
    if args.backfill:
        return _backfill(args, home, settings, now)
    if args.window or args.force:
        raise UsageError("--window and --force go with --backfill.")
    start, end = _period(args, settings, now)
    name = f"{settings.name}-{start:%Y%m%dT%H%M%SZ}-{end:%Y%m%dT%H%M%SZ}" if args.name is None else args.name
    return _land_and_run(args, home, settings, Window(name, start, end))
