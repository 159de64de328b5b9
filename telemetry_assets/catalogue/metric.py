"""How the catalogue declares a metric and the source series that feed it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

import polars as pl

Kind = Literal["node", "hwt", "lwp", "gpu", "pod", "service", "queue", "nodegroup", "device", "site"]
Reading = Literal["gauge", "counter", "interval"]
Labels = Mapping[str, str]

# In `parts` or `keep`: every label that differs among an entity's series of one name, bar scrape labels.
VARYING = "*"
# In `parts` or `keep`: the raw series' own name.
NAME = "__name__"


class RawSeries(NamedTuple):
    """A series as a reader gave it. Label names are `folded`; `base_unit` is as in `units.Unit.base`."""

    name: str
    labels: Labels
    base_unit: str | None = None
    type: str | None = None
    format: str | None = None


@lru_cache(maxsize=65_536)
def folded(name: str) -> str:
    """Drop case and punctuation, so that `Power Draw`, `power.draw` and `POWER_DRAW` are one name."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name


@dataclass(frozen=True)
class Source:
    """One raw series name that feeds a metric.

    Series that reach the same entity and metric are copies (replicas, MIG instances, ranks): the best
    one is chosen, and the others only fill its gaps. Earlier sources of a metric are better than later ones.

    name: compared after `folded`. With `pattern`, a regular expression for the whole folded name, tried
        only on series that no exact name takes; the first pattern in the catalogue wins.
    scale: turns the source's usual unit into the metric's (for a counter or interval, per second).
        A unit that the file states replaces it; a stated unit of another dimension means no match.
    reading: a `counter` is differenced, and an `interval` amount divided by its interval.
    when: the source applies only where this holds.
    skip: where this holds the series is a known repeat, and stays in `raw_scrapes` alone.
    relabel: rewrites the labels before anything else looks at them.
    parts: labels whose series are combined, by the metric's `adds` rule.
    keep: labels that become qualifiers, as in `queue_used_gpus{flavor="a100"}`.
    prefer: orders copies, lowest first.
    family: names and orders, lowest first, the sets of series that describe the same events, such as two
        timers of one server's requests. An entity uses one family for all its metrics.
    share: the part of its entity that a series describes. Such parts are weighted by it, and added.
    maybe_percent: a ratio that some versions give as a percentage. The values decide.
    overshoot: the share by which a reading may pass the metric's highest value and be taken as that.
    convert: maps scaled gauge values, as an expression, to the metric's.
    missing_from: raw values from here up are codes for a missing value.
    shares_time: the counter divides the clock's time. Its reset is a reboot, and the interval has no such share.
    wraps_at: the raw values at which a counter may wrap; the lowest that the series stays under is taken.
    """

    name: str
    scale: float = 1.0
    reading: Reading = "gauge"
    pattern: bool = False
    when: Callable[[RawSeries], bool] | None = None
    skip: Callable[[RawSeries], bool] | None = None
    relabel: Callable[[RawSeries], Labels] | None = None
    parts: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    prefer: Callable[[RawSeries], int] | None = None
    family: Callable[[RawSeries], tuple[int, str]] | None = None
    share: Callable[[RawSeries], float | None] | None = None
    maybe_percent: bool = False
    overshoot: float = 0.0
    convert: Callable[[pl.Expr], pl.Expr] | None = None
    missing_from: float | None = None
    shares_time: bool = False
    wraps_at: Callable[[RawSeries], float | tuple[float, ...] | None] | None = None


@dataclass(frozen=True)
class Derivation:
    """Computes a metric from others, for entities that have no direct reading of it.

    `compute` gets every signal of the `needs` quantities for some whole hosts, sorted by series and time,
    with the columns series, trial, entity, kind, host, quantity, qualifiers, time, value and
    interval_seconds. It returns trial, entity, time, value and interval_seconds. A derivation may need
    a derived metric that comes before it in the catalogue.
    """

    needs: tuple[str, ...]
    compute: Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True, eq=False)
class Metric:
    """A known quantity.

    label: its name in words, for axes. unit: as `units.parse_unit` spells it, or words such as `cores`.
    low, high: the valid range. A reading outside is rejected, never clipped.
    adds: how parts combine, and how entities combine on their host.
    bookkeeping: a limit, code or identity, which profiles, correlations and clusters leave out.
    """

    name: str
    kind: Kind
    label: str
    unit: str
    description: str
    sources: tuple[Source, ...] = ()
    low: float | None = 0.0
    high: float | None = None
    adds: Literal["sum", "mean", "max"] = "sum"
    bookkeeping: bool = False
    derivation: Derivation | None = None

    @property
    def axis(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label


# A metric's name starts with its entity's kind and ends with its unit. The first suffix that fits wins.
_KINDS: dict[str, Kind] = {kind: kind for kind in get_args(Kind)}
_KINDS |= {"local": "queue", "disk": "device", "network": "device", "infiniband": "device"}
_UNITS = {
    "_bytes_per_second": "B/s",
    "_per_second": "1/s",
    "_seconds": "s",
    "_bytes": "B",
    "_percent": "%",
    "_watts": "W",
    "_hertz": "Hz",
    "_celsius": "°C",
    "_cores": "cores",
    "_gpus": "GPUs",
    "_workloads": "workloads",
}


def define(name: str, label: str, description: str, *sources: Source, **options: Any) -> Metric:
    """A metric whose kind and unit follow from its name, unless `options` give them. The default kind is node."""
    kind = _KINDS.get(name.partition("_")[0], "node")
    unit = next((unit for suffix, unit in _UNITS.items() if name.endswith(suffix)), "")
    options = {"kind": kind, "unit": unit} | options
    return Metric(name=name, label=label, description=description, sources=sources, **options)
