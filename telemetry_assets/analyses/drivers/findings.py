"""The key figures on what drives power, and the finding on a change in what the same load draws.

A driver measures work, and work is not waste, so no driver is offered as a saving.
"""

from collections.abc import Iterator
from operator import itemgetter

import polars as pl

from telemetry_assets.analyses.drivers import changes
from telemetry_assets.analyses.drivers.models import MIN_READINGS
from telemetry_assets.analyses.drivers.regression import BLOCKS
from telemetry_assets.analyses.drivers.summary import (
    Row,
    correlation_reading,
    drivers_of,
    leading_models,
    model_reading,
    named,
    typical,
)
from telemetry_assets.analyses.drivers.tables import Drivers
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.naming import called, when
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.words import amount, count, duration, energy, listing, percent

_NOTABLE_SHARE = 0.1
# A shorter recording has a model in the tables, but is too little to describe a machine by.
_MIN_SECONDS = 60
_NO_MODEL = f"A power model needs {MIN_READINGS} readings of power beside a metric of the machine's activity."


def conclude(work: Drivers) -> Conclusions:
    leading = leading_models(work.models).to_dicts()
    seconds, readings = (
        work.series.filter(pl.col("domain").is_not_null())
        .select((pl.col("stop") - pl.col("start")).dt.total_seconds().max().fill_null(0), pl.max("samples"))
        .row(0)
    )
    findings = list(_changes(_unexplained(work)))
    if seconds >= _MIN_SECONDS:
        findings += [_model_finding(model, work.models, work.terms) for model in leading[:1]]
        findings += _two_clusters(typical(work.correlations))
    searched = (
        work.models["beats_shifted"].any()
        and seconds >= changes.MIN_SECONDS
        and readings >= changes.MIN_READINGS
    )
    errors = [
        Measure("power_model_error_watts", "Power model error", error, "W", spread, BLOCKS, subject=target)
        for target, error, spread in map(
            itemgetter("target", "mae_watts", "mae_standard_error_watts"), leading
        )
    ]
    limits = " ".join(filter(None, (None if leading else _NO_MODEL, work.withheld)))
    examined = ["a change in the power drawn for the same load"] if searched else []
    return Conclusions(findings, errors, limits=limits or None, examined=examined)


def _unexplained(work: Drivers) -> pl.DataFrame:
    """The changes that a new kind of work does not explain as easily.

    Each program draws its own power at a given activity, so a GPU or a machine that ran several jobs proves nothing.
    """
    jobs = work.experiment.scan("spans").filter(kind="job").group_by("trial", entity="host")
    busy = jobs.agg(pl.col("job").n_unique()).filter(pl.col("job") > 1).collect()
    machines = work.changes.filter(pl.col("target") != "gpu_power_watts")
    return machines.join(busy, on=("trial", "entity"), how="anti", maintain_order="left")


def _changes(found: pl.DataFrame) -> Iterator[Finding]:
    """One finding for rises and one for falls. Meters nest, so only the largest that changed is quoted."""
    found = found.with_columns(watts=pl.col("after_watts") - pl.col("before_watts"))
    for rose in (True, False):
        part = found.filter((pl.col("watts") > 0) == rose)
        if part.is_empty():
            continue
        target = part.sort("after_watts", "target")["target"][-1]
        part = part.filter(target=target).sort(-pl.col("watts").abs(), "entity", "trial")
        worst, members = part.row(0, named=True), part["entity"].unique(maintain_order=True).to_list()
        joules = abs(float((part["watts"] * part["seconds"]).sum()))
        others = f" The same happened on {listing(list(map(called, members[1:])))}." if members[1:] else ""
        yield Finding(
            "power_relation_changed",
            "warning" if rose else "info",
            listing(members),
            f"From {when(worst['time'])}, {called(worst['entity'])} drew {amount(abs(worst['watts']), 'W')} "
            f"({percent(abs(worst['watts'] / worst['before_watts']))}) {'more' if rose else 'less'} {named(target)} "
            f"for the same load.{others} That is {energy(joules)} {'more' if rose else 'less'} so far.",
            "Find what changed then: firmware, a power cap, cooling, or a kind of work that these metrics do not "
            "show. A fixed benchmark, compared with an earlier run or another machine, tells hardware from work.",
            f"For {duration(worst['seconds'])} it averaged {amount(worst['after_watts'], 'W')}, where the earlier "
            f"relation to {listing(list(map(named, worst['inputs'].split(', '))))} gives "
            f"{amount(worst['before_watts'], 'W')}. The change is abrupt, and both sides cover the same loads.",
            cost=joules / 3.6e6 if rose else None,
            cost_unit="kWh" if rose else None,
            confidence="medium",
            chart="model",
            trial=worst["trial"] if part["trial"].n_unique() == 1 else None,
            members=tuple(members),
        )


