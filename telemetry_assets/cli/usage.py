"""`telemetry usage`: what each user, account, partition or namespace used, and what that cost."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import polars as pl
from typer import Argument, Option

from telemetry_assets.analyses.jobs.billing import IDLE, UNNAMED, Bill, bill
from telemetry_assets.analyses.jobs.rules import RESERVED, rules, waste_table
from telemetry_assets.cli import say
from telemetry_assets.cli.batch import experiments_with_jobs, wrapped_advice
from telemetry_assets.cli.options import Config, Format, HomeOption, Set, given_settings
from telemetry_assets.cli.output import print_rows
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.settings import Settings
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import count, figure, listing

By = Literal["user", "account", "partition", "namespace"]

# These are applied when a bill is made. Any other setting takes effect only in a run.
_AT_BILLING = {"billing": None, "energy": {"pue"}}


def _month(text: str) -> int:
    if not (match := re.fullmatch(r"([12]\d{3})[-/.](0?[1-9]|1[0-2])", text.strip())):
        raise UsageError(f'--month: "{text}" is not a month. Write it like 2026-01.')
    return 12 * int(match[1]) + int(match[2]) - 1


def _refuse_run_settings(given: Mapping[str, Any]) -> None:
    for group, values in given.items():
        allowed = _AT_BILLING.get(group, set())
        if allowed is not None and not (isinstance(values, dict) and values.keys() <= allowed):
            raise UsageError(
                "Only `billing.*` and `energy.pue` can be set here. The others, such as the price of a kWh, shape "
                "the stored tables: give them to `telemetry run`."
            )


def _billed(experiments: list[Experiment], by: By, named: bool) -> list[Experiment]:
    def has_any(experiment: Experiment) -> bool:
        if by == "namespace":
            return "pod" in experiment.series["kind"] or "gpu_allocated" in experiment.series["quantity"]
        return bool(experiment.scan("jobs").select(pl.len()).collect().item())

    if not (found := list(filter(has_any, experiments))):
        needs = "series of pods" if by == "namespace" else "batch jobs, such as sacct's output"
        raise TelemetryError(f"Usage by {by} needs {needs}, and no{' named' * named} experiment has any.")
    real = [experiment for experiment in found if not experiment.simulated]
    if real and not named and len(real) < len(found):
        say("Simulated experiments are left out. Name one to include it.")
        found = real
    if len(currencies := sorted({each.settings.energy.currency for each in found} - {""})) > 1:
        raise UsageError(f"The experiments have prices in {listing(currencies)}. Name those of one currency.")
    return found


def _note(row: Mapping[str, Any], waste: pl.DataFrame, period: str, settings: Settings) -> Iterator[str]:
    held = [
        f"{figure(row[f'{kind}_hours'])} {kind.upper()}-hours"
        for kind in ("cpu", "gpu")
        if row[f"{kind}_hours"]
    ]
    unused = [
        f"{figure(hours)} {kind.upper()}-hours"
        for kind in ("cpu", "gpu")
        if (hours := row[f"unused_{kind}_hours"])
    ]
    said = [f"You ran {count(row['jobs'], 'job')}" + (f", which held {listing(held)}." if held else ".")]
    if unused:
        said.append(f"Of these, {listing(unused)} went unused.")
    if row["kwh"]:
        said.append(
            f"The energy used was {'an estimated ' * bool(row['estimated_kwh'])}{figure(row['kwh'])} kWh"
            + (f", with the facility's overhead (PUE {pue:g})." if (pue := settings.energy.pue) != 1 else ".")
        )
    if row["cost"] is not None:
        said.append(f"The cost is {row['cost']:,.2f} {settings.energy.currency}".rstrip() + ".")
    yield f"Batch jobs of {row['name']}{period}"
    yield " ".join(said)
    known = {rule.code: rule for rule in rules(settings.jobs)}
    for each in waste.iter_rows(named=True):
        size = (
            f" ({figure(each['hours'])} {each['unit']})" if each["hours"] and each["code"] != RESERVED else ""
        )
        example = f"job {each['example']}" if each["example"] else "the largest"
        yield f"{known[each['code']].says(each['jobs'])}{size}. Take {example}. {each['advice']}"


def _write_notes(folder: Path, result: Bill, period: str, settings: Settings) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    waste = waste_table(result.jobs, settings.jobs)
    users = result.rows.filter(~pl.col("name").is_in((IDLE, UNNAMED)))
    for row in users.iter_rows(named=True):
        paragraphs = _note(row, waste.filter(user=row["name"]), period, settings)
        text = "\n\n".join(wrapped_advice(paragraph).replace("`", '"') for paragraph in paragraphs)
        (folder / f"{quote(row['name'], safe='@')}.txt").write_text(f"{text}\n", encoding="utf-8")
    say(f"Wrote {count(users.height, 'note')} to {folder}. Nothing was sent.")


def _for_reading(rows: pl.DataFrame, currency: str) -> pl.DataFrame:
    """With a total and the currency, rounded, and without the columns that are unknown throughout."""
    rows = rows.drop(*([] if rows["estimated_kwh"].sum() else ["estimated_kwh"]))
    rows = rows.select(column.name for column in rows if column.count())
    total = rows.select(pl.exclude("name", "energy_source").sum(), name=pl.lit("total"))
    amounts = pl.col(pl.Float64)
    rounded = pl.when(amounts.abs() >= 1).then(amounts.round(2)).otherwise(amounts.round(4))
    rows = pl.concat([rows, total], how="diagonal_relaxed").with_columns(rounded)
    return rows.rename({"cost": f"cost ({currency})"} if currency else {}, strict=False)


def main(
    home: HomeOption,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[EXPERIMENT]...", help="The experiments to add up (default: all)."),
    ] = None,
    by: Annotated[By, Option(help="What each row is.")] = "user",
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="Only this month, in the site's time zone.")
    ] = None,
    notes: Annotated[
        Path | None, Option(metavar="DIR", help="Also write a plain-text note per user into this new folder.")
    ] = None,
    form: Format = "table",
    config: Config = None,
    assignments: Set = None,
) -> int:
    number, given = _month(month) if month else None, given_settings(config, assignments)
    _refuse_run_settings(given)
    if notes and by != "user":
        raise UsageError("--notes writes one note per user, so it needs --by user.")
    if notes and notes.exists() and (not notes.is_dir() or any(notes.iterdir())):
        raise UsageError(f"--notes: {notes} is not empty. Give a new folder.")
    experiments = _billed(experiments_with_jobs(home, names or (), given), by, bool(names))
    result, settings = bill(experiments, by, number), experiments[0].settings
    currency = max(each.settings.energy.currency for each in experiments)
    rows = _for_reading(result.rows, currency) if form == "table" and result.rows.height else result.rows
    print_rows(rows.columns, rows.iter_rows(), form)
    if any(experiment.simulated for experiment in experiments):
        say("These figures include simulated data.")
    overheads = sorted({each.settings.energy.pue for each in experiments})
    if overheads != [1] and result.rows["kwh"].sum():
        say(
            f"Energy, its carbon and its cost include the facility's overhead, at a PUE of "
            f"{listing([f'{pue:g}' for pue in overheads], joint='or')}. `telemetry job` and `sql` leave it out."
        )
    if result.undated:
        say(f"{count(result.undated, 'job')} without a start cannot be put in a month. Export Start too.")
    if result.rows.is_empty():
        say(
            f"Nothing ran{f' in {month}' if month else ''} in {listing([each.name for each in experiments])}."
        )
    elif result.rows["estimated_kwh"].sum() and form == "table":
        say(
            f"Estimated energy takes {settings.jobs.watts_per_cpu:g} W per CPU and {settings.jobs.watts_per_gpu:g} W "
            "per GPU held. Set jobs.watts_per_cpu and jobs.watts_per_gpu to your site's."
        )
    if notes and result.rows.height:
        _write_notes(notes, result, f" in {month}" if month else "", settings)
    return 0
