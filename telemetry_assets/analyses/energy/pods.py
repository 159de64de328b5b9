"""Energy per pod: an exporter's own split where there is one, else the meters divided by share of use.

A GPU's energy goes to the pods that hold it. The rest of a machine's goes by CPU time.
"""

import polars as pl

from telemetry_assets.analyses.energy.meters import MACHINE
from telemetry_assets.analyses.energy.tables import JOULES_PER_KWH, PODS
from telemetry_assets.analyses.energy.tariffs import find_tariffs, when_priced
from telemetry_assets.analyses.shared.integrate import integrate_over, segments
from telemetry_assets.analyses.shared.namespaces import gpu_holders, pod_lives
from telemetry_assets.catalogue.identity import thread_count
from telemetry_assets.signals.traces import SECOND
from telemetry_assets.storage.experiment import Experiment

_SLOT = (*MACHINE, "pool", "slot")
_MAX_SLOTS = 500
# The pool of a machine's energy outside its GPUs. Each GPU is a pool under its own name.
_HOST_POOL = ""
_HOLDS_GPUS = ("total", "platform", "gpu")


def pod_energy(
    experiment: Experiment, meters: pl.DataFrame, stretches: pl.DataFrame, series: pl.DataFrame
) -> pl.DataFrame:
    """`pod_energy` for some machines. `meters` have joules, counted and pod_meter; `series` all their signals."""
    rows, place = _shares(experiment, meters, stretches, series), (*MACHINE, "pod")
    rows = rows.with_columns(kwh=pl.col("joules") / JOULES_PER_KWH, carbon_grams=None, cost=None)
    for tariff in find_tariffs(experiment, meters)[0]:
        if tariff.steps is None:
            rows = rows.with_columns((pl.col("kwh") * tariff.factor).alias(tariff.column))
            continue
        # Grams and money are divided as joules are, so that a pod pays the rate of the hours in which it ran.
        priced = tariff.applied(stretches)
        sums = priced.group_by("series").agg(pl.sum("amount"), priced_seconds=pl.sum("seconds"))
        amount = when_priced(pl.col("amount"), pl.col("priced_seconds"), pl.col("covered_seconds"))
        own = meters.join(sums, on="series", how="left").with_columns(joules=amount)
        whole = pl.col("joules").filter("counted").is_not_null().all().over(MACHINE)
        amounts = _shares(experiment, own.filter(whole), priced, series)
        amounts = amounts.select(*place, pl.col("joules").alias(tariff.column))
        rows = rows.drop(tariff.column).join(amounts, on=place, how="left", nulls_equal=True)
    return PODS.conform(_described(experiment, rows, meters, series))


def _described(
    experiment: Experiment, rows: pl.DataFrame, meters: pl.DataFrame, series: pl.DataFrame
) -> pl.DataFrame:
    """Add each pod's namespace, start and stop."""
    pods = pod_lives(experiment, series)
    machines = meters.filter("counted").group_by(MACHINE).agg(first=pl.min("start"), last=pl.max("stop"))
    return (
        rows.join(pods, on=(*MACHINE, "pod"), how="left")
        .join(machines, on=MACHINE, how="left")
        .with_columns(start=pl.max_horizontal("start", "first"), stop=pl.min_horizontal("stop", "last"))
    )


