"""The one finding that says which settings to run a workload with."""

import math
from collections.abc import Iterator
from itertools import pairwise

from telemetry_assets.analyses.pods import contention, faults, names
from telemetry_assets.analyses.pods.sweeps import KNEE_SHARE, REPLICAS, Line, Option, Sweep
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.words import amount, count, duration, figure, listing, percent

# Throughput still grows if a step brings this part of the gain that would be in proportion to it.
_MIN_GROWTH = 0.25
# A latency this many times another's is clearly longer.
_SLOWER = 1.1
_MAX_LISTED = 8

UNITS = {names.TOKENS: "token", names.THROUGHPUT: "request"}
LATENCY_WORDS = {
    **{statistic: f"{statistic} latency" for statistic in names.LATENCIES},
    "inter_token": "mean inter-token latency",
    "first_token": "mean time to first token",
}


def performance(sweep: Sweep, option: Option) -> str:
    """`8,187 tokens per second at a mean latency of 0.2 s`."""
    parts = []
    if rate := sweep.rate(option):
        parts.append(f"{figure(rate)} {UNITS[sweep.work]}s per second")
    if sweep.statistic and sweep.latency(option) > 0:
        parts.append(f"a {LATENCY_WORDS[sweep.statistic]} of {duration(sweep.latency(option))}")
    return " at ".join(parts)


def _against(sweep: Sweep, other: Option, chosen: Option) -> str:
    change = sweep.rate(other) / sweep.rate(chosen) - 1
    size = f"{figure(1 + change)} times as much" if change >= 1 else f"{percent(abs(change))} "
    size += "" if change >= 1 else "more" if change > 0 else "less"
    latency = f", at {duration(sweep.latency(other))}" if sweep.latency(other) > 0 else ""
    return f"with {sweep.describe(other)} it serves {size if abs(change) >= 0.01 else 'the same'}{latency}"


def _comparison(sweep: Sweep, chosen: Option) -> str:
    """The smallest and the largest option against the chosen one, or the fastest where the target rules it out."""
    knee = sweep.knee_of(sweep.options)
    above = (
        knee if knee and not sweep.meets_target(knee) and knee is not sweep.options[0] else sweep.options[-1]
    )
    others = [_against(sweep, option, chosen) for option in (sweep.options[0], above) if option is not chosen]
    text = "; ".join(others)
    return f"{text[0].upper()}{text[1:]}."


def _still_grows(sweep: Sweep, line: Line) -> bool:
    before, last = line.options[-2:]
    if not (sweep.rate(before) and before.values[line.setting]):
        return sweep.rate(last) > sweep.rate(before)
    step = last.values[line.setting] / before.values[line.setting] - 1
    gain = sweep.rate(last) / max(map(sweep.rate, line.options[:-1])) - 1
    return gain > min(KNEE_SHARE, _MIN_GROWTH * step)


def _untried_count(sweep: Sweep, chosen: Option) -> Iterator[str]:
    """A count between two measured ones that the model expects to do better, at the top of its interval."""
    scaling, metric = chosen.scaling, names.LATENCIES[sweep.statistic or "mean"]
    if not (sweep.target and {metric, names.THROUGHPUT} <= scaling.predictions.keys()):
        return
    between = {
        replicas: scaling.at(names.THROUGHPUT, replicas)
        for below, above in pairwise(scaling.workload.having(metric, names.THROUGHPUT))
        for replicas in range(below.replicas + 1, above.replicas)
        if scaling.interval(metric, replicas)[1] <= sweep.target
    }
    best = max(between.values(), default=0)
    if (1 - KNEE_SHARE) * best > chosen.mean(names.THROUGHPUT):
        replicas = next(n for n, rate in between.items() if rate >= (1 - KNEE_SHARE) * best)
        yield (
            f"A trial at {count(replicas, 'replica')} is worth running: the model expects "
            f"{figure(between[replicas])} requests per second within the target."
        )


def _limit(sweep: Sweep, chosen: Option) -> tuple[str, str]:
    """Advice on what keeps the workload from serving more, and the evidence for it."""
    lines = [line for line in sweep.lines if chosen in line.options and len(line.options) > 1]
    if growing := [line for line in lines if _still_grows(sweep, line)]:
        if not (open_ended := [line for line in growing if sweep.meets_target(line.options[-1])]):
            return "The latency target is the limit: throughput goes on growing past it.", ""
        more = ["more replicas" if n == REPLICAS else f"a larger {n}" for _, n, _ in open_ended]
        advice = f"Throughput still grows at the largest value measured, so try {listing(more, joint='or')}."
        return advice, contention.headroom(chosen.scaling)
    best = max(sweep.options, key=sweep.rate)
    # Past the knee the same resource is at least as full, and may show it more clearly.
    flat = sweep.options[sweep.options.index(sweep.knee_of(sweep.options) or best) :]
    for option in (o for o in flat if sweep.rate(o) >= (1 - KNEE_SHARE) * sweep.rate(best)):
        for resource, sign in contention.signs(option.point, option.scaling.machine):
            if resource != "GPU" or not option.scaling.workload.adds_gpus:
                advice = f"The {resource} is the limit: to serve more, {contention.FIXES[resource]}."
                return advice, f"With {sweep.describe(option)} the {resource} {sign}."
    latency, last = sweep.latency(chosen), sweep.latency(sweep.options[-1])
    if latency > _SLOWER * last:
        return "The offered load looks fixed, and larger values answer it sooner: choose by latency.", ""
    if (waiting := best.mean(names.WAITING)) >= 1:
        evidence = f"With {sweep.describe(best)}, {figure(waiting)} requests wait per server on average."
        return "Requests queue at the best throughput, so the server is the limit and not the load.", evidence
    if last > _SLOWER * latency:
        return "No measured resource is full: look for a lock, a CPU limit or a service that it calls.", ""
    return "No measured resource is full, so the offered load may be the limit: test with more first.", ""


