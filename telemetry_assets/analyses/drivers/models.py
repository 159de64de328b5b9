"""A power model for each power signal, and one for each kind of signal pooled over the entities that have it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.drivers import changes
from telemetry_assets.analyses.drivers.candidates import is_level, may_drive
from telemetry_assets.analyses.drivers.chance import related_inputs
from telemetry_assets.analyses.drivers.regression import BLOCKS, fit_curve, fit_model
from telemetry_assets.analyses.drivers.tables import CHANGES, DRIVERS, MODELS
from telemetry_assets.analyses.shared.align import is_coarser, means_on
from telemetry_assets.analyses.shared.machines import Signal
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.signals.traces import SECOND, Times, Values

MIN_READINGS = 4 * BLOCKS
_POOLED_READINGS = 100_000
_MAX_INPUTS = 60
_MIN_COMPLETE_SHARE = 0.5
_EXPLAINS, _MIN_R2 = 0.9, 0.2
# A pooled model also fits differences between entities, so more than this share must show the relation in time.
_MIN_RELATED_SHARE = 1 / 3
# An activity rests at zero only if its readings come within this share of their range of zero.
_NEAR_ZERO = 0.15
# Idle power is observed where the lowest readings, outliers aside, miss it by less than this share of the rest.
_NEAR_REST, _RARE = 0.15, 0.02
_TERM = ("metric", "coefficient", "rest", "mean_watts", "share")
_SAME_BUT_FOR_SCALE = 1e-3


class Sample(NamedTuple):
    """`rows` has one for each of `inputs` and then the target's, without gaps. `levels` are among the inputs."""

    trial: str | None
    entity: str | None
    target: str
    inputs: list[str]
    levels: frozenset[str]
    time: Times
    rows: Values


def _is_rescaled(values: Values, target: Values) -> bool:
    """Whether a column is only the target in another unit, whatever it is called."""
    both = ~np.isnan(values + target) & (target > 0)
    ratio = values[both] / target[both]
    return bool(len(ratio)) and bool(ratio.std() <= _SAME_BUT_FOR_SCALE * abs(ratio.mean()))


