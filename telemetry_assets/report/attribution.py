"""Which hosts, pods or phases account for a change in a measure."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.report.comparison import Change
from telemetry_assets.report.measure_sources import PARTS, Source
from telemetry_assets.report.runs import Stored

# Parts are named if they make up this much of the change, and each moved this many times more than any other.
_MIN_SHARE = 0.6
_MIN_LEAD = 2.0
# The share of a change by which the parts' own changes may miss it.
_MAX_UNEXPLAINED = 0.25


def _per_run(side: Sequence[Stored], source: Source, subject: str, column: str) -> pl.DataFrame | None:
    """Each `part` with its `value` and `weight` in the side's mean run."""
    repeats = Counter(setup for each in side for setup in (each.setups or {}).values())
    frames = []
    for each in side:
        if (rows := each.by_trial(source, subject, column)).is_empty():
            return None
        share = pl.lit(1 / len(side))
        if each.setups is not None:
            shares = {trial: 1 / repeats[setup] for trial, setup in each.setups.items()}
            share = pl.col("trial").replace_strict(shares, default=0.0, return_dtype=pl.Float64)
        frames.append(rows.select(pl.col("amount", "weight") * share, part=pl.col(column).fill_null("")))
    parts = pl.concat(frames).filter(pl.col("weight") > 0).group_by("part").sum()
    return parts.select("part", "weight", value=pl.col("amount") / (1 if source.total else pl.col("weight")))


def _sentence(
    change: Change, noun: str, adds_up: bool, before: pl.DataFrame, after: pl.DataFrame
) -> str | None:
    parts = before.join(after, on="part", how="full", coalesce=True, suffix="_after")
    # Under other names, such as those of new pods, every part would seem to have come or gone.
    if 2 * parts.drop_nulls().height < parts.height:
        return None
    moved = pl.col("value_after") - pl.col("value")
    if not adds_up:
        moved *= pl.col("weight_after") / pl.sum("weight_after")
    parts = (parts.fill_null(0) if adds_up else parts.drop_nulls()).with_columns(moved=moved)
    whole = float(parts["moved"].sum())
    # A mean can also move with the mix of its parts, while none of them changes.
    if parts.height < 2 or abs(whole - change.difference) > _MAX_UNEXPLAINED * abs(change.difference):
        return None
    parts = parts.with_columns(share=pl.col("moved") / whole).sort("share", "part", descending=[True, False])
    shares = parts["share"].to_numpy()
    largest_other = np.maximum(np.abs(shares[1:]), abs(shares[-1]))
    stands_out = (shares.cumsum()[:-1] >= _MIN_SHARE) & (shares[:-1] >= _MIN_LEAD * largest_other)
    if not stands_out.any():
        return f"No {noun} stands out among the {(parts['part'] != '').sum():,}."
    leading = parts.head(int(stands_out.argmax()) + 1)
    if "" in leading["part"]:
        return None
    named = [
        f"{part} ({words.amount(was, change.unit)} to {words.amount(now, change.unit)})"
        for part, was, now in leading["part", "value", "value_after"].rows()
    ]
    share = "all" if (covered := float(leading["share"].sum())) > 0.995 else words.percent(covered)
    return (
        f"{len(named):,} of {words.count(int((parts['part'] != '').sum()), noun)} "
        f"{'accounts' if len(named) == 1 else 'account'} for {share} of the change: {words.listing(named)}."
    )


def attribute(change: Change, before: Sequence[Stored], after: Sequence[Stored]) -> Iterator[str]:
    """A sentence for each kind of part that both sides' tables hold."""
    for noun, column, source in PARTS.get(change.name, ()):
        was, now = (_per_run(side, source, change.subject, column) for side in (before, after))
        if (
            was is not None
            and now is not None
            and (said := _sentence(change, noun, source.total or source.additive, was, now))
        ):
            yield said
