"""`telemetry job`: one job's use, wait, energy and advice."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import polars as pl
from typer import Argument, Option

from telemetry_assets.analyses.jobs.rules import advice_for
from telemetry_assets.analyses.jobs.tables import GIB
from telemetry_assets.cli import say
from telemetry_assets.cli.batch import experiments_with_jobs, wrapped_advice
from telemetry_assets.cli.options import Format, HomeOption
from telemetry_assets.cli.output import print_rows
from telemetry_assets.cli.run import wrapped
from telemetry_assets.errors import TelemetryError
from telemetry_assets.schemas.jobs import attempt_key, superseded
from telemetry_assets.words import amount, count, duration, figure, listing, percent

_MAX_SHOWN = 10
_USE_FROM = {
    "accounting": "the job's record",
    "steps": "the job's record and its steps",
    "jobstats": "its Jobstats summary",
    "load": "the load of its nodes",
    "series": "its series",
}
_ENERGY_FROM = {
    "meters": "from meters",
    "partial meters": "from meters that cover only a part of it",
    "scheduler": "from the scheduler",
    "estimate": "an estimate from the CPUs and GPUs that it held",
}


def _matching(wanted: str) -> pl.Expr:
    """An array's id finds its tasks, and a step's or a PBS id with its server finds the job."""
    job, short = pl.col("job"), wanted.partition(".")[0]
    parts = (job.str.starts_with(short + mark) for mark in "_+[")
    return pl.any_horizontal(job.is_in((wanted, short)), pl.col("raw_job") == short, *parts)


def _share(value: float | None, of: str | None) -> str:
    if value is None:
        return f"{of}, use unknown" if of else "unknown"
    return percent(value / 100) + (f" of {of}" if of else "")


def _facts(job: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    yield "Name", job["name"]
    yield "Owner", ", ".join(f"{role} {job[role]}" for role in ("user", "account", "partition") if job[role])
    times = {"submitted": job["submit"], "started": job["start"], "ended": job["stop"]}
    yield "Times (UTC)", ", ".join(f"{what} {time:%Y-%m-%d %H:%M}" for what, time in times.items() if time)
    yield "Waiting tasks", job["array_tasks"] and f"{job['array_tasks']:,}"
    yield "Wait", duration(job["wait_seconds"]) if job["wait_seconds"] is not None else None
    if job["start"] is None and not job["seconds"]:
        return
    limit = f", of a limit of {duration(job['time_limit_seconds'])}" if job["time_limit_seconds"] else ""
    yield "Length", duration(job["seconds"]) + limit if job["seconds"] is not None else None
    yield (
        "Nodes",
        re.sub(r",(?![^\[]*\])", ", ", job["node_list"] or "") or (job["nodes"] and str(job["nodes"])),
    )
    yield "CPU", _share(job["cpu_percent"], job["cpus"] and count(round(job["cpus"]), "CPU"))
    yield "CPU time", f"{figure(job['used_cpu_hours'])} h" if job["used_cpu_hours"] else None
    yield (
        "Memory",
        _share(job["memory_percent"], job["memory_bytes"] and f"{figure(job['memory_bytes'] / GIB)} GiB"),
    )
    yield "GPU", _share(job["gpu_percent"], count(round(job["gpus"]), "GPU")) if job["gpus"] else None
    if job["flop_per_byte"]:
        kind = f", {job['performance_class'].replace('_', '-')}" if job["performance_class"] else ""
        rate = amount(job["flops_per_second"] / 1e9, "GFLOP/s")
        yield "Roofline", f"{rate} per node at {figure(job['flop_per_byte'])} FLOP per byte{kind}"
    yield "Use from", _USE_FROM.get(job["usage_source"])
    if job["kwh"] is not None:
        yield (
            "Energy",
            f"{figure(job['kwh'])} kWh, {_ENERGY_FROM[job['energy_source']]}, without the facility's overhead",
        )


def main(
    home: HomeOption,
    wanted: Annotated[
        str, Argument(metavar="ID", help="A job's id, such as 81, 82_7, or 82 for a whole array.")
    ],
    names: Annotated[
        list[str] | None, Option("--experiment", metavar="NAME", help="Look only in this experiment.")
    ] = None,
    form: Format = "table",
) -> int:
    experiments = {each.name: each for each in experiments_with_jobs(home, names or (), {})}
    scans = [
        each.scan("jobs").filter(_matching(wanted.strip())).with_columns(experiment=pl.lit(name))
        for name, each in experiments.items()
    ]
    jobs = pl.concat(scans, how="diagonal_relaxed").collect() if scans else pl.DataFrame()
    if jobs.is_empty():
        place = listing(list(experiments)) or "this home, which has no results yet"
        raise TelemetryError(f"There is no job {wanted} in {place}.")
    if wanted in jobs["job"]:
        jobs = jobs.filter(job=wanted)
    jobs = jobs.filter(~superseded(jobs, attempt_key(jobs, "experiment"))).sort("cluster", "start", "job")
    advice = [
        list(advice_for(job, experiments[job["experiment"][0]].settings.jobs))
        for job in jobs.head(jobs.height if form != "table" else _MAX_SHOWN).iter_slices(1)
    ]
    if form != "table":
        rows = jobs.with_columns(advice=pl.Series([" ".join(each) for each in advice]))
        print_rows(rows.columns, rows.iter_rows(), form)
        return 0
    for place_in_list, (job, changes) in enumerate(zip(jobs.iter_rows(named=True), advice, strict=False)):
        source = job["experiment"] + ", simulated" * experiments[job["experiment"]].simulated
        title = f"Job {job['job']}{' on ' + job['cluster'] if job['cluster'] else ''} ({source})"
        print("\n" * bool(place_in_list) + wrapped(title + (f": {job['state']}" if job["state"] else "")))
        for label, value in _facts(job):
            if value:
                print(wrapped(value, f"  {label:<14}"))
        for change in changes:
            print(wrapped_advice(change, "  -> "))
    if jobs.height > _MAX_SHOWN:
        say(f"These are the first {_MAX_SHOWN} of {jobs.height:,}. Use --format csv for all.")
    return 0
