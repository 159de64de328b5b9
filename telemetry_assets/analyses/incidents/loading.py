"""From an experiment's tables, and those of the windows before it, to panels."""

import json
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from telemetry_assets.analyses.incidents.panel import MIN_CELLS, MIN_PEERS, Job, Matrix, Panel, Series
from telemetry_assets.analyses.incidents.roles import (
    JUDGED_KINDS,
    LIMITS,
    UNKNOWN_ROLE,
    fixed_limit,
    role_of,
)
from telemetry_assets.analyses.shared.cells import MIN_GRID_CELLS, cell_traces, grid_step
from telemetry_assets.catalogue.identity import UNKNOWN, role
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.signals.clocks import CLOCK, on_one_clock
from telemetry_assets.signals.traces import SECOND
from telemetry_assets.storage.experiment import Experiment, among, in_batches

# A trial with more cells than this, over all its series, is judged at a longer step.
MAX_CELLS = 10_000_000
# A trial that is too short for the grid gets about this many cells per series at most.
_SHORT_CELLS = 720
# A cadence that exceeds a whole number of steps by less than this share of a step only has jitter.
_JITTER = 0.1
# Kubernetes ends a pod's name with a StatefulSet's ordinal, or with hashes that have no vowels.
_REPLICA = re.compile(r"(-[bcdfghjklmnpqrstvwxz2-9]{6,10})?-[bcdfghjklmnpqrstvwxz2-9]{5}$|[-_]?\d+$")
KEY = ("trial", "kind", "entity", "metric")
_START, _STOP = pl.col("start").dt.epoch("us"), pl.col("stop").dt.epoch("us")


def judged_series(experiment: Experiment) -> pl.DataFrame:
    """The rows of `signal_series` that can have an incident or explain one."""
    series = experiment.find().filter(pl.col("kind").is_in(JUDGED_KINDS), pl.col("samples") > 1)
    quantities = [name for name in series["quantity"].unique() if role_of(name)]
    has_percent = (pl.col("quantity") == "node_memory_used_percent").any().over("trial", "entity")
    repeated = (pl.col("quantity") == "node_memory_available_bytes") & has_percent
    return on_one_clock(series.filter(pl.col("quantity").is_in(quantities), ~repeated), ("trial",))


def _group(kind: str, entity: str, host: str, labels: dict[str, str], gpus: int) -> str:
    if kind == "pod":
        workload = role(labels, "service") or _REPLICA.sub("", entity)
        return f"pod {role(labels, 'namespace')} {workload}"
    if kind == "gpu":
        return f"gpu {host if gpus >= MIN_PEERS else ''} {role(labels, 'gpu_model')}"
    if kind == "device":
        return f"device {entity.rpartition('/')[2]}"
    return kind if kind == "node" else f"{kind} {entity}"


def _described(experiment: Experiment, series: pl.DataFrame) -> list[Series]:
    trial = series["trial"][0]
    limits = experiment.find(*LIMITS.values()).filter(trial=trial).select("entity", "quantity", "max")
    stated = {(entity, quantity): limit for entity, quantity, limit in limits.iter_rows() if limit}
    entities = experiment.table("entities").filter(pl.col("kind").is_in(("pod", "gpu")), trial=trial)
    labels = {
        entity: {folded(name): value for name, value in json.loads(text).items()}
        for entity, text in entities.select("entity", "labels").iter_rows()
    }
    gpus = dict(entities.filter(kind="gpu").group_by("host").len().iter_rows())
    described = []
    for entity, kind, host, metric, quantity, unit, qualifiers in series.select(
        "entity", "kind", "host", "metric", "quantity", "unit", "qualifiers"
    ).iter_rows():
        limit = stated.get((entity, LIMITS.get(quantity, "")), fixed_limit(quantity))
        name = entity
        if entity in ("service", UNKNOWN) and qualifiers:
            # Series that share an entity without a name are known by the label that tells them apart.
            own = json.loads(qualifiers)
            if label := role(own, "service") or role(own, "host"):
                name, host, metric = label, role(own, "host") or host, metric if len(own) > 1 else quantity
        group = _group(kind, name, host, labels.get(entity, {}), gpus.get(host, 0))
        its_role = role_of(quantity) or UNKNOWN_ROLE
        described.append(Series(name, kind, host, metric, quantity, unit, its_role, group, limit))
    return described


