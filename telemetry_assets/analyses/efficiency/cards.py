"""The GPUs of an experiment, with their models and what the registry knows of them."""

import json
from collections.abc import Iterator
from difflib import get_close_matches

import polars as pl

from telemetry_assets.catalogue.gpu_models import MODERATE_FROM_PIF, find_model, variants
from telemetry_assets.catalogue.identity import UNKNOWN, role
from telemetry_assets.settings.fleet import FleetSettings
from telemetry_assets.words import count, listing

# Stands in for an unknown power limit. No card draws half of this at rest.
_LARGE_LIMIT_WATTS = 400


def list_cards(series: pl.DataFrame, entities: pl.DataFrame, settings: FleetSettings) -> pl.DataFrame:
    """One row per GPU that reports power or utilization, numbered by `gpu` in the order of their hosts."""
    quantity = pl.col("quantity")
    cards = (
        series.group_by("trial", "entity")
        .agg(
            has_power=(quantity == "gpu_power_watts").any(),
            has_utilization=(quantity == "gpu_utilization_percent").any(),
            has_limit=(quantity == "gpu_power_limit_watts").any(),
        )
        .filter(pl.col("has_power") | pl.col("has_utilization"))
        .join(entities.filter(pl.col("kind") == "gpu"), on=["trial", "entity"])
        .sort("trial", "host", "entity")
        .with_row_index("gpu")
    )
    names = [role(json.loads(labels), "gpu_model") or UNKNOWN for labels in cards["labels"]]
    names = [(settings.gpu_model or name) if name.casefold() == UNKNOWN else name for name in names]
    registry = settings.registry
    models = {name: find_model(name, registry) or (None, None) for name in set(names)}
    in_registry = pl.when(pl.col("registry_watts").is_not_null()).then(pl.lit("registry"))
    cards = cards.drop("labels", "kind").with_columns(
        model=pl.Series(names, dtype=pl.String),
        registry_watts=pl.Series([models[name][0] for name in names], dtype=pl.Float64),
        achievable_tflops=pl.Series([models[name][1] for name in names], dtype=pl.Float64),
    )
    return cards.with_columns(
        limit_source=pl.when("has_limit").then(pl.lit("reported")).otherwise(in_registry)
    )


def likely_fractions(series: pl.DataFrame, cards: pl.DataFrame) -> list[str]:
    """The sources of utilization that never exceed 1, although one of their cards draws as much power as a busy one."""
    quantity, highest = pl.col("quantity"), pl.col("max")
    power = series.group_by("trial", "entity").agg(
        watts=highest.filter(quantity == "gpu_power_watts").max(),
        limit=highest.filter(quantity == "gpu_power_limit_watts").max(),
    )
    works = pl.col("watts") >= MODERATE_FROM_PIF * pl.coalesce("limit", "registry_watts", _LARGE_LIMIT_WATTS)
    return sorted(
        series.filter(quantity == "gpu_utilization_percent")
        .join(power, on=["trial", "entity"])
        .join(cards.select("trial", "entity", "registry_watts"), on=["trial", "entity"])
        .group_by("source")
        .agg(suspect=(highest.max() <= 1) & (works & (highest > 0)).any())
        .filter("suspect")["source"]
    )


def unknown_limits(cards: pl.DataFrame, settings: FleetSettings) -> Iterator[str]:
    """Why some GPUs that report power have no limit, with the models that they may be."""
    lacking, registry = (
        cards.filter(pl.col("has_power") & pl.col("limit_source").is_null()),
        settings.registry,
    )
    for model, size in lacking.group_by("model").len().sort("model").iter_rows():
        if model == UNKNOWN:
            yield f"no model is named for {count(size, 'GPU')}"
        elif fits := variants(model, registry):
            yield f'"{model}" ({count(size, "GPU")}) could be any of {listing(fits, 5)}'
        else:
            nearest = "".join(f", whose nearest is {name}" for name in get_close_matches(model, registry, 1))
            yield f'the model "{model}" ({count(size, "GPU")}) is not in the registry{nearest}'