def sample_of(trial: str, target: Signal, others: Sequence[Signal]) -> Sample | None:
    """The target and its possible drivers on one clock, which is the target's unless most are coarser."""
    inputs = sorted(filter(may_drive, others), key=lambda signal: signal.trace.cadence or 0)
    if not inputs:
        return None
    usual = inputs[len(inputs) // 2].trace
    clock = usual if is_coarser(usual, target.trace) else target.trace
    power = means_on(clock, target.trace)
    columns = [(s, means_on(clock, s.trace)) for s in inputs if not is_coarser(s.trace, clock)]
    columns = [(s, row) for s, row in columns if s.quantity in CATALOGUE or not _is_rescaled(row, power)]
    # Take the most complete inputs first, for as long as most readings stay complete.
    columns.sort(
        key=lambda pair: (np.isnan(pair[1]).sum(), pair[0].quantity not in CATALOGUE, pair[0].metric)
    )
    complete = ~np.isnan(power)
    kept: list[tuple[Signal, Values]] = []
    needed = MIN_READINGS
    for signal, values in columns[:_MAX_INPUTS]:
        if (both := complete & ~np.isnan(values)).sum() >= needed:
            needed = needed if kept else max(needed, _MIN_COMPLETE_SHARE * both.sum())
            complete = both
            kept.append((signal, values))
    # Where two fit equally well the more general input wins, such as CPU use over one of its modes.
    kept.sort(key=lambda column: (column[0].quantity not in CATALOGUE, column[0].kind != target.kind))
    rows, time = np.array([*(values for _, values in kept), power]), clock.time
    if not complete.all():
        rows, time = rows.compress(complete, axis=1), time[complete]
    if not kept or np.ptp(rows[-1]) == 0:
        return None
    levels = frozenset(signal.metric for signal, _ in kept if is_level(signal.quantity, signal.unit))
    return Sample(trial, target.entity, target.metric, [s.metric for s, _ in kept], levels, time, rows)


class Modeller:
    """Fits samples as they come, and keeps a thinned copy of each for the pooled model."""

    def __init__(self, signals_of_target: Mapping[str, int]) -> None:
        self._signals_of_target = signals_of_target
        self._random = np.random.default_rng(0)
        self._thinned: dict[str, list[Sample]] = defaultdict(list)
        self._models: list[dict[str, Any]] = []
        self._drivers: list[dict[str, Any]] = []
        self._changes: list[dict[str, Any]] = []
        self._related: Counter[str] = Counter()
        self.held_out: dict[str, pl.DataFrame] = {}

    def add(self, sample: Sample) -> None:
        related = related_inputs(sample.rows)
        self._related[sample.target] += bool(len(related))
        self._fit(sample, bool(len(related)))
        if len(related):
            self._find_change(sample, sample.rows[related], [sample.inputs[i] for i in related])
        share = max(MIN_READINGS, _POOLED_READINGS // self._signals_of_target[sample.target])
        # At random, since every nth reading could fall on the same phase of a periodic load.
        kept = (self._random.random(len(sample.time)) < share / len(sample.time)).nonzero()[0]
        thinned = sample._replace(time=sample.time[kept], rows=sample.rows.take(kept, 1))
        self._thinned[sample.target].append(thinned)

    def finish(self) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """`power_models`, `power_drivers` and `power_changes`."""
        for target, samples in self._thinned.items():
            if len(samples) > 1 and (pooled := _pooled(samples)):
                self._fit(pooled, self._related[target] > _MIN_RELATED_SHARE * len(samples))
        models, drivers = MODELS.from_rows(self._models), DRIVERS.from_rows(self._drivers)
        return (
            MODELS.conform(models),
            DRIVERS.conform(drivers),
            CHANGES.conform(CHANGES.from_rows(self._changes)),
        )

    def _find_change(self, sample: Sample, inputs: Values, names: list[str]) -> None:
        time = sample.time
        if len(time) < changes.MIN_READINGS or time[-1] - time[0] < changes.MIN_SECONDS * SECOND:
            return
        if change := changes.find_change(inputs, sample.rows[-1]):
            seconds = (len(time) - change.first) * float(np.median(np.diff(time))) / SECOND
            self._changes.append(
                {"trial": sample.trial, "entity": sample.entity, "target": sample.target, "seconds": seconds}
                | {"time": int(time[change.first]), "inputs": ", ".join(names)}
                | {"before_watts": change.before_watts, "after_watts": change.after_watts}
            )

    def _fit(self, sample: Sample, related: bool) -> None:
        line = fit_model(sample.rows)
        # The drivers and the power at rest come from the line, so a curve cannot rescue one that fails.
        fit = (related and line.r2 >= _MIN_R2 and fit_curve(sample.rows, line)) or line
        key = {"trial": sample.trial, "entity": sample.entity, "target": sample.target}
        used = np.flatnonzero(fit.coefficients)
        better = (fit.block_errors < fit.baseline_block_errors).sum()
        beats_mean = fit.mae <= _EXPLAINS * fit.baseline_mae and better > BLOCKS / 2 and fit.r2 >= _MIN_R2
        explains = bool(len(used) and related and beats_mean)
        mean = float(sample.rows[-1].mean())
        model = key | {
            "mae_watts": fit.mae,
            "baseline_mae_watts": fit.baseline_mae,
            "r2": fit.r2,
            "mae_standard_error_watts": fit.block_errors.std(ddof=1) / BLOCKS**0.5,
            "explains": explains,
            "n": len(sample.time),
            "mean_watts": mean,
            "form": "linear" if fit is line else "monotone",
            "linear_mae_watts": line.mae,
            "beats_shifted": related,
        }
        if explains:
            slopes, values, names = (
                fit.coefficients[used],
                sample.rows[used],
                [sample.inputs[i] for i in used],
            )
            quietest = sample.rows[-1].argpartition(lowest := int(_RARE * len(sample.time)))[: lowest + 1]
            # An activity that raises power, and was seen near zero, rests there. Anything else rests where it
            # is when power is lowest, so that nothing is extrapolated beyond the readings.
            activity = (fit.correlations[used] > 0) & ~np.isin(names, list(sample.levels))
            ceases = activity & (values.min(1) <= _NEAR_ZERO * np.ptp(values, axis=1))
            rest = np.where(ceases, values.min(1).clip(max=0), values[:, quietest].mean(1))
            model["idle_watts"] = idle = fit.intercept + slopes @ rest
            miss = abs(sample.rows[-1, quietest[-1]] - idle)
            # Levels alone say nothing of whether the hardware ever stopped working.
            stops = (rest <= 0).any() and (ceases == activity).all() and idle < mean
            model["idle_observed"] = bool(stops and miss <= _NEAR_REST * (mean - idle) + 2 * line.mae)
            terms = zip(names, slopes, rest, slopes * (values.mean(1) - rest), fit.shares[used], strict=True)
            self._drivers += [key | dict(zip(_TERM, term, strict=True)) for term in terms]
        self._models.append(model)
        if sample.entity is None or sample.target not in self.held_out:
            self.held_out[sample.target] = pl.DataFrame(
                {"measured": sample.rows[-1], "predicted": fit.predicted}
            )


def _pooled(samples: list[Sample]) -> Sample | None:
    """All samples in time order, with the inputs that most of them have."""
    counts = Counter(name for sample in samples for name in sample.inputs)
    needed, inputs = max(2, 0.8 * max(counts.values())), []
    for name, _ in counts.most_common():
        if len(having := [sample for sample in samples if name in sample.inputs]) >= needed:
            samples = having
            inputs.append(name)
    time = np.concatenate([sample.time for sample in samples])
    rows = np.hstack([sample.rows[[*map(sample.inputs.index, inputs), -1]] for sample in samples])
    if not inputs or len(time) < MIN_READINGS or np.ptp(rows[-1]) == 0:
        return None
    order = time.argsort(kind="stable")
    return Sample(None, None, samples[0].target, inputs, samples[0].levels, time[order], rows[:, order])
