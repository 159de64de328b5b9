"""The energy section of the report."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.energy.balance import Balance, ranked, total_power
from telemetry_assets.analyses.energy.findings import carbon, complete_sum, mean_watts, reach
from telemetry_assets.analyses.energy.jobs import MATCHING_JOBS
from telemetry_assets.analyses.energy.tables import JOULES_PER_KWH
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import (
    Block,
    Chart,
    Figure,
    Heading,
    Stats,
    Text,
    rows,
    trial_header,
)
from telemetry_assets.words import amount, count, duration, energy, figure, listing, percent

_MAX_BARS = 15
_MAX_USEFUL_BOUND = 0.5
_NOTABLE_BRIDGED_SHARE = 0.01


def section(balance: Balance) -> Iterator[Block]:
    if balance.totals.is_empty():
        yield Text(str(balance.warnings[0]))
        return
    yield _stats(balance)
    yield from (Text(str(warning)) for warning in balance.warnings)
    if balance.joules:
        yield from _gaps(balance)
        if balance.timeline.height:
            yield _power(balance)
        yield _consumers(balance)
    yield Heading("Meters")
    if balance.reconciliation.height:
        yield from _reconciliation(balance.reconciliation)
    yield _meters(balance.totals)
    if balance.jobs.drop_nulls("job")["joules"].count():
        yield from _jobs(balance)
    if balance.pods.height:
        yield from _pods(balance.pods)


def _unit(joules: float) -> tuple[float, str]:
    """The size and name of the unit that suits an amount."""
    if joules >= JOULES_PER_KWH / 10:
        return JOULES_PER_KWH, "kWh"
    return (1e3, "kJ") if joules >= 1e3 else (1, "J")


def _in_unit_of(largest: float, joules: float) -> str:
    """Amounts that a sentence compares share one unit."""
    size, unit = _unit(largest)
    return f"{figure(joules / size)} {unit}"


def _energy_bars(parts: pl.DataFrame, typical_joules: float) -> Figure:
    """Stacked bars from the columns name, part and joules."""
    size, unit = _unit(typical_joules)
    scaled = parts.with_columns(pl.col("joules") / size)
    return charts.bars(scaled, "name", "joules", f"Energy ({unit})", "part")


def _table(title: str, frame: pl.DataFrame, headers: dict[str, str], note: str) -> Block:
    """Energy columns are shown in the unit that suits the first of them, and coverage in percent."""
    joules = [name for name in headers if name.endswith("joules")]
    size, unit = _unit(frame.select(pl.max(joules[0])).item() or 0)
    shown = frame.with_columns(pl.col(joules) / size, pl.col("^coverage$") * 100)
    return rows(title, shown, headers | {name: f"{headers[name]} ({unit})" for name in joules}, note)


def _stats(balance: Balance) -> Stats:
    if balance.counted.is_empty():
        moment = balance.totals.filter("counted")["mean_power_watts"]
        if moment.count():
            watts = amount(float(moment.sum()), "W")
            return Stats({"Power at one moment": watts, "Meters": f"{moment.count():,}"})
        return Stats({"Energy": "withheld", "Meters": f"{balance.totals.height:,}"})
    figures = {"Energy in the covered part" if balance.partial else "Energy": energy(balance.joules)}
    if not balance.partial:
        figures["Mean power"] = amount(mean_watts(balance), "W")
    figures["Coverage"] = "unknown" if balance.missing_files else balance.coverage_in_words
    figures["Metered"] = reach(balance)
    if balance.joules and not balance.partial and (idle := complete_sum(balance, "idle_joules")) is not None:
        bound = "at most " if (balance.counted["idle_basis"] == "floor").any() else ""
        # On hardware that never rested, the bound is nearly all of the energy and says nothing.
        if not bound or idle < _MAX_USEFUL_BOUND * balance.joules:
            figures["Idle share"] = bound + percent(idle / balance.joules)
    if (grams := complete_sum(balance, "carbon_grams")) is not None:
        figures["Carbon"] = carbon(grams)
    if (cost := complete_sum(balance, "cost")) is not None:
        figures["Cost"] = amount(cost, balance.currency)
    return Stats(figures)


def _gaps(balance: Balance) -> Iterator[Text]:
    bridged = balance.counted.select(pl.sum("bridged_seconds") / pl.sum("covered_seconds")).item()
    sentences = []
    if balance.coverage < 0.995:
        sentences.append(
            f"No counted meter covers {percent(1 - balance.coverage)} of the machines' time. That energy is left "
            "out of every figure here."
        )
    if bridged >= _NOTABLE_BRIDGED_SHARE:
        sentences.append(f"{percent(bridged)} of the covered time lies in short gaps, which are bridged.")
    sentences += [
        f"The {'carbon intensity' if tariff.column == 'carbon_grams' else 'price'} series does not cover the "
        "whole period, so its total is not given."
        for tariff in balance.tariffs
        if complete_sum(balance, tariff.column) is None
    ]
    if sentences:
        yield Text(" ".join(sentences))


def _power(balance: Balance) -> Chart:
    trials = ranked(balance.counted, "trial")["name"]
    timeline = balance.timeline.filter(trial=trials[0])
    total = total_power(timeline)
    if timeline["domain"].n_unique() > 1:
        timeline = pl.concat([total.with_columns(domain=pl.lit("total")), timeline], how="diagonal")
    lowest, peak = total.select(low=pl.min("watts"), high=pl.max("watts")).row(0)
    title = "Power of the meters that were reporting" if balance.partial else "Power over time"
    plot = charts.lines(
        timeline, "time", "watts", "Time (UTC)", "Power (W)", "domain", yaxis=charts.FROM_ZERO
    )
    reading = f"Together the counted meters drew between {amount(lowest, 'W')} and {amount(peak, 'W')}."
    return Chart("power", title + (f", in trial {trials[0]}" if len(trials) > 1 else ""), plot, reading)


def _consumers(balance: Balance) -> Chart:
    shown = balance.counted
    if shown["trial"].n_unique() > 1:
        name, noun = pl.col("trial"), "trial"
    elif shown["host"].n_unique() > 1:
        name, noun = pl.col("host"), "machine"
    else:
        name, noun = pl.when(pl.col("kind") == "node").then("domain").otherwise("entity"), "meter"
        hardware = balance.totals.filter(pl.col("kind") != "pod", pl.col("joules") > 0)
        shown = hardware if hardware.height else shown
    sums = ranked(shown, name, "idle_joules")
    top = sums.head(_MAX_BARS)
    idle = "Idle, at most" if (shown["idle_basis"] == "floor").any() else "Idle"
    if shown["idle_joules"].null_count() or balance.partial:
        parts = top.select("name", part=pl.lit("Energy"), joules="joules")
    else:
        dynamic = pl.col("joules") - pl.col("idle_joules")
        parts = pl.concat(
            top.select("name", part=pl.lit(part), joules=value)
            for part, value in ((idle, "idle_joules"), ("Dynamic", dynamic))
        )
    first, last = sums.row(0), sums.row(-1)
    least = _in_unit_of(first[1], last[1])
    reading = f"The {noun} {first[0]} used {energy(first[1])}"
    if sums.height > 1:
        reading += f", the most of {count(sums.height, noun)}; the least is {least}, for {last[0]}"
    if shown.height > balance.counted.height:
        reading += ". Meters lie inside one another, so these bars do not add up"
    title = f"{'Covered energy' if balance.partial else 'Energy'} by {noun}"
    title += f", the top {_MAX_BARS}" if sums.height > _MAX_BARS else ""
    return Chart("consumers", title, _energy_bars(parts, sums["joules"][0]), f"{reading}.")


def _reconciliation(reconciliation: pl.DataFrame) -> Iterator[Block]:
    pairs = (
        reconciliation.group_by(name=pl.format("{} in {}", "parts", "whole"))
        .agg(pl.sum("whole_joules"), share=100 * pl.sum("parts_joules") / pl.sum("whole_joules"))
        .sort("whole_joules", "name", descending=True)
        .head(_MAX_BARS)
    )
    limit = {"type": "line", "x0": 100, "x1": 100, "yref": "paper", "y0": 0, "y1": 1, "line": {"dash": "dot"}}
    name, _, share = pairs.row(0)
    yield Chart(
        "reconciliation",
        "How much of each meter its parts explain",
        charts.bars(pairs, "name", "share", "Parts as a share of the whole (%)", shapes=[limit]),
        f"For {name}, the parts come to {figure(share)}% of the whole and "
        f"{'leave' if share <= 100 else 'exceed it by'} {figure(abs(100 - share))}%.",
    )
    headers = {"subject": "Machine or job", "whole": "Whole", "parts": "Parts", "whole_joules": "Whole"}
    headers |= {
        "parts_joules": "Parts",
        "remainder_joules": "Remainder",
        "remainder_percent": "Remainder (%)",
    }
    worst_first = reconciliation.sort("remainder_percent", maintain_order=True)
    note = "Each row covers only the time in which all of its meters were reporting."
    yield _table("Reconciliation", worst_first, trial_header(reconciliation) | headers, note)


def _meters(totals: pl.DataFrame) -> Block:
    shown = totals.filter(pl.col("counted") | (pl.col("kind") != "pod"))
    shown = shown if shown.height else totals
    shown = shown.sort(
        "counted", "joules", descending=True, nulls_last=True, maintain_order=True
    ).with_columns(
        note=pl.when("counted").then(pl.lit("Yes")).otherwise("No. " + pl.col("note").fill_null(""))
    )
    headers = trial_header(totals) | {"entity": "Entity", "domain": "Domain", "joules": "Energy"}
    headers |= {"mean_power_watts": "Mean (W)", "idle_watts": "Idle (W)", "idle_basis": "Idle from"}
    headers |= {"coverage": "Coverage (%)", "note": "Counted"}
    note = "An idle power from the floor is the lowest steady power of hardware that was never seen idle: an upper bound."
    return _table("Meters", shown, headers, note if "floor" in shown["idle_basis"] else "")


def _share_chart(name: str, shares: pl.DataFrame) -> Chart:
    """`shares` has a column `name`, which is null for the unattributed rest, and joules."""
    known, part = ranked(shares.drop_nulls([name, "joules"]), name), f"{name.capitalize()}s"
    rest, total = float(shares.filter(pl.col(name).is_null())["joules"].sum()), float(shares["joules"].sum())
    bars = [(label, joules, part) for label, joules in known.head(_MAX_BARS).rows()]
    if known.height > _MAX_BARS:
        bars.append((f"{known.height - _MAX_BARS:,} more", known["joules"][_MAX_BARS:].sum(), part))
    bars.append((f"No {name}", rest, "Unattributed"))
    plot = _energy_bars(pl.DataFrame(bars, ["name", "joules", "part"], orient="row"), total)
    named, largest = (_in_unit_of(total, joules) for joules in (total - rest, known["joules"][0]))
    reading = (
        f"{count(known.height, name)} account for {named} of {energy(total)}, and the largest, "
        f"{known['name'][0]}, for {largest}."
    )
    return Chart(f"{name}s", f"Energy by {name}", plot, reading)


def _jobs(balance: Balance) -> Iterator[Block]:
    jobs = balance.jobs.drop_nulls("job").sort(
        "joules", descending=True, nulls_last=True, maintain_order=True
    )
    yield Heading("Jobs")
    if unmetered := jobs.filter(pl.col("joules").is_null())["job"].to_list():
        yield Text(f"No meter covers {count(len(unmetered), 'job')} ({listing(unmetered)}). {MATCHING_JOBS}")
    yield _share_chart("job", balance.jobs)
    for tariff in balance.tariffs:
        if (
            tariff.column == "carbon_grams"
            and tariff.steps is not None
            and jobs["carbon_saving_grams"].count()
        ):
            yield _intensity(tariff.steps)
    headers = {"job": "Job", "name": "Name", "hosts": "Hosts", "start": "Start (UTC)", "joules": "Energy"}
    cost = f"Cost ({balance.currency or 'in the currency of the price'})"
    optional = {"coverage": "Coverage (%)", "carbon_grams": "Carbon (g)", "cost": cost}
    optional |= {"greenest_start": "Greenest start (UTC)", "carbon_saving_grams": "Saving (g)"}
    headers |= {column: header for column, header in optional.items() if jobs[column].count()}
    note = "Jobs that run on one machine together share its energy by the CPUs and GPUs that they hold."
    yield _table("Jobs", jobs, headers, note)


def _intensity(steps: pl.DataFrame) -> Chart:
    ordered = steps.sort("first", "start")
    best, worst = ordered.row(0, named=True), ordered.row(-1, named=True)
    traces = charts.line_traces(steps, "start", "first", line={"shape": "hv"})
    return Chart(
        "intensity",
        "Carbon intensity of the grid",
        charts.figure(traces, "Time (UTC)", "Carbon intensity (g/kWh)", yaxis=charts.FROM_ZERO),
        f"Intensity peaks at {figure(worst['first'])} g/kWh and is lowest, at {figure(best['first'])}, for "
        f"{duration(best['seconds'])} from {best['start']:%Y-%m-%d %H:%M}.",
    )


def _pods(pods: pl.DataFrame) -> Iterator[Block]:
    yield Heading("Pods")
    # Pods of two clusters may share a name.
    named_twice = pl.col("host").n_unique().over("trial", "pod") > 1
    apart = pl.when(named_twice).then(pl.format("{} on {}", "pod", "host")).otherwise("pod")
    yield _share_chart("pod", pods.with_columns(pod=apart))
    named = pods.drop_nulls("pod").sort("joules", descending=True, maintain_order=True)
    headers = trial_header(pods) | {
        "pod": "Pod",
        "host": "Machine",
        "joules": "Energy",
        "basis": "Divided by",
    }
    yield _table("Pods", named, headers, "A pod's share includes its part of the machine's idle power.")
