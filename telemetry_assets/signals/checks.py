"""Judge an experiment's signals."""

from itertools import combinations

import polars as pl

from telemetry_assets import words
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas import quality
from telemetry_assets.schemas.checks import CheckResult, Notes, judged, noted
from telemetry_assets.signals.completeness import missing_time, requested_seconds
from telemetry_assets.signals.plan import Plan
from telemetry_assets.storage.experiment import Experiment

_HOUR = 3600
_MAX_ZONE_HOURS = 14
_MIN_SAMPLES = 5
_SIGNAL = pl.format("{} of {}", "metric", "entity") + pl.when(pl.col("trial") != "main").then(
    pl.format(" in {}", "trial")
).otherwise(pl.lit(""))


def _shifted_clocks(experiment: Experiment) -> list[str]:
    """Sources whose starts and ends both miss the largest source's by the same whole hours."""
    ends = (pl.col("start").min(), pl.col("stop").max())
    signals = experiment.series.filter(pl.col("source") != "derived").group_by("trial", "source")
    spans = experiment.scan("spans").group_by("trial", source=pl.format("the {} log", "kind"))
    sources = pl.concat(
        [
            signals.agg(*ends, pl.col("samples").sum(), cadence=pl.col("cadence_seconds").median()),
            spans.agg(*ends, samples=pl.len(), cadence=pl.lit(0.0)).collect(),
        ],
        how="vertical_relaxed",
    ).sort("samples", "source", descending=True)

    def largest(column: str) -> pl.Expr:
        return pl.col(column).first().over("trial")

    early, late = ((pl.col(end) - largest(end)).dt.total_seconds() for end in ("start", "stop"))
    hours = ((early + late) / 2 / _HOUR).round()
    length = (largest("stop") - largest("start")).dt.total_seconds()
    slack = pl.max_horizontal(2 * pl.col("cadence"), 2 * largest("cadence"), 0.1 * length, 120).clip(
        upper_bound=600
    )
    aligned = pl.max_horizontal((early - hours * _HOUR).abs(), (late - hours * _HOUR).abs()) <= slack
    shifted = sources.with_columns(hours=hours, reference=largest("source")).filter(
        aligned & hours.abs().is_between(1, _MAX_ZONE_HOURS)
    )
    return [
        f"{source} starts and ends {abs(hours):g} h {'after' if hours > 0 else 'before'} {reference} in trial {trial}: "
        "one of them is probably in another time zone."
        for trial, source, hours, reference in shifted.select(
            "trial", "source", "hours", "reference"
        ).iter_rows()
    ]


def _parts_of_one_trial(experiment: Experiment) -> list[str]:
    """Folders that cover the same hours with different metrics."""
    held = dict(experiment.table("raw_series").group_by("trial").agg(pl.col("name").unique()).iter_rows())
    trials = experiment.table("trials").drop_nulls("start").sort("start", "trial").head(100)
    for first, second in combinations(trials.iter_rows(named=True), 2):
        shared = (min(first["stop"], second["stop"]) - second["start"]).total_seconds()
        ours, theirs = (set(held.get(trial["trial"], ["spans"])) for trial in (first, second))
        if shared > 0.5 * min(first["seconds"], second["seconds"]) and not ours & theirs:
            return [
                f"The trials {first['trial']} and {second['trial']} cover the same time with different metrics. "
                'If they are parts of one trial, set trials = "one".'
            ]
    return []


def _stale(series: pl.DataFrame) -> pl.DataFrame:
    """Pods and threads end in the normal course of things, so only a silence inside their life counts."""
    lasting = ~pl.col("kind").is_in(["pod", "lwp"])
    ended = (
        pl.col("stop").filter(pl.col("kind") != "site").max().over("trial") - pl.col("stop")
    ).dt.total_seconds()
    ended = (
        pl.when(lasting & (pl.col("samples") > 1) & (ended > pl.col("staleness_seconds")))
        .then(ended)
        .otherwise(0)
    )
    return (
        series.with_columns(silent=pl.col("lost_seconds") + ended)
        .filter(pl.col("silent") > 0)
        .sort("silent", "series", descending=True)
    )


def _constant(series: pl.DataFrame) -> pl.DataFrame:
    capacity = pl.col("quantity").str.contains(r"(?i)total|limit|capacity|max") & ~pl.col("rate")
    by_metric = (
        series.filter(~capacity).group_by("quantity").agg(pl.col("min").min(), pl.col("max", "samples").max())
    )
    return by_metric.filter((pl.col("min") == pl.col("max")) & (pl.col("samples") >= _MIN_SAMPLES)).sort(
        "quantity"
    )


def _identical(series: pl.DataFrame) -> pl.DataFrame:
    """Pairs of measured metrics that agree to the last digit wherever an entity has both."""
    moving = series.filter(
        (pl.col("min") < pl.col("max"))
        & (pl.col("samples") >= _MIN_SAMPLES)
        & (pl.col("source") != "derived")
    )
    moving = moving.filter(pl.len().over("trial", "kind", "entity", "digest").is_between(2, 50))
    twins = moving.join(moving, on=["trial", "kind", "entity", "digest"]).filter(
        (pl.col("quantity") < pl.col("quantity_right")) & (pl.col("source") != pl.col("source_right"))
    )
    totals = series.filter(pl.col("min") < pl.col("max"))["quantity"].value_counts()
    pairs = twins.group_by("quantity", "quantity_right").len().join(totals, on="quantity")
    pairs = pairs.join(totals, left_on="quantity_right", right_on="quantity")
    return pairs.filter(pl.col("len") >= 0.5 * pl.min_horizontal("count", "count_right")).sort(
        "quantity", "quantity_right"
    )