def _shares(
    experiment: Experiment, meters: pl.DataFrame, stretches: pl.DataFrame, series: pl.DataFrame
) -> pl.DataFrame:
    counted = meters.filter("counted", pl.col("joules").is_not_null())
    exported = meters.filter("pod_meter", pl.col("joules").is_not_null())
    claims = _claims(experiment, series, meters, exported).join(counted, on=MACHINE, how="semi")
    shares = [exported.select(*MACHINE, "joules", pod="entity", basis=pl.lit("exporter"))]
    if claims.height:
        shares.append(_divided(experiment, claims, meters, stretches, series))
    pods = (
        pl.concat(shares, how="diagonal")
        .join(counted, on=MACHINE, how="semi")
        .sort(*MACHINE, "pod", "basis", "joules")
        .group_by(*MACHINE, "pod", maintain_order=True)
        .agg(pl.sum("joules"), pl.col("basis").unique(maintain_order=True).str.join(" + "))
    )
    rest = (
        counted.group_by(MACHINE)
        .agg(pl.sum("joules"))
        .join(pods.group_by(MACHINE).agg(taken=pl.sum("joules")), on=MACHINE, how="left")
        .select(*MACHINE, (pl.col("joules") - pl.col("taken").fill_null(0)).round(6) + 0.0)
    )
    return pl.concat([pods, rest], how="diagonal")


def _claims(
    experiment: Experiment, series: pl.DataFrame, meters: pl.DataFrame, exported: pl.DataFrame
) -> pl.DataFrame:
    """The signals that measure a pod's use of a pool, with that pod, pool and basis."""
    quantity = pl.col("quantity")
    cpu = series.filter(quantity == "pod_cpu_cores").with_columns(pod="entity", basis=pl.lit("cpu"))
    gpus = meters.filter(pl.col("kind") == "gpu").select(*MACHINE, pool="entity").unique()
    gpus = gpus.join(exported.filter(pl.col("domain").is_in(_HOLDS_GPUS)), on=MACHINE, how="anti")

    holders = gpu_holders(series).with_columns(pool="entity", basis=pl.lit("gpu"))
    # Without allocations, only the replicas of one workload can be taken to share their machine's GPUs.
    replicated = experiment.table("trials").filter(pl.col("replicas").is_not_null())
    requests = series.filter(quantity == "pod_throughput_per_second").with_columns(
        pod="entity", basis=pl.lit("requests")
    )
    replicas = (
        pl.concat([requests, cpu.join(requests, on=MACHINE, how="anti")])
        .join(replicated, on="trial", how="semi")
        .join(holders, on=MACHINE, how="anti")
        .join(gpus, on=MACHINE)
    )
    hardware = meters.filter("counted", pl.col("kind") == "node")
    on_host = cpu.join(exported, on=MACHINE, how="anti").join(hardware, on=MACHINE, how="semi")
    on_gpus = holders.join(gpus, on=(*MACHINE, "pool"), how="semi")
    return pl.concat([on_host.with_columns(pool=pl.lit(_HOST_POOL)), on_gpus, replicas], how="diagonal")