def _energy(sweep: Sweep, chosen: Option) -> str:
    joules = {o: each for o in sweep.options if (each := sweep.joules(o, sweep.work)) > 0}
    if sweep.meter is None or chosen not in joules:
        return ""
    text = f"A {UNITS[sweep.work]} takes {amount(joules[chosen], 'J')} of {names.METERS[sweep.meter]} energy"
    if (cost := sweep.cost(chosen, sweep.work)) > 0:
        text += f", and a million cost {amount(1e6 * cost, sweep.prices.currency)}"
    # The cheapest option matters most. Where this is it, the dearest shows what it saves.
    for other in (min(joules, key=joules.__getitem__), max(joules, key=joules.__getitem__)):
        if abs(math.log(joules[other] / joules[chosen])) > math.log1p(2 * KNEE_SHARE):
            return f"{text}; with {sweep.describe(other)} it takes {amount(joules[other], 'J')}."
    return f"{text}."


def _target_advice(sweep: Sweep) -> Iterator[str]:
    asked = sweep.configured.latency_statistic
    if sweep.statistic is None:
        if sweep.given_target:
            yield f"There is no {LATENCY_WORDS[asked]}, so the target was not checked."
    elif not sweep.given_target:
        default = "The target is twice the latency at the fewest replicas" if sweep.target else ""
        yield f"{default or 'No latency target is set'}: set yours with `pods.latency_target`."
    elif sweep.statistic != asked:
        yield f"There is no mean request latency, so the target was applied to the {LATENCY_WORDS[sweep.statistic]}."


def _measured(sweep: Sweep, chosen: Option) -> str:
    first = max(0, min(sweep.options.index(chosen) - _MAX_LISTED // 2, len(sweep.options) - _MAX_LISTED))
    rates = [f"{figure(sweep.rate(o))} with {sweep.describe(o)}" for o in sweep.options[first:][:_MAX_LISTED]]
    among = " among those that meet the target" if sweep.target else ""
    return (
        f"Of {count(len(sweep.options), 'measured setting')}, it is the smallest within {percent(KNEE_SHARE)} of "
        f"the best throughput{among}. {UNITS[sweep.work].capitalize()}s per second: {', '.join(rates)}."
    )


def _missed_target(sweep: Sweep) -> Finding | None:
    timed = [option for option in sweep.options if sweep.latency(option) > 0]
    if not (sweep.target and sweep.statistic and timed) or any(map(sweep.meets_target, timed)):
        return None
    quickest = min(timed, key=sweep.latency)
    return Finding(
        "latency_target",
        "warning",
        sweep.name,
        f"No measured setting of {sweep.name} meets a {LATENCY_WORDS[sweep.statistic]} of "
        f"{duration(sweep.target)}. The lowest is {duration(sweep.latency(quickest))}, with "
        f"{sweep.describe(quickest)}.",
        " ".join(
            ("Make a request cheaper, use a faster machine, or relax the target.", *_target_advice(sweep))
        ),
        f"The target was held against {count(len(timed), 'measured setting')}.",
    )


def recommendation(sweep: Sweep) -> Finding | None:
    chosen = sweep.recommended
    if chosen is None or len(sweep.options) < 2:
        return _missed_target(sweep)
    limit, sign = _limit(sweep, chosen)
    advice = [limit, *_untried_count(sweep, chosen), *_target_advice(sweep)]
    workload = chosen.scaling.workload
    saturated = contention.find_saturation(workload, chosen.scaling.machine) is not None
    if blind_timer := faults.timer_finding(workload, saturated) is not None:
        advice.insert(0, "Fix the latency timer first: real requests take longer than it says.")
    if observed := not sweep.planned:
        advice.append("These counts were not set by trial labels, so the load may have changed with them.")
    within = f", within the target of {duration(sweep.target)}" if sweep.target else ""
    return Finding(
        "recommended_setting",
        "info",
        sweep.name,
        f"Run {sweep.name} with {sweep.describe(chosen)}: {performance(sweep, chosen)}{within}. "
        f"{_comparison(sweep, chosen)}",
        " ".join(advice),
        " ".join(filter(None, (_measured(sweep, chosen), sign, _energy(sweep, chosen)))),
        confidence="low" if blind_timer or observed else None,
    )


def energy_figure(sweep: Sweep) -> Finding | None:
    """For a workload that was run one way. A recommendation states the energy itself."""
    if len(sweep.options) > 1 or not (text := _energy(sweep, sweep.options[0])):
        return None
    return Finding(
        "energy_per_request",
        "info",
        sweep.name,
        f"{sweep.name} serves {performance(sweep, sweep.options[0])}. {text}",
        "To compare settings, run a trial of each in folders named like `batch=32` or `replicas=2`.",
        "Mean power, idle draw included, over mean throughput.",
        key_figure=True,
    )
