"""What a trial's labels say about how it was run: its settings, and what else tells it from other trials."""

import re
from collections.abc import Iterable, Mapping

Labels = Mapping[str, str]

# These have a place of their own, count repeats, or describe the recording.
_IGNORED = re.compile(
    r"workload|replicas|simulated|period|exit_status|date|time|timestamp"
    r"|(run|rep|repeat|repetition|trial|attempt|iter|iteration|round|seed|job)([_-]?(id|no|number|index))?",
    re.IGNORECASE,
)
# A number under these names says which one, and not how much.
_IDENTITY = re.compile(
    r"model|version|release|commit|build|driver|cuda|host|node|machine|device|.*_(id|version|model|type)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d{1,2})?) ?(?:w|mhz|ms|%|rps|qps)?", re.IGNORECASE)


def _amount(name: str, value: str) -> float | None:
    number = _NUMBER.fullmatch(value)
    return float(number[1]) if number and not _IDENTITY.fullmatch(name) else None


def conditions(labels: Labels) -> dict[str, str]:
    """The labels in which two trials must agree to be repeats, besides workload and replicas. `08` is `8`."""
    return {
        name: value if (number := _amount(name, value)) is None else f"{number:.15g}"
        for name, value in sorted(labels.items())
        if not _IGNORED.fullmatch(name)
    }


def settings_of(labels: Labels) -> dict[str, float]:
    """The conditions that are amounts, such as `batch=32` or `power_cap=300W`."""
    amounts = {name: _amount(name, value) for name, value in conditions(labels).items()}
    return {name: number for name, number in amounts.items() if number is not None}


def varying(trials: Iterable[Labels]) -> set[str]:
    """The labels on which some trials differ. Lacking a label is a difference."""
    trials = list(trials)
    names = {name for labels in trials for name in labels}
    return {name for name in names if len({labels.get(name) for labels in trials}) > 1}


def qualified(workload: str, labels: Labels) -> str:
    """`llm (batch=32, precision=fp8)`."""
    pairs = ", ".join(f"{name}={value}" for name, value in sorted(labels.items()))
    return f"{workload} ({pairs})" if pairs else workload
