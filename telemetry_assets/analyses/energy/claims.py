"""Divide the meters among the jobs: a GPU's energy by who holds it, and the rest of a machine's by CPUs."""

from collections.abc import Mapping

import polars as pl

from telemetry_assets.analyses.energy.meters import MACHINE, WHOLE_MACHINE
from telemetry_assets.analyses.shared.integrate import integrate_over
from telemetry_assets.analyses.shared.stays import slots, sums_during

Flows = Mapping[str, pl.DataFrame]

_CLAIM = ("stay", "series", "start", "stop")


def divide(stays: pl.DataFrame, counted: pl.DataFrame, flows: Flows) -> pl.DataFrame:
    """Each stay's part of every flow, the seconds for which each is known, and whether it `shared` a meter."""
    cpus, gpus = pl.col("cpus"), pl.col("gpus")
    stays = stays.join(counted, on=MACHINE, how="semi").with_columns(
        by_cpus=pl.when((cpus.fill_null(0) > 0).all().over(MACHINE)).then(cpus).otherwise(1.0)
    )
    cards = stays.select(*MACHINE, "stay", "start", "stop", "by_cpus", "gpus_known", "cards").explode("cards")
    cards = cards.drop_nulls("cards").unnest("cards")
    known, of_gpus = pl.col("gpus_known"), pl.col("domain").is_in(("gpu", "accelerator"))
    pairs = (
        stays.with_columns(card_count=pl.col("cards").list.len().fill_null(0))
        .drop("cards")
        .join(counted.select(*MACHINE, "series", "domain", "entity"), on=MACHINE)
        .join(cards.select("stay", "entity", "weight"), on=("stay", "entity"), how="left")
    )
    # `least` is the weight of the whole meter, so that what no job holds is charged to none.
    own_card = pl.col("weight").is_not_null()
    claims = pairs.select(
        *_CLAIM,
        weight=pl.when(known & own_card)
        .then("weight")
        .when(known & of_gpus)
        .then(gpus.fill_null(0))
        .otherwise("by_cpus"),
        least=pl.when(known & own_card).then(1).when(known & of_gpus).then("card_count").otherwise(0),
    )
    shares = [_shares(claims, flows)]
    outer = (
        counted.filter(pl.col("domain").is_in(WHOLE_MACHINE)).group_by(MACHINE).agg(outer=pl.min("series"))
    )
    inner = cards.filter(known).join(outer, on=MACHINE).join(counted, on="series", how="anti")
    if inner.height:
        # The machine's meter holds its GPUs. Their energy is taken out of the split by CPUs, and split by card.
        inside = {name: _while_metered(stretches, inner) for name, stretches in flows.items()}
        by_card = _shares(inner.select(*_CLAIM, "weight", least=1), inside)
        by_cpus = _shares(inner.select(*_CLAIM, weight="by_cpus", least=0), inside)
        shares += [by_card.select("stay", *flows), by_cpus.select("stay", *(-pl.col(name) for name in flows))]
    return (
        pl.concat(shares, how="diagonal")
        .group_by("stay", maintain_order=True)
        .agg(pl.sum(*flows), *(pl.mean(f"{name}_seconds") for name in flows), shared=pl.max("shared") > 0.5)
    )


def _while_metered(stretches: pl.DataFrame, inner: pl.DataFrame) -> pl.DataFrame:
    """The stretches of the cards, without those that the meter around them misses."""
    own = stretches.join(inner.select("series", "outer").unique(), on="series", maintain_order="left")
    covered = integrate_over(stretches, own.select("start", "stop", series="outer"))["covered_seconds"]
    return own.filter(2 * covered > pl.col("seconds")).drop("outer")


def _shares(claims: pl.DataFrame, flows: Flows) -> pl.DataFrame:
    claims = claims.sort("stay", "series")
    least = claims.group_by("series").agg(pl.max("least"))
    cut = slots(claims).join(least, on="series", maintain_order="left")
    whole = pl.max_horizontal("weight", "least")
    amounts = {"shared": (pl.col("claimants") > 1).cast(pl.Float64)}
    for name, stretches in flows.items():
        inside = integrate_over(stretches, cut.select("series", "start", "stop"))
        amounts[name] = pl.when(whole > 0).then(inside["amount"].fill_null(0) / whole).otherwise(0)
        amounts[f"{name}_seconds"] = pl.lit(inside["covered_seconds"])
    return sums_during(claims, cut, **amounts).with_columns(pl.col(name) * pl.col("weight") for name in flows)
