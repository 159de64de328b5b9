"""Checks are about data: unusable input blocks a run, and suspect input warns."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec
import polars as pl

from telemetry_assets.errors import TelemetryError

MAX_OFFENDERS = 20


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    detail: str
    offenders: tuple[str, ...] = ()


@dataclass(frozen=True)
class Check:
    """`asset` is the table that it hangs on in the UI; `advice` says what to do when it fails."""

    name: str
    asset: str
    description: str
    advice: str
    blocking: bool = False

    def passed(self, detail: str = "Nothing found.") -> CheckResult:
        return CheckResult(self.name, True, detail)

    def failed(self, detail: str, offenders: Sequence[str] = ()) -> CheckResult:
        return CheckResult(self.name, False, detail, tuple(offenders[:MAX_OFFENDERS]))

    def unless(self, offenders: Sequence[str], detail: str) -> CheckResult:
        """Fail with `detail` if there are offenders, else pass."""
        return self.failed(detail, offenders) if offenders else self.passed()

    def row(self, result: CheckResult) -> dict[str, str | bool]:
        """The result as a row of the `checks` table."""
        return {
            "name": self.name,
            "passed": bool(result.passed),
            "severity": "error" if self.blocking else "warning",
            "detail": result.detail,
            "advice": self.advice,
            "offenders": json.dumps(result.offenders, ensure_ascii=False),
        }


class BlockedError(TelemetryError):
    """A blocking check failed."""

    def __init__(self, result: CheckResult) -> None:
        super().__init__(result.detail)
        self.result = result


class DataResult(msgspec.Struct):
    """What reading the files, or building the signals, found out about the data.

    notes: the readers' warnings, by the name of the check that they fail.
    scrape_times: the times given to scrapes that state none. They are stored so that a copy of the home keeps them.
    """

    checks: list[CheckResult] = []
    notes: dict[str, list[str]] = {}
    scrape_times: dict[str, int] = {}

    @classmethod
    def decode(cls, content: object) -> Self:
        """Empty where there is no stored result, or a damaged one."""
        with suppress(msgspec.DecodeError):
            if isinstance(content, bytes):
                return msgspec.json.decode(content, type=cls)
        return cls()


# Warnings that the readers raised, by the name of the check that they fail.
Notes = Mapping[str, Sequence[str]]


def judged(check: Check, offending: pl.DataFrame, each: pl.Expr, detail: str) -> CheckResult:
    return check.unless(offending.head(MAX_OFFENDERS).select(each).to_series().to_list(), detail)


def noted(check: Check, notes: Sequence[str]) -> CheckResult:
    more = f" ({len(notes) - 1:,} more like it.)" if len(notes) > 1 else ""
    return check.unless(notes, f"{notes[0]}{more}" if notes else "")
