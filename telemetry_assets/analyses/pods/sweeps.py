"""Sweeps: a workload measured at several values of its settings, with the knee and the value to choose."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.pods import labels, names
from telemetry_assets.analyses.pods.points import Point, Stay
from telemetry_assets.analyses.pods.scaling import Scaling
from telemetry_assets.analyses.pods.trace import MIN_SILENCE_STEPS, mean, stretches
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.words import count, listing

REPLICAS = "replicas"
# The knee is the smallest value whose throughput is within this share of the best.
KNEE_SHARE = 0.05
_DEFAULT_TARGET_FACTOR = 2
_JOULES_PER_KWH, _SECONDS_PER_HOUR = 3.6e6, 3600
# A mean time per token or per request is weighted by how many there were in each step.
_WEIGHTS = {names.INTER_TOKEN: names.TOKENS, names.FIRST_TOKEN: names.THROUGHPUT}


class Prices(NamedTuple):
    per_kwh: float | None = None
    per_gpu_hour: float | None = None
    currency: str = ""


@dataclass(eq=False)
class Option:
    """One measured combination of settings."""

    scaling: Scaling
    point: Point
    values: dict[str, float]

    def spelled(self, setting: str) -> str:
        return f"{self.values[setting]:.15g}"

    def mean(self, metric: str) -> float:
        if metric in _WEIGHTS and (weighted := self.point.weighted(metric, _WEIGHTS[metric])) > 0:
            return weighted
        return self.point.means[metric]

    @property
    def trials(self) -> list[str]:
        return [stay.trace.trial for stay in self.point.stays]


class Line(NamedTuple):
    """The options that differ in one setting alone, by its value. `name` states the other settings."""

    name: str
    setting: str
    options: list[Option]


@dataclass(eq=False)
class Sweep:
    """The options of one workload, from the smallest settings up. With one option, nothing was swept."""

    name: str
    options: list[Option]
    configured: PodSettings
    prices: Prices

    @cached_property
    def settings(self) -> list[str]:
        """Those that vary, the one with the most values first."""
        swept = labels.varying({name: str(value) for name, value in o.values.items()} for o in self.options)
        return sorted(swept, key=lambda name: (-len({o.values.get(name) for o in self.options}), name))

    @property
    def planned(self) -> bool:
        """Whether labels set what varies. Otherwise the counts are what an autoscaler or a rollout made them."""
        labelled = all(stay.trace.replicas for option in self.options for stay in option.point.stays)
        return labelled or self.settings != [REPLICAS]

    @cached_property
    def work(self) -> str:
        """What throughput counts. Tokens come first, since requests differ in length."""
        tokens, requests = (
            sum(o.mean(metric) > 0 for o in self.options) for metric in (names.TOKENS, names.THROUGHPUT)
        )
        return names.TOKENS if tokens >= requests else names.THROUGHPUT

    @cached_property
    def statistic(self) -> str | None:
        """The latency that the target is about. Without a mean latency, any other stands in for it."""
        asked = self.configured.latency_statistic
        for statistic in names.LATENCIES if asked == "mean" else [asked]:
            if any(option.mean(names.LATENCIES[statistic]) > 0 for option in self.options):
                return statistic
        return None

    @cached_property
    def given_target(self) -> float | None:
        targets, family = self.configured.latency_targets, self.options[0].scaling.workload.family
        return targets.get(self.name) or targets.get(family) or self.configured.latency_target

    @cached_property
    def target(self) -> float | None:
        """Only replicas have a default: a larger batch or load is meant to trade latency for throughput."""
        if self.statistic is None or self.given_target:
            return self.given_target if self.statistic else None
        if self.settings != [REPLICAS] or names.LATENCIES[self.statistic] in _WEIGHTS:
            return None
        return _DEFAULT_TARGET_FACTOR * next(each for o in self.options if (each := self.latency(o)) > 0)

    @cached_property
    def meter(self) -> str | None:
        """The widest of the meters that cover the most options, so that all are compared on one."""
        covered = {m: sum(o.point.metered(m) for o in self.options) for m in names.METERS}
        return max(covered, key=covered.__getitem__) if any(covered.values()) else None

    def rate(self, option: Option) -> float:
        return float(np.nan_to_num(option.mean(self.work)))

    def latency(self, option: Option) -> float:
        return option.mean(names.LATENCIES[self.statistic]) if self.statistic else math.nan

    def meets_target(self, option: Option) -> bool:
        return self.target is None or self.latency(option) <= self.target

    def joules(self, option: Option, work: str) -> float:
        """Per request or per token, idle draw included."""
        if self.meter is None or not option.point.metered(self.meter):
            return math.nan
        return option.point.ratio(self.meter, work)

    def cost(self, option: Option, work: str) -> float:
        """Of the energy and the GPU time of one request or token, as far as they have prices."""
        parts, rate = [], option.mean(work)
        if self.prices.per_kwh is not None and self.meter:
            parts.append(self.prices.per_kwh * self.joules(option, work) / _JOULES_PER_KWH)
        if self.prices.per_gpu_hour is not None and any(o.point.gpus for o in self.options):
            known = option.point.gpus and option.point.exclusive and rate > 0
            hours = option.point.gpus / rate / _SECONDS_PER_HOUR if known else math.nan
            parts.append(self.prices.per_gpu_hour * hours)
        return sum(parts) if parts else math.nan

    def knee_of(self, options: Sequence[Option]) -> Option | None:
        best = max(map(self.rate, options), default=0)
        return next((o for o in options if self.rate(o) >= (1 - KNEE_SHARE) * best > 0), None)

    def choose(self, options: Sequence[Option]) -> Option | None:
        """The knee of the options that meet the target. A line through the overall choice agrees with it."""
        if options is not self.options and self.recommended in options:
            return self.recommended
        return self.knee_of([option for option in options if self.meets_target(option)])

    @cached_property
    def recommended(self) -> Option | None:
        return self.choose(self.options)

    def describe(self, option: Option) -> str:
        """`2 replicas and batch=32`."""
        parts = [
            count(option.point.replicas, "replica") if name == REPLICAS else f"{name}={option.spelled(name)}"
            for name in self.settings or [REPLICAS]
            if name in option.values
        ]
        return listing(parts, len(parts))

    @cached_property
    def lines(self) -> list[Line]:
        """Settings that always change together make one line. An option on no line is a line by itself."""
        by_pattern: dict[tuple[int, ...], str] = {}
        for name in self.settings:
            values = [option.values.get(name) for option in self.options]
            by_pattern.setdefault(tuple(map(values.index, values)), name)
        free, lines = list(by_pattern.values()), []
        for setting in free:
            groups = defaultdict(list)
            for option in (o for o in self.options if setting in o.values):
                others = {n: option.spelled(n) for n in free if n != setting and n in option.values}
                workload = option.scaling.workload
                groups[labels.qualified(workload.family, workload.kind | others)].append(option)
            for name, own in groups.items():
                order = np.argsort([option.values[setting] for option in own])
                lines.append(Line(name, setting, [own[index] for index in order]))
        kept = [line for line in lines if len(line.options) > 1]
        for line in lines:
            if not any(line.options[0] in other.options for other in kept):
                kept.append(line)
        return kept


def _under_load(stay: Stay) -> Stay:
    """Leave out the wait before the load starts and after it ends, if it is longer than any pause between."""
    rates = stay.trace.series(names.TOKENS if names.TOKENS in stay.trace.shared else names.THROUGHPUT)
    working, steps = np.flatnonzero(rates > 0), stay.steps.copy()
    if working.size > 1:
        pause = max(MIN_SILENCE_STEPS, np.diff(working).max())
        for start, stop in stretches(~(rates > 0)):
            if stop - start >= pause and (start == 0 or stop == len(rates)):
                steps[start:stop] = False
    return stay._replace(steps=steps) if steps.any() else stay


def _options(scaling: Scaling) -> Iterator[Option]:
    workload = scaling.workload
    points, values = workload.sound, labels.settings_of(workload.labels)
    if values and not any(trace.replicas for trace in workload.traces):
        # In a sweep of something else, pods that start one after another are no sweep of replicas.
        points = sorted(points, key=lambda point: sum(stay.steps.sum() for stay in point.stays))[-1:]
    for point in points:
        loaded = Point(point.replicas, [_under_load(stay) for stay in point.stays])
        yield Option(scaling, loaded, {REPLICAS: point.replicas, **values})


def _smallest_first(options: list[Option]) -> list[Option]:
    """By replicas, and then by how far up its range each other setting is."""

    def size(option: Option) -> tuple[int, int]:
        smaller = (
            {o.values[name] for o in options if o.values.get(name, math.inf) < value}
            for name, value in option.values.items()
        )
        return option.point.replicas, sum(map(len, smaller))

    return sorted(options, key=size)


def find_sweeps(scalings: Sequence[Scaling], settings: PodSettings, prices: Prices) -> list[Sweep]:
    """One for each serving workload. Trials that differ in a label that is no amount are different workloads."""
    groups: dict[str, list[Option]] = defaultdict(list)
    for scaling in scalings:
        if (workload := scaling.workload).serves:
            groups[labels.qualified(workload.family, workload.kind)] += _options(scaling)
    sweeps = []
    for name, options in groups.items():
        measured = [option for option in options if not option.point.stays[0].trace.simulated]
        if options:
            sweep = Sweep(name, _smallest_first(measured or options), settings, prices)
            # A trial that states none of the swept settings, such as a warm-up, cannot be recommended.
            stated = [option for option in sweep.options if option.values.keys() & set(sweep.settings)]
            sweeps.append(replace(sweep, options=stated or sweep.options))
    return sweeps


def unlike_repeats(sweep: Sweep, ratio: float) -> list[str]:
    """Two trials with the same labels whose throughputs differ by more than a ratio, if there are any."""
    for option in sweep.options:
        rates = {s.trace.trial: mean(s.trace.series(sweep.work)[s.steps]) for s in option.point.stays}
        ranked = sorted((trial for trial, rate in rates.items() if rate > 0), key=rates.__getitem__)
        if ranked and rates[ranked[-1]] > ratio * rates[ranked[0]]:
            return [ranked[0], ranked[-1]]
    return []
