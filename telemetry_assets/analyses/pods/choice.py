"""Findings on which replica count to choose: for throughput, for a latency target, and for energy."""

from collections.abc import Sequence

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.contention import Saturation, surplus_cost
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.scaling import LATENCIES, Scaling
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.words import amount, count, duration, figure, percent

# More replicas gain nothing if they add under 5%, and under a quarter of their share of the count.
_NO_GAIN, _NO_GAIN_OF_LINEAR = 0.05, 0.25
_DEFAULT_TARGET_FACTOR = 2


def fewest_for_full_throughput(counts: Sequence[int], rates: Sequence[float]) -> int:
    """The index of the first count on which no larger one improves."""
    return next(
        index
        for index, (replicas, rate) in enumerate(zip(counts, rates, strict=True))
        if all(
            more / rate - 1 <= min(_NO_GAIN, _NO_GAIN_OF_LINEAR * (larger / replicas - 1))
            for larger, more in zip(counts[index:], rates[index:], strict=True)
        )
    )


def plateau_finding(workload: Workload, saturation: Saturation | None) -> Finding | None:
    """The measured count past which throughput was seen to gain nothing."""
    if len(points := workload.having(names.THROUGHPUT)) < 2:
        return None
    counts, throughputs = [p.replicas for p in points], [p.means[names.THROUGHPUT] for p in points]
    knee, last = points[fewest_for_full_throughput(counts, throughputs)], points[-1]
    if knee is last:
        return None
    before, after = knee.means[names.LATENCY], last.means[names.LATENCY]
    waits, speeds_up = after > (1 + _NO_GAIN) * before > 0, before > (1 + _NO_GAIN) * after > 0
    paid = ""
    if waits or speeds_up:
        paid = f", and latency goes from {duration(before)} to {duration(after)} ({figure(after / before, 2)} times)"
    if saturation:
        cause = f" The {saturation.resource} is the limit."
    elif waits:
        cause = " No measured resource is full: look for a lock, a pod's CPU limit or a service that the pods call."
    else:
        cause = " No measured resource is full, so the offered load may be the limit: test with more before cutting."
    advice = f"Run no more than {knee.counted} on this machine.{cause}"
    if speeds_up:
        advice = (
            "The offered load looks fixed, and more replicas answer it sooner: choose the count by latency."
        )
    # The saturation finding has then named this limit, or at least costed the replicas past it.
    repeats = saturation is not None and saturation.point.replicas <= knee.replicas
    costed = saturation is not None and saturation.point.replicas < last.replicas
    nearby = points[: points.index(knee) + 4][-8:]
    rates = ", ".join(f"{figure(p.means[names.THROUGHPUT])} at {p.replicas}" for p in nearby)
    return Finding(
        "throughput_plateau",
        "warning" if waits and not saturation else "info",
        workload.name,
        f"{workload.name} gains no throughput past {knee.counted}. At {last.replicas} it serves "
        f"{figure(last.means[names.THROUGHPUT])} requests per second against "
        f"{figure(knee.means[names.THROUGHPUT])}{paid}.",
        advice,
        f"Requests per second by measured count: {rates}.",
        key_figure=repeats,
        **surplus_cost(0 if speeds_up or costed else last.replicas - knee.replicas, last.replicas),
    )


def _options(scaling: Scaling, metric: str) -> dict[int, tuple[float, float, bool]]:
    """Latency, throughput and whether they were measured. A count between must pass at its interval's top."""
    points = scaling.workload.having(metric, names.THROUGHPUT)
    options = {}
    if points and {metric, names.THROUGHPUT} <= scaling.predictions.keys():
        latency, throughput = scaling.predictions[metric], scaling.predictions[names.THROUGHPUT]
        for between, slowest, rate in zip(scaling.counts, latency.high, throughput.value, strict=True):
            if points[0].replicas < between < points[-1].replicas:
                options[int(between)] = (float(slowest), float(rate), False)
    options |= {p.replicas: (p.means[metric], p.means[names.THROUGHPUT], True) for p in points}
    return dict(sorted(options.items()))


