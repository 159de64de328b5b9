"""Turns ZeroSum's rows into series.

Environment rows can hold secrets, so no message made here may quote a cell.
"""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import islice

import polars as pl

from telemetry_assets.ingest.parsed import RECORDS, SAMPLES, SERIES, Note, Parsed
from telemetry_assets.ingest.readers.zerosum import steps
from telemetry_assets.ingest.readers.zerosum.period import Period, infer_period, metered_period
from telemetry_assets.ingest.readers.zerosum.rows import ENVIRONMENT, classified_rows
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.schemas.table import NOMINAL_START, encode_labels

# Enough ranks to fill a node, so that the work on its CPUs is all accounted for.
MAX_NEIGHBOURS = 16
CUMULATIVE = (
    "Energy Average (J)",
    "GFX Activity %",
    "Memory Activity %",
    "jvm_contended_locks",
    "jvm_futile_wakeups",
)
GPU_ADDRESSES = ("Bus ID", "PCI Address", "UUID")
# A lock counter reads 0 and then goes on from a memory address. Only the part that lasts is a series.
_IS_ADDRESS = pl.col("value") > 1e12
_BEFORE_GARBAGE = pl.col("name").str.ends_with("lock calls") & (
    _IS_ADDRESS.last().over(steps.SERIES) != _IS_ADDRESS
)


# The first two samples follow start-up at once, so their joules cover next to no time, and not a period.
_NO_INTERVAL = (
    pl.col("name").str.contains(r"^cray_pm .*\(J\)$")
    & (pl.col("step") <= 1)
    & (pl.col("value") < pl.col("value").median().over(steps.SERIES) / 10)
)


# One count of an AMD GPU's energy counter, in microjoules.
_AMD_ENERGY_RESOLUTION = 15.3
# No card of those builds' time draws this much, so values that would imply it are joules already.
_MAX_AMD_WATTS = 1000


def accepts(sheet: Sheet) -> bool:
    return sheet.has("hostname", "rank", "step", "resource", "type", "index", "name", "value")


def read(sheet: Sheet) -> Parsed:
    rows = classified_rows(sheet)
    readings, facts = rows.filter(use="reading"), rows.filter(use="fact")
    parsed = Parsed(records=_records(facts))
    if readings.is_empty():
        return parsed
    start = _stated_start(facts)
    if start:
        roles = facts.filter(resource="LWP", name="role").select(*steps.ENTITY, role="text")
        timed = _on_stated_clock(readings, facts)
    else:
        roles = steps.thread_roles(readings)
        readings = steps.with_true_steps(readings)
        period = _period(sheet, readings)
        timed = readings.with_columns(seconds=pl.col("step") * period.seconds)
        parsed.trial_labels["period"] = f"{period.seconds:g} s ({period.basis})"
        if not period.certain:
            detail = f"The sampling period could not be inferred, so rates assume {period.seconds:g} s"
            parsed.notes.append(Note("assumptions", f"{detail} ({period.basis}). Set zerosum.period."))
    for status in facts.filter(name="exit status")["value"].drop_nulls():
        parsed.trial_labels["exit_status"] = f"{status:g}"
    timed = _with_true_gpu_values(_without_stale_power(timed, sheet))
    if (unset := timed.filter(_BEFORE_GARBAGE | _NO_INTERVAL)).height:
        parsed.records = pl.concat([parsed.records, _records(unset)])
        timed = timed.filter(~pl.col("line").is_in(unset["line"].implode()))
    series = timed.select(steps.SERIES).unique(maintain_order=True).with_row_index("series")
    time = pl.lit(start or NOMINAL_START) + pl.duration(
        microseconds=(pl.col("seconds") * 1e6).round().cast(pl.Int64)
    )
    numbered = timed.join(series, on=steps.SERIES, maintain_order="left").with_columns(time=time)
    parsed.samples = numbered.select(*SAMPLES).drop_nulls("value").cast(SAMPLES)
    parsed.series = _described(series, roles, facts)
    return parsed


def _stated_start(facts: pl.DataFrame) -> datetime | None:
    try:
        return datetime.fromisoformat(facts.filter(name="start time")["text"][0]).astimezone(UTC)
    except (IndexError, TypeError, ValueError):
        return None