def _jobs(experiment: Experiment, trial: str, clock: str) -> tuple[Job, ...]:
    spans = experiment.scan("spans").filter(
        pl.col("start").is_not_null(), CLOCK.eq(clock), trial=trial, kind="job"
    )
    jobs = spans.group_by("job", _START, _STOP.fill_null(2**62), maintain_order=True).agg("host").collect()
    return tuple(Job(name, frozenset(hosts), start, stop) for name, start, stop, hosts in jobs.iter_rows())


def _fill(values: Matrix, experiment: Experiment, series: pl.DataFrame, start: int, step: int) -> None:
    """Put the mean of each cell into the row that `series` gives in its column `row`."""
    cells = values.shape[1]
    for batch in in_batches(series.sort("series"), ["series"], streamed=True):
        rows = batch["row"].to_numpy()
        if step % grid_step(experiment):
            traces = cell_traces(experiment, batch, step)
            found = [traces[number] for number in batch["series"]]
            counts = np.array([len(trace) for trace in found])
            time, value = np.concatenate([t.time for t in found]), np.concatenate([t.value for t in found])
        else:
            grid = (
                experiment.scan("aligned_grid")
                .filter(among("series", batch["series"]), ~pl.col("filled"))
                .select("series", "time", "value")
                .collect()
            )
            counts = np.diff(np.searchsorted(grid["series"].to_numpy(), batch["series"]), append=grid.height)
            time, value = grid["time"].to_physical().to_numpy(), grid["value"].to_numpy()
        cell = (time - start) // step
        place = np.repeat(rows.astype(np.int64) * cells, counts) + cell
        if not (inside := (cell >= 0) & (cell < cells)).all():
            place, value = place[inside], value[inside]
        if len(place):
            firsts = np.flatnonzero(np.diff(place, prepend=-1))
            means = np.add.reduceat(value, firsts) / np.diff(firsts, append=len(place))
            # Squares of larger numbers would overflow.
            values.ravel()[place[firsts]] = means.clip(-1e18, 1e18)


def _steps(experiment: Experiment, series: pl.DataFrame, span: int) -> pl.Expr:
    """Each series' step: the trial's, or the multiple of it that its own cadence needs."""
    grid = grid_step(experiment)
    cadence = pl.col("cadence_seconds").fill_null(grid / SECOND) * SECOND
    unit = grid
    if span < MIN_GRID_CELLS * grid:
        unit = max(1, round(series.select(cadence.median().round_sig_figs(2)).item()))
        unit *= max(1, round(span / _SHORT_CELLS / unit))
    unit *= math.ceil(series.height * max(span, unit) / unit / MAX_CELLS)
    return ((cadence / unit - _JITTER).ceil().clip(1) * unit).cast(pl.Int64)


def panels(
    experiment: Experiment,
    earlier: Sequence[Experiment] = (),
    period: tuple[int, int] | None = None,
    min_cells: int = MIN_CELLS,
) -> Iterator[Panel]:
    """One per trial and step. `earlier` are the preceding windows, oldest first. `period` keeps only those times."""
    every = judged_series(experiment)
    pasts = [(window, window.series) for window in earlier]
    for (trial,), series in every.partition_by("trial", as_dict=True).items():
        own, stop, clock = series.select(_START.min(), _STOP.max(), CLOCK.first()).row(0)
        # The oldest windows are given up before the step is.
        fitting = max(1, MAX_CELLS * grid_step(experiment) // (series.height * max(1, stop - own)) - 1)
        past = [(window, rows.filter(trial=trial)) for window, rows in pasts[-fitting:]]
        start = min([own, *(rows.select(_START.min()).item() for _, rows in past if rows.height)])
        if period:
            start, stop = max(start, period[0]), min(stop, period[1])
        if stop <= start:
            continue
        stepped = series.with_columns(step=_steps(experiment, series, stop - start))
        for (step,), rows in stepped.sort("step", "series").partition_by("step", as_dict=True).items():
            first, cells = start // step * step, stop // step - start // step + 1
            if cells < min_cells:
                continue
            numbered = rows.with_row_index("row")
            values = np.full((rows.height, cells), np.nan, np.float32)
            for window, theirs in past:
                _fill(values, window, theirs.join(numbered.select(*KEY, "row"), on=KEY), first, step)
            _fill(values, experiment, numbered, first, step)
            jobs = [
                job
                for window in (*(window for window, _ in past), experiment)
                for job in _jobs(window, trial, clock)
            ]
            replicas = experiment.table("trials").filter(trial=trial)["replicas"].max()
            yield Panel(
                trial,
                _described(experiment, rows),
                values,
                first,
                step,
                max(0, (own - first) // step),
                tuple(jobs),
                replicas is not None,
            )
