"""What only the values can tell about an entity's series of one quantity: which are one, and which is a sum."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from telemetry_assets.catalogue.identity import ROLES, SCRAPE_LABELS, names_a_sum
from telemetry_assets.catalogue.metric import VARYING, folded
from telemetry_assets.signals.plan import Link, Signal
from telemetry_assets.signals.traces import Trace, combine, values_at
from telemetry_assets.units import parse_unit

# Sensors that are read in turn change over at every reading; a label such as a phase does so less often.
_MAX_CHANGEOVERS = 0.6
# Where one phase follows another, the next reading comes a whole step later. Another sensor's falls between.
_MIN_CHANGEOVER_STEP = 0.75
# These name different things, even if one ends before the next begins.
_NEVER_CHANGING = {"le", "quantile", "pid", *ROLES["device"]}
_SUM_TOLERANCE = 0.02
_MIN_NAMED_SUM = 0.9
_MIN_READINGS = 5
# Two readings of one counter, a moment apart, differ by less than this share of a step's increase.
_MIRROR_TOLERANCE = 0.01


def _changing_labels(signals: Sequence[Signal], raw: Mapping[int, Trace]) -> set[str]:
    links = [(signal, link) for signal in signals for link in signal.links]
    times = [raw[link.raw_series].time for _, link in links]
    # In Prometheus, a counter with other labels is another counter.
    counters = any(
        link.match.reading == "counter" and (link.match.raw.format or "").startswith("prometheus")
        for _, link in links
    )
    described = all(VARYING in link.match.source.keep for _, link in links)
    if counters or not described or len({own[0] for own in times}) == 1:
        return set()
    time = np.concatenate(times)
    order = np.argsort(time, kind="stable")
    steps, owner = np.diff(time[order]), np.repeat(np.arange(len(links)), list(map(len, times)))[order]
    changing = set()
    for label in {label for signal in signals for label in signal.qualifiers} - _NEVER_CHANGING:
        codes = np.unique([signal.qualifiers.get(label, "") for signal, _ in links], return_inverse=True)[1]
        changes = np.diff(codes[owner]) != 0
        within = steps[~changes & (steps > 0)]
        if changes.any() and len(within) and steps[changes].all() and changes.mean() <= _MAX_CHANGEOVERS:
            usual = np.median(within)
            if steps[changes].clip(max=usual).mean() >= _MIN_CHANGEOVER_STEP * usual:
                changing.add(label)
    return changing


def without_changing_labels(
    signals: Sequence[Signal], raw: Mapping[int, Trace]
) -> tuple[Sequence[Signal], dict[int, Trace]]:
    """Join the signals that a label such as `phase` has cut apart. Also gives the raw series, joined."""
    if len(signals) < 2 or not (changing := _changing_labels(signals, raw)):
        return signals, {}
    pieces: dict[tuple[tuple[str, str], ...], dict[object, list[Link]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for signal in signals:
        rest = tuple(pair for pair in signal.qualifiers.items() if pair[0] not in changing)
        for link in signal.links:
            series = link.match.raw
            part = tuple(label for label in link.part if label.partition("=")[0] not in changing)
            key = (series.name, series.format, link.match.scale, part, *map(series.labels.get, SCRAPE_LABELS))
            pieces[rest][key].append(link._replace(part=part))
    joined, whole = {}, []
    for rest, by_series in pieces.items():
        for links in by_series.values():
            own = [raw[link.raw_series] for link in links]
            time, first = np.unique(np.concatenate([trace.time for trace in own]), return_index=True)
            joined[links[0].raw_series] = Trace(time, np.concatenate([trace.value for trace in own])[first])
        firsts = [links[0] for links in by_series.values()]
        whole.append(replace(signals[0], qualifiers=dict(rest), links=firsts))
    return whole, joined


def _mirrors(first: Trace, second: Trace) -> bool:
    """Equal counters under a perfectly steady load prove nothing: any two that start together stay equal."""
    if len(first) < 3 or not np.array_equal(first.time, second.time):
        return False
    increase, apart = np.diff(first.value), np.abs(first.value - second.value)
    evidence = apart.any() or not np.allclose(increase, increase[0])
    return bool(evidence and np.quantile(apart, 0.9) < _MIRROR_TOLERANCE * np.median(np.abs(increase)))


def with_mirrors_as_copies(links: Sequence[Link], raw: Mapping[int, Trace]) -> Sequence[Link]:
    """The dies of one package can each show its RAPL counter. Two sockets' counters never keep in step."""
    if len(links) < 2 or not any(link.match.source.wraps_at for link in links):
        return links
    kept: list[Link] = []
    for link in links:
        rivals = (other for other in kept if other.match.rank == link.match.rank and other.part != link.part)
        twins = (other for other in rivals if _mirrors(raw[other.raw_series], raw[link.raw_series]))
        is_raw_counter = link.match.source.wraps_at and link.match.reading == "counter"
        kept.append(link._replace(part=next(twins, link).part) if is_raw_counter else link)
    return kept