def _on_stated_clock(readings: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    clock = facts.filter(name="elapsed (s)").select("step", seconds="value").unique("step", keep="first")
    period = facts.filter(name="period (s)")["value"].max() or 1.0
    timed = readings.join(clock, on="step", how="left", maintain_order="left")
    return timed.with_columns(pl.col("seconds").fill_null(pl.col("step") * period))


def _period(sheet: Sheet, readings: pl.DataFrame) -> Period:
    """One period for all the ranks of a folder: an idle rank has no evidence of its own."""
    if seconds := sheet.settings.zerosum.period:
        return Period(seconds, "set", True)
    decided = sheet.document.folder.decided
    decided.zerosum_period = decided.zerosum_period or metered_period(readings)
    if decided.zerosum_period is None:
        others = (classified_rows(other) for other in islice(sheet.neighbours(), MAX_NEIGHBOURS))
        ranks = [readings, *(steps.with_true_steps(rows.filter(use="reading")) for rows in others)]
        # Files that are named by process all claim to be rank 0.
        apart = (
            rank.with_columns(pl.format(f"{n}/{{}}", "rank").alias("rank")) for n, rank in enumerate(ranks)
        )
        decided.zerosum_period = infer_period(pl.concat(apart))
    return decided.zerosum_period


def _without_stale_power(readings: pl.DataFrame, sheet: Sheet) -> pl.DataFrame:
    """Drop Cray readings that the node had not refreshed. An increase in joules is real all the same."""
    name, value = pl.col("name"), pl.col("value")
    if readings.filter(name == "cray_pm valid", value == 0).is_empty():
        return readings
    invalid = ((name == "cray_pm valid") & (value == 0)).any().over(*steps.ENTITY, "step")
    measured = name.str.contains(r"^cray_pm .*\([WC]\)$") | (name.str.ends_with("(J)") & (value == 0))
    stale = readings.filter(invalid & measured)["line"].implode()
    sheet.reject(sheet.lines.is_in(stale), "The node marked its power counters as not valid")
    return readings.filter(~pl.col("line").is_in(stale))


def _with_true_gpu_values(readings: pl.DataFrame) -> pl.DataFrame:
    """Intel's active time is a mean since the first sample. Builds without AMD's watts give counts for joules."""
    name, value, seconds = pl.col("name"), pl.col("value"), pl.col("seconds")
    is_mean, is_energy = name.str.ends_with("Active Time"), name == "Energy Average (J)"
    if not readings.select((is_mean | is_energy).any()).item():
        return readings
    share = ((value * (seconds - seconds.first())).diff() / seconds.diff()).fill_nan(None).clip(0, 1)
    share = pl.when(value.is_not_null()).then(share.backward_fill().fill_null(value)).over(steps.SERIES)
    has_watts = (name == "Power Average (W)").any().over(steps.ENTITY)
    watts = (_AMD_ENERGY_RESOLUTION * value.diff() / seconds.diff()).median().over(steps.SERIES)
    return readings.with_columns(
        value=pl.when(is_mean)
        .then(share)
        .when(is_energy & ~has_watts & (watts < _MAX_AMD_WATTS))
        .then(value * _AMD_ENERGY_RESOLUTION)
        .otherwise(value)
    )


def _described(series: pl.DataFrame, roles: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Give each series its labels. Ranks that repeat a node, CPU or GPU are replicas of each other."""
    stated = facts.filter(pl.col("resource") == "GPU", pl.col("name").is_in([*GPU_ADDRESSES, "Name"]))
    gpus = {row[:-1]: row[-1] for row in stated.select(*steps.SERIES, "text").rows()}
    role_of = {row[:-1]: row[-1] for row in roles.rows()}
    threads = series.filter(resource="LWP").unique(steps.PROCESS, keep="first")
    pids = {(host, rank): pid for host, rank, pid in threads.select(*steps.PROCESS, "index").rows()}
    addresses: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for host, rank, _, index in series.filter(resource="GPU").select(steps.ENTITY).unique().rows():
        known = (gpus.get((host, rank, "GPU", index, key)) for key in GPU_ADDRESSES)
        addresses[host, rank][index] = next(filter(None, known), index).lower()
    described = []
    for number, host, rank, resource, index, name in series.rows():
        entity, pid = (host, rank, resource, index), pids.get((host, rank))
        labels = {"hostname": host, "resource": resource}
        if resource == "LWP":
            labels |= {"tid": index, "rank": rank, "pid": pid, "role": role_of.get(entity)}
            labels["gpus"] = ",".join(sorted(addresses[host, rank].values()))
        else:
            labels["replica"] = f"{rank}/{pid}" if pid else rank
        if resource == "HWT":
            labels["cpu"] = index
        if resource == "GPU":
            labels |= {"gpu": addresses[host, rank][index], "gpu_model": gpus.get((*entity, "Name"))}
        counts = name in CUMULATIVE or name.endswith("so far (J)")
        reading = "counter" if counts else "interval" if name.endswith("energy (J)") else None
        described.append((number, name, encode_labels(labels), None, reading))
    return pl.DataFrame(described, schema=SERIES, orient="row")


def _records(facts: pl.DataFrame) -> pl.DataFrame:
    """Rows that are no readings: GPU properties, the environment, and what a recording says of itself."""
    of_resource = pl.col("resource").str.to_lowercase() + "_property"
    kind = pl.when(ENVIRONMENT).then(pl.lit("environment")).otherwise(of_resource)
    fields = pl.struct(
        "host", "rank", "index", pl.col("step").cast(pl.Int64), value="text"
    ).struct.json_encode()
    return facts.select(kind=kind, name="name", fields=fields, line="line").cast(RECORDS)
