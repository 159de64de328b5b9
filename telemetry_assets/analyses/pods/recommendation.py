"""The one finding that says which settings to run a workload with."""

import math
from collections.abc import Iterator
from itertools import pairwise

from telemetry_assets.analyses.pods import contention, faults, names
from telemetry_assets.analyses.pods.sweeps import KNEE_SHARE, REPLICAS, Option, Sweep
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


def _change(ratio: float) -> str:
    if ratio >= 2:
        return f"{figure(ratio, 2)} times as much"
    return (
        "the same"
        if abs(ratio - 1) < 0.01
        else f"{percent(abs(ratio - 1))} {'more' if ratio > 1 else 'less'}"
    )


def _comparison(sweep: Sweep, chosen: Option) -> Iterator[str]:
    """Against the smallest option, and against the largest or the knee that the target rules out."""
    smallest, knee = sweep.options[0], sweep.knee_of(sweep.options)
    if smallest is not chosen and sweep.rate(smallest):
        change = _change(sweep.rate(chosen) / sweep.rate(smallest))
        yield f"That is {change} {'than' if '%' in change else 'as'} with {sweep.describe(smallest)}."
    larger = knee if knee and knee not in (smallest, chosen) else sweep.options[-1]
    if larger is not chosen:
        latency = f", at {duration(sweep.latency(larger))}" if sweep.latency(larger) > 0 else ""
        change = _change(sweep.rate(larger) / sweep.rate(chosen)) if sweep.rate(larger) else "nothing"
        yield f"With {sweep.describe(larger)} it serves {change}{latency}."


def _still_growing(sweep: Sweep, chosen: Option, enough: float) -> str:
    """Advice to go further, where the last step gained `enough`, or a good part of what a small step could."""
    further = []
    for _, setting, options in sweep.lines:
        if chosen in options and len(options) > 1 and sweep.meets_target(options[-1]):
            before, last = (option.values[setting] for option in options[-2:])
            wanted = min(enough, _MIN_GROWTH * (last / before - 1)) if before else enough
            if sweep.rate(options[-1]) > (1 + wanted) * max(map(sweep.rate, options[:-1])):
                further.append("more replicas" if setting == REPLICAS else f"a larger value of {setting}")
    advice = f"Throughput still grows at the largest value measured, so try {listing(further, joint='or')}."
    return advice if further else ""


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


def _full_resource(sweep: Sweep, plateau: list[Option]) -> tuple[str, str] | None:
    for option in plateau:
        for resource, sign in contention.signs(option.point, option.scaling.machine):
            if resource != "GPU" or not option.scaling.workload.adds_gpus:
                advice = f"The {resource} is the limit: to serve more, {contention.FIXES[resource]}."
                return advice, f"With {sweep.describe(option)} the {resource} {sign}."
    return None


def _limit(sweep: Sweep, chosen: Option) -> tuple[str, str]:
    """Advice on what keeps the workload from serving more, and the evidence for it."""
    best = max(sweep.options, key=sweep.rate)
    plateau = [
        option for option in sweep.options if sweep.rate(option) >= (1 - KNEE_SHARE) * sweep.rate(best)
    ]
    if chosen not in plateau:
        advice, sign = _full_resource(sweep, plateau) or ("", "")
        return f"The settings that serve more miss the latency target. {advice}".strip(), sign
    if advice := _still_growing(sweep, chosen, _MIN_GROWTH):
        return advice, contention.headroom(chosen.scaling)
    first, last = sweep.latency(plateau[0]), sweep.latency(plateau[-1])
    if first > _SLOWER * last and not _full_resource(sweep, plateau[-1:]):
        return "The offered load looks fixed, and larger values answer it sooner: choose by latency.", ""
    if full := _full_resource(sweep, plateau):
        return full
    if advice := _still_growing(sweep, chosen, KNEE_SHARE):
        return advice, contention.headroom(chosen.scaling)
    if (waiting := best.mean(names.WAITING)) >= 1:
        return (
            "Requests queue even at the best throughput, so serving more takes another setting or more hardware.",
            f"With {sweep.describe(best)}, {figure(waiting)} requests wait per server on average.",
        )
    if sweep.latency(sweep.options[-1]) > _SLOWER * first or sweep.options[-1] not in plateau:
        return (
            "No measured resource is full: look for errors, a lock, a CPU limit or a service that it calls.",
            "",
        )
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
    verdict = f"Run {sweep.name} with {sweep.describe(chosen)}: {performance(sweep, chosen)}{within}."
    return Finding(
        "recommended_setting",
        "info",
        sweep.name,
        " ".join((verdict, *_comparison(sweep, chosen))),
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