def adds_up(whole: Trace, parts: Sequence[Trace], named_apart: bool) -> bool:
    """Whether a trace is the sum of others, reading by reading.

    It must rise and fall with them. Steady readings may agree by chance, so those count only if the whole
    is `named_apart` from its parts.
    """
    means = [part.value.mean() for part in parts]
    if sum(mean > 0 for mean in means) < 2 or not np.isclose(whole.value.mean(), sum(means), rtol=0.1):
        return False
    total = combine(parts, "sum")
    error = whole.value - values_at(whole, total) if len(total) else np.empty(0)
    error = error[~np.isnan(error)]
    if len(error) < _MIN_READINGS:
        return False
    level, spread = whole.value.mean(), whole.value.std()
    if spread <= 1e-6 * level:
        return named_apart and bool(np.abs(error).max() <= 1e-6 * level)
    return bool(abs(error.mean()) <= _SUM_TOLERANCE * level and 3 * error.std() < spread)


def find_sum(names: Sequence[str], traces: Sequence[Trace]) -> int | None:
    """Which of some traces is the sum of the others, by its name or by its values."""
    means = [trace.value.mean() for trace in traces]
    named = [index for index, name in enumerate(names) if names_a_sum(name)]
    index = int(np.argmax(means))
    # A name such as `cpu_total` may be the sum of only some of them, so its values must bear it out.
    plainly_named = named == [index] and len(folded(names[index]).split("_")) == 1
    if plainly_named and means[index] >= _MIN_NAMED_SUM * (sum(means) - means[index]):
        return index
    unnumbered = [own for own, name in enumerate(names) if not any(map(str.isdecimal, name))]
    others = [*traces[:index], *traces[index + 1 :]]
    return index if adds_up(traces[index], others, [index] in (named, unnumbered)) else None


def without_parts_of_sums(made: Sequence[tuple[Signal, Trace]], warnings: list[str]) -> dict[int, Signal]:
    """The signals to keep, by position. Where one is the sum of others, it stands for them all."""
    kept = {index: signal for index, (signal, _) in enumerate(made)}
    if len(made) < 2 or not _is_additive(made[0][0]):
        return kept
    for label in sorted({label for signal in kept.values() for label in signal.qualifiers}):
        alike = defaultdict(list)
        for index, signal in kept.items():
            alike[tuple(pair for pair in signal.qualifiers.items() if pair[0] != label)].append(index)
        for rest, members in alike.items():
            names = [kept[index].qualifiers.get(label, "") for index in members]
            if len(members) < 2 or (found := find_sum(names, [made[i][1] for i in members])) is None:
                continue
            whole = kept[members[found]]
            if not names_a_sum(names[found]):
                warnings.append(
                    f"{whole.name} of {whole.entity.name} equals the sum over the other values of {label}, "
                    "so it is used in their place."
                )
            kept = {index: signal for index, signal in kept.items() if index not in members}
            kept[members[found]] = replace(whole, qualifiers=dict(rest))
    return dict(sorted(kept.items()))


def _is_additive(signal: Signal) -> bool:
    """Power, or a known quantity that adds up, and that only a table's own labels have split."""
    unit = parse_unit(signal.metric.unit)
    adds = signal.metric.adds == "sum" if signal.known else bool(unit and unit.base == "W")
    return adds and VARYING in signal.links[0].match.source.keep