def _two_clusters(relations: pl.DataFrame) -> Iterator[Finding]:
    causes = relations.filter(~pl.col("follows_power")).unique("target", keep="first", maintain_order=True)
    for row in causes.filter("two_clusters").head(1).iter_rows(named=True):
        yield Finding(
            "two_cluster_correlation",
            "info",
            row["target"],
            f"The correlation of {named(row['target'])} with {named(row['metric'])} (r = {row['pearson']:.2f}) "
            "only tells a low state from a high one: within either state it says little about power.",
            f"Use {named(row['metric'])} to tell idle from busy, and not to estimate watts.",
            f"On {called(row['entity'])}, {correlation_reading(row)}",
            chart="correlations",
            members=(row["entity"],),
            key_figure=True,
        )


def _model_finding(model: Row, models: pl.DataFrame, drivers: pl.DataFrame) -> Finding:
    target, entity = named(model["target"]), model["entity"]
    where = f" on {called(entity)}" if entity not in (None, UNKNOWN) else ""
    own = models.filter(pl.col("target") == model["target"], pl.col("entity").is_not_null())
    members = tuple(own["entity"])
    if not model["explains"]:
        explained = int(own["explains"].sum())
        if model["entity"] is None and explained > own.height / 2:
            message = (
                f"No one model explains {target} everywhere, though {explained:,} of {count(own.height, 'model')} "
                "of single entities do."
            )
            advice = "Use each entity's own row of power_models."
        else:
            message = f"No reliable model of {target}{where} was found in the recorded metrics."
            advice = "A model needs a load that varies, and CPU or GPU use recorded at the meter's cadence."
        return Finding(
            "power_unexplained",
            "info",
            model["target"],
            message,
            advice,
            model_reading(model),
            chart="model",
            members=members,
            key_figure=True,
        )
    terms = drivers_of(model, drivers)
    major = terms.filter(pl.col("share") >= _NOTABLE_SHARE)
    shares = listing(
        [f"{named(name)} ({percent(share)})" for name, share in major.select("metric", "share").rows()]
    )
    idle, mean = model["idle_watts"], model["mean_watts"]
    each = "" if model["entity"] else " per GPU" if model["target"].startswith("gpu") else " per machine"
    parts = f" Of the mean {amount(mean, 'W')}{each}, it puts {amount(idle, 'W')} at rest and "
    parts += f"{amount(mean - idle, 'W')} with the work."
    return Finding(
        "power_drivers",
        "info",
        model["target"],
        f"A model explains {percent(model['r2'])} of the variation in {target}{where}, mostly by {shares}."
        + (parts if model["idle_observed"] else ""),
        "Use it to estimate power where there is no meter. Its inputs mark work, so they are no list of savings.",
        model_reading(model),
        confidence="high" if model["r2"] >= 0.8 else "medium" if model["r2"] >= 0.5 else "low",
        chart="model",
        members=members,
        key_figure=True,
    )
