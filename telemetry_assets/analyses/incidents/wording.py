"""An incident in words."""

from datetime import UTC, datetime

from telemetry_assets import words
from telemetry_assets.analyses.incidents.panel import Alarm
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.signals.traces import SECOND


def as_datetime(time: int) -> datetime:
    return datetime.fromtimestamp(time / SECOND, UTC)


def label(quantity: str, metric: str) -> str:
    """A metric's name for the middle of a sentence."""
    if quantity not in CATALOGUE:
        return f"`{metric}`"
    name = CATALOGUE[quantity].label
    name = name if name[1:2].isupper() or name[1:2] == "/" else name[0].lower() + name[1:]
    return f"{name} {metric.removeprefix(quantity)}".strip()


def metric_of(alarm: Alarm) -> str:
    return label(alarm.series.quantity, alarm.series.metric)


def who(alarm: Alarm) -> str:
    series = alarm.series
    if series.entity == UNKNOWN:
        return "the machine"
    placed = series.kind == "gpu" and series.host != UNKNOWN and series.host not in series.entity
    return f"{series.entity} on {series.host}" if placed else series.entity.removeprefix(f"{UNKNOWN}/")


def when(alarm: Alarm) -> str:
    start = as_datetime(alarm.start)
    if start.year <= NOMINAL_START.year:
        return f"{words.duration((start - NOMINAL_START).total_seconds())} into the recording"
    return f"{start:%Y-%m-%d %H:%M}{'' if alarm.panel.step % (60 * SECOND) == 0 else f':{start:%S}'} UTC"


def is_ongoing(alarm: Alarm) -> bool:
    return alarm.last >= alarm.panel.cells - 1


def how_long(alarm: Alarm) -> str:
    length = words.duration((alarm.stop - alarm.start) / SECOND)
    return f"for the last {length} of the data" if is_ongoing(alarm) else f"for {length}"


def what_happened(alarm: Alarm) -> str:
    """One or two sentences: who, when, what changed and by how much."""
    series, metric, entity = alarm.series, metric_of(alarm), who(alarm)
    observed, expected = (words.amount(value, series.unit) for value in (alarm.observed, alarm.expected))
    moved, length = (
        "rose" if alarm.change > 0 else "fell",
        words.duration((alarm.stop - alarm.start) / SECOND),
    )
    if alarm.pattern == "stopped":
        return f"From {when(alarm)}, {entity} reported no {metric} {how_long(alarm)}, while other series went on."
    if alarm.pattern == "outlier":
        condition = " at equal power" if alarm.basis == "power" else ""
        return (
            f"On {entity}, {metric} was {observed} against {expected} for its peers{condition}, "
            f"for {length} from {when(alarm)}."
        )
    if alarm.pattern == "drift":
        text = f"On {entity}, {metric} {moved} steadily from {expected} to {observed} in {length}, from {when(alarm)}."
        if alarm.seconds_to_full is not None:
            return (
                f"{text} At this rate it is full {words.duration(alarm.seconds_to_full)} after the data ends."
            )
        return f"{text} It had not stopped when the data ends." if is_ongoing(alarm) else text
    verb = "spiked" if alarm.pattern == "spike" and alarm.change > 0 else moved
    against = {"power": " at that power", "peers": " from its peers", "daily": " at that time of day"}
    full = ", which is at its limit," if alarm.pattern == "saturation" else ""
    return (
        f"On {entity}, {metric} {verb} to {observed}{full} from {when(alarm)}, {how_long(alarm)}. "
        f"{expected} was expected{against.get(alarm.basis, '')}."
    )
