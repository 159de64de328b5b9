"""Columns such as `latency_ms`, which are a server's only where the trial is known to measure one.

The catalogue leaves them alone, since elsewhere they may be of a disk or a network.
"""

import re
from typing import Any

from telemetry_assets.analyses.pods import names
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.units import parse_unit

Row = dict[str, Any]

_LATENCY = r"((request|e2e|inference)_)?(latency|response_time)"
_TIME_UNIT = r"(_(s|sec|seconds|ms|us))?"
_PER_SECOND = r"(per_)?(s|sec|second)"
# Each quantity's column names, and the unit that a column must be convertible to.
_COLUMNS = {
    names.POD_THROUGHPUT: (
        rf"rps|qps|(requests?|reqs?|queries|inferences)_{_PER_SECOND}"
        rf"|(requests?_)?throughput(_(rps|qps|(reqs?_|requests_)?{_PER_SECOND}))?",
        None,
    ),
    names.LATENCY: (rf"((mean|avg)_)?{_LATENCY}(_(mean|avg))?{_TIME_UNIT}", "s"),
    **{
        name: (rf"({rank}(_{_LATENCY})?|{_LATENCY}_{rank}){_TIME_UNIT}", "s")
        for name in names.PERCENTILES
        for rank in [name.split("_")[2]]
    },
    names.NODE_POWER: (r"((node|system|server|total|wall)_)?(power(_(w|kw|watts))?|watts)", "W"),
}
_OF_SERVICE = {names.POD_THROUGHPUT: names.THROUGHPUT, names.LATENCY: names.SERVICE_LATENCY}
PATTERN = "(?i)^(" + "|".join(pattern for pattern, _ in _COLUMNS.values()) + ")$"


def _recognise(row: Row) -> Row | None:
    unit = parse_unit(row["unit"])
    for quantity, (pattern, base) in _COLUMNS.items():
        # A throughput that states a unit is of bytes or the like.
        if re.fullmatch(pattern, row["metric"], re.IGNORECASE) and (unit.base if unit else None) == base:
            return row | {"quantity": quantity, "metric": quantity, "factor": unit.factor if unit else 1.0}
    return None


def adopt(columns: list[Row], known: list[Row], swept: bool) -> list[Row]:
    """One trial's columns as rows of the catalogue's metrics, where `known` lacks those."""
    have = {row["quantity"] for row in known}
    found = [row for row in map(_recognise, columns) if row and row["quantity"] not in have]
    serves = not have.isdisjoint(names.REQUESTS)
    if not serves and not (swept and any(row["quantity"] == names.POD_THROUGHPUT for row in found)):
        return []
    pods = {row["entity"] for row in known if row["kind"] == "pod"}
    adopted: dict[tuple[str, str], Row] = {}
    for row in found:
        quantity, entity = row["quantity"], row["entity"]
        if quantity in names.PERCENTILES or (pods and entity not in pods and quantity in _OF_SERVICE):
            # Beside pods, a table of another machine is the load generator's, and speaks of them all.
            row |= {
                "kind": "service",
                "entity": names.workload_of(entity, {}) if row["kind"] == "pod" else names.UNNAMED,
                "quantity": _OF_SERVICE.get(quantity, quantity),
            }
        elif quantity in names.OWN:
            row |= {"kind": "pod", "entity": names.SERVER if entity == UNKNOWN else entity}
        # Two columns of one meaning, such as `rps` and `qps`, are not added.
        adopted.setdefault((entity, quantity), row)
    return list(adopted.values())