def _unnamed(entities: pl.DataFrame) -> pl.DataFrame:
    """The one machine under a trial's pods needs no name, and pod traces give it none."""
    kind, unknown = pl.col("kind"), pl.col("entity").str.contains(f"(^|/){UNKNOWN}(/|$)")
    under_pods = ((kind == "pod") & ~unknown).any().over("trial") & (pl.col("host") == UNKNOWN).all().over(
        "trial"
    )
    return entities.filter(unknown & ~(under_pods & (kind != "pod")))


def _inapplicable(experiment: Experiment, plan: Plan, sensors: pl.DataFrame) -> set[str]:
    """The names of the checks that have nothing to check."""
    series, has_entities = experiment.series, experiment.table("entities").height > 0
    has_intervals = (series["samples"] > 1).any()
    judged_sensors = sensors.filter(pl.col("samples") >= _MIN_SAMPLES)
    applies = {
        quality.CLOCKS: has_entities,
        quality.REQUESTED_PERIOD: series.height and requested_seconds(experiment).height,
        quality.ASSUMPTIONS: has_entities,
        quality.GAPS: has_intervals,
        quality.STALE_SERIES: has_intervals,
        quality.COUNTER_RESETS: any(
            link.match.reading == "counter" for each in plan.signals for link in each.links
        ),
        quality.VALUE_RANGE: series.height,
        quality.COPIES_AGREE: any(
            len({(link.match.rank, link.part) for link in each.links}) < len(each.links)
            for each in plan.signals
        ),
        quality.CONSTANT_METRICS: judged_sensors.height,
        quality.IDENTICAL_METRICS: judged_sensors.filter(pl.col("source") != "derived")["quantity"].n_unique()
        > 1,
        quality.MISSING_LABELS: has_entities,
    }
    return {check.name for check, has_input in applies.items() if not has_input}


def signal_checks(experiment: Experiment, plan: Plan, notes: Notes) -> list[CheckResult]:
    series = experiment.find()

    def with_any(column: str) -> pl.DataFrame:
        return series.filter(pl.col(column) > 0).sort(column, descending=True, maintain_order=True)

    def each(noun: str) -> pl.Expr:
        number = pl.col(f"{noun}s")
        return pl.format(
            "{}: {} {}",
            _SIGNAL,
            number,
            pl.when(number == 1).then(pl.lit(noun)).otherwise(pl.lit(f"{noun}s")),
        )

    def some(rows: pl.DataFrame) -> str:
        return f"{rows.height:,} of {words.count(series.height, 'signal')}"

    gaps, resets, conflicts = with_any("gaps"), with_any("resets"), with_any("conflicts")
    # Most kernel counters of a thread stand at zero, or tick together, in the normal course of things.
    sensors = series.filter(~pl.col("kind").is_in(["hwt", "lwp"]))
    stale, constant, identical = _stale(series), _constant(sensors), _identical(sensors)
    unnamed = _unnamed(experiment.table("entities"))
    short = missing_time(experiment)
    results = [
        noted(quality.CLOCKS, [*_shifted_clocks(experiment), *notes.get(quality.CLOCKS.name, ())]),
        noted(quality.REQUESTED_PERIOD, [short] if short else []),
        noted(
            quality.ASSUMPTIONS,
            [*plan.warnings, *_parts_of_one_trial(experiment), *notes.get(quality.ASSUMPTIONS.name, ())],
        ),
        judged(
            quality.GAPS,
            gaps,
            each("gap"),
            f"{words.count(int(gaps['gaps'].sum()), 'gap')} in {some(gaps)}.",
        ),
        judged(
            quality.STALE_SERIES,
            stale,
            pl.format("{}: silent for {} s", _SIGNAL, pl.col("silent").round().cast(pl.Int64)),
            f"{some(stale)} fell silent, for up to {words.duration(stale['silent'][0] if stale.height else 0)} in all.",
        ),
        judged(
            quality.COUNTER_RESETS,
            resets,
            each("reset"),
            f"The counters of {some(resets)} started again.",
        ),
        noted(quality.VALUE_RANGE, [*notes.get(quality.VALUE_RANGE.name, ()), *plan.left_out]),
        judged(
            quality.COPIES_AGREE, conflicts, _SIGNAL, f"Copies of {some(conflicts)} differ by more than 10%."
        ),
        judged(
            quality.CONSTANT_METRICS,
            constant,
            pl.format("{} is always {}", "quantity", "min"),
            f"No change in {words.listing(constant['quantity'].to_list())}.",
        ),
        judged(
            quality.IDENTICAL_METRICS,
            identical,
            pl.format("{} equals {}", "quantity", "quantity_right"),
            f"The same values in {words.count(identical.height, 'pair')} of metrics.",
        ),
        judged(
            quality.MISSING_LABELS,
            unnamed,
            pl.format("{} {} in {}", "kind", "entity", "trial"),
            f"No label names the {words.listing(sorted(set(unnamed['kind'])))} of some series.",
        ),
    ]
    skipped = _inapplicable(experiment, plan, sensors)
    return [result for result in results if not (result.passed and result.name in skipped)]
