"""Checks are about data: unusable input blocks a run, and suspect input warns."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

MOST_OFFENDERS = 20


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
        return CheckResult(self.name, False, detail, tuple(offenders[:MOST_OFFENDERS]))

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