def _divided(
    experiment: Experiment,
    claims: pl.DataFrame,
    meters: pl.DataFrame,
    stretches: pl.DataFrame,
    series: pl.DataFrame,
) -> pl.DataFrame:
    hardware = meters.filter(pl.col("kind") != "pod").join(claims, on=MACHINE, how="semi")
    length = (pl.max("stop") - pl.min("start")).dt.total_microseconds()
    clocks = hardware.group_by(MACHINE).agg(
        origin=pl.min("start"),
        width=pl.max_horizontal(length // _MAX_SLOTS, pl.min("cadence_seconds") * SECOND, 1).cast(pl.Int64),
    )
    pools = _pools(_by_slot(hardware, clocks, stretches, "kind", "entity", "domain", "counted"))
    use = _by_slot(claims, clocks, _claimed(experiment, claims), "pool", "pod", "basis")

    threads = series.filter(kind="hwt").group_by(MACHINE).agg(threads=pl.col("entity").unique())
    threads = threads.with_columns(pl.col("threads").map_elements(thread_count, pl.Int64))
    machines = series.filter(pl.col("quantity") == "node_cpu_percent").join(threads, on=MACHINE)
    busy = _by_slot(machines, clocks, _stretches(experiment, machines), "threads")
    roots = series.filter(pl.col("quantity") == "node_cgroup_cpu_cores")
    core_seconds = [
        busy.select(*MACHINE, "slot", pl.col("amount") / 100 * pl.col("threads")),
        _by_slot(roots, clocks, _stretches(experiment, roots)).select(*MACHINE, "slot", "amount"),
    ]
    busy = pl.concat(core_seconds).group_by(*MACHINE, "slot").agg(busy=pl.max("amount"))
    # Work outside the pods, and time in which no pod held a GPU, keep their part unattributed.
    on_host, on_gpu = pl.col("pool") == _HOST_POOL, pl.col("basis") == "gpu"
    least = pl.when(on_host).then("busy").when(on_gpu).then("metered_seconds")
    all_use = pl.max_horizontal(pl.sum("amount").over(_SLOT), least)
    return (
        use.filter(pl.col("amount") > 0)
        .join(pools, on=_SLOT)
        .join(busy, on=(*MACHINE, "slot"), how="left")
        .sort(*_SLOT, "pod")
        .with_columns(pl.col("joules") * pl.col("amount") / all_use)
        .group_by(*MACHINE, "pod", "basis")
        .agg(pl.sum("joules"))
    )


def _stretches(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    return segments(experiment.readings(series, "staleness_seconds"))


def _claimed(experiment: Experiment, claims: pl.DataFrame) -> pl.DataFrame:
    """A GPU is held from the claim's start to its stop, which lie outside its readings."""
    readings = experiment.readings(claims, "staleness_seconds")
    held = claims.filter(basis="gpu").with_columns(value=1.0, staleness_seconds=float("inf"))
    edges = (held.select("series", "value", "staleness_seconds", time=edge) for edge in ("start", "stop"))
    if held.height:
        # The first reading must reach back to the start, however short its own limit.
        first = pl.col("series").is_in(held["series"].implode()) & pl.col("series").is_first_distinct()
        reach = pl.when(first).then(float("inf")).otherwise("staleness_seconds")
        readings = pl.concat([readings.with_columns(staleness_seconds=reach), *edges], how="diagonal_relaxed")
        readings = readings.sort("series", "time")
    return segments(readings)


def _by_slot(series: pl.DataFrame, clocks: pl.DataFrame, stretches: pl.DataFrame, *keep: str) -> pl.DataFrame:
    """Each series' amount in each slot of its life."""
    first, last = (
        (pl.col(edge) - pl.col("origin")).dt.total_microseconds() // pl.col("width")
        for edge in ("start", "stop")
    )
    start = pl.col("origin") + (pl.col("slot") * pl.col("width")).cast(pl.Duration("us"))
    slots = pl.int_ranges(first.clip(0), last.clip(-1, _MAX_SLOTS + 1) + 1)
    windows = (
        series.join(clocks, on=MACHINE)
        .select(*MACHINE, "series", *keep, "origin", "width", slot=slots)
        .explode("slot")
        .drop_nulls("slot")
        .with_columns(start=start, stop=start + pl.col("width").cast(pl.Duration("us")))
    )
    return integrate_over(stretches, windows).drop_nulls("amount")


def _pools(slots: pl.DataFrame) -> pl.DataFrame:
    """The joules of each GPU, and what the counted meters hold beyond them, by slot."""
    is_gpu, amount = pl.col("kind") == "gpu", pl.col("amount")
    around_gpus = (pl.col("counted") & pl.col("domain").is_in(("wall", "platform", "accelerator"))).any()
    slots = slots.filter(pl.col("counted") | (is_gpu & around_gpus.over(*MACHINE, "slot")))
    gpus = (
        slots.filter(is_gpu)
        .group_by(*MACHINE, "slot", pool="entity")
        .agg(joules=amount.sum(), metered_seconds=pl.max("covered_seconds"))
    )
    hosts = slots.group_by(*MACHINE, "slot").agg(
        pool=pl.lit(_HOST_POOL), joules=(amount.filter("counted").sum() - amount.filter(is_gpu).sum()).clip(0)
    )
    return pl.concat([gpus, hosts], how="diagonal")