def target_finding(scaling: Scaling, settings: PodSettings, blind_timer: bool) -> Finding | None:
    name, statistic = scaling.workload.name, settings.latency_statistic
    options = _options(scaling, LATENCIES[statistic])
    given = settings.latency_targets.get(name) or settings.latency_target
    if not options or (not given and (blind_timer or len(options) < 2)):
        return None
    fewest = min(options)
    target = given or _DEFAULT_TARGET_FACTOR * options[fewest][0]
    goal = f"a {statistic} latency of {duration(target)}"
    within = [replicas for replicas, (latency, *_) in options.items() if latency <= target]
    if not within:
        quickest = min(options, key=lambda replicas: options[replicas][0])
        lowest = f"{duration(options[quickest][0])}, at {count(quickest, 'replica')}"
        message = f"No measured count of {name} meets {goal}. The lowest is {lowest}."
        advice = "Make a request cheaper, use a faster machine, or relax the target."
        evidence = f"Counts from {fewest} to {max(options)} were compared."
        return Finding("latency_target", "warning", name, message, advice, evidence)
    best = within[fewest_for_full_throughput(within, [options[replicas][1] for replicas in within])]
    latency, rate, measured = options[best]
    advice = f"Run {count(best, 'replica')}"
    advice += "." if measured else ", after one trial to confirm the prediction."
    if blind_timer:
        advice += " Fix the latency timer first: real requests take longer than it says."
    if best == max(options):
        advice += " It is the largest count measured, so a larger one may do better."
    evidence = "It is the fewest replicas that give the most throughput, of the "
    evidence += f"{count(len(within), 'count')} that meet the target."
    if not given:
        advice += " Set `pods.latency_target` to your own target."
        evidence += f" No target is set, so this one is twice the latency at {count(fewest, 'replica')}."
    return Finding(
        "latency_target",
        "info",
        name,
        f"Under {goal}, the best count for {name} is {best}: {figure(rate)} requests per second at "
        + (f"{duration(latency)}." if measured else f"up to {duration(latency)}, as predicted."),
        advice,
        evidence,
        confidence="low" if blind_timer else None if measured else "medium",
        key_figure=not given,
    )


def joules_per_request(workload: Workload) -> tuple[str, dict[int, float]]:
    """What was metered, and its energy per request by count. A meter that other workloads load is not used."""
    for metered, metric in (("node", names.NODE_POWER), ("GPU", names.GPU_POWER)):
        points = [
            p for p in workload.having(metric, names.THROUGHPUT) if all(s.trace.exclusive for s in p.stays)
        ]
        joules = {point.replicas: point.ratio(metric, names.THROUGHPUT) for point in points}
        if joules := {replicas: each for replicas, each in joules.items() if each > 0}:
            return metered, joules
    return "", {}


def energy_finding(workload: Workload) -> Finding | None:
    metered, joules = joules_per_request(workload)
    if not joules:
        return None
    best = next(n for n, each in joules.items() if each <= (1 + _NO_GAIN) * min(joules.values()))
    worst = max(joules, key=joules.__getitem__)
    excess = joules[worst] / joules[best] - 1
    if excess > _NO_GAIN:
        compared = f", and {percent(excess)} more at {worst}"
        advice = f"For the least energy, run {count(best, 'replica')}."
    elif len(joules) > 1:
        compared = ", and about the same at the other counts"
        advice = "Choose the count by latency and throughput."
    else:
        compared, advice = "", "Measure other counts to see which uses the least energy."
    return Finding(
        "energy_per_request",
        "info",
        workload.name,
        f"A {workload.name} request takes {amount(joules[best], 'J')} of {metered} energy at "
        f"{count(best, 'replica')}{compared}.",
        advice,
        f"Mean {metered} power, idle draw included, over mean throughput, at {count(len(joules), 'count')}.",
        key_figure=True,
    )
