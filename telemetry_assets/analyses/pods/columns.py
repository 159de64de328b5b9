"""Columns such as `latency_ms`, as the metrics of a pod or of a whole service. The trial's other series say which."""

import re
from typing import Any

from telemetry_assets.analyses.pods import names
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.catalogue.serving import LOAD_COLUMNS, load_metric
from telemetry_assets.units import parse_unit

Row = dict[str, Any]

_POWER = r"((node|system|server|total|wall)_)?(power(_(w|kw|watts))?|watts)"
_OF_SERVICE = {names.POD_THROUGHPUT: names.THROUGHPUT, names.LATENCY: names.SERVICE_LATENCY}
PATTERN = "(?i)^(" + "|".join([*(pattern for pattern, _ in LOAD_COLUMNS.values()), _POWER]) + ")$"


def _recognise(row: Row) -> Row | None:
    unit = parse_unit(row["unit"])
    base = unit.base if unit else None
    is_power = base == "W" and row["kind"] != "service" and re.fullmatch(_POWER, row["metric"], re.IGNORECASE)
    if quantity := names.NODE_POWER if is_power else load_metric(row["metric"], base):
        return row | {"quantity": quantity, "metric": quantity, "factor": unit.factor if unit else 1.0}
    return None


def adopt(columns: list[Row], known: list[Row]) -> list[Row]:
    """One trial's columns as rows of the catalogue's metrics, where `known` lacks those."""
    have = {row["quantity"] for row in known}
    found = [row for row in map(_recognise, columns) if row and row["quantity"] not in have]
    served = [row for row in found if row["quantity"] != names.NODE_POWER]
    # Many machines' latencies with no requests are more likely those of their disks or network.
    is_load = len({row["entity"] for row in served if row["kind"] == "node"}) < 2 or any(
        row["quantity"] == names.POD_THROUGHPUT for row in served
    )
    if have.isdisjoint(names.REQUESTS) and not (served and is_load):
        return []
    pods = {row["entity"] for row in known if row["kind"] == "pod"}
    adopted: dict[tuple[str, str], Row] = {}
    for row in found:
        quantity, entity = row["quantity"], row["entity"]
        if row["kind"] == "service":
            row["quantity"] = _OF_SERVICE.get(quantity, quantity)
        elif quantity in names.PERCENTILES or (pods and entity not in pods and quantity in _OF_SERVICE):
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
