"""Give each series its entity, so that what several exporters say of one thing lands on one name."""

import ipaddress
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from telemetry_assets.catalogue.identity import (
    ROLES,
    SCRAPE_LABELS,
    UNKNOWN,
    Identity,
    host_of,
    identify,
    is_address,
    role,
    without_port,
)
from telemetry_assets.catalogue.metric import Kind, Labels
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.schemas.tables import ENTITIES

_ON_A_HOST = ("gpu", "hwt", "lwp", "device", "pod", "service")
_HOSTLESS = ("queue", "nodegroup", "site")
_NOT_FACTS = SCRAPE_LABELS | {"le", "quantile", "mode"}


@dataclass(eq=False)
class Entity:
    trial: str
    kind: Kind
    name: str
    host: str = UNKNOWN
    cluster: str = UNKNOWN
    labels: dict[str, str] = field(default_factory=dict)


def _names_of_addresses(label_sets: Sequence[Labels]) -> dict[str, str]:
    """Where one exporter gives both an IP address and a host name, the address stands for that host."""
    names = defaultdict(set)
    for labels in label_sets:
        address, host = without_port(labels.get("instance", "")), host_of(labels)
        if address and host != address:
            names[address].add(host)
    return {
        a: hosts.pop()
        for a, hosts in names.items()
        if len(hosts) == 1 and is_address(a) and not ipaddress.ip_address(a).is_loopback
    }


def _host_rank(labels: Labels) -> int:
    return next((rank for rank, name in enumerate(ROLES["host"]) if labels.get(name)), len(ROLES["host"]))


def _facts(label_sets: Sequence[Labels]) -> dict[str, str]:
    values = defaultdict(set)
    for labels in label_sets:
        for name, value in labels.items():
            values[name].add(value)
    return {name: seen.pop() for name, seen in values.items() if len(seen) == 1 and name not in _NOT_FACTS}


def name_entities(series: Sequence[tuple[str, Kind, Labels]]) -> list[Entity]:
    """The entity of each (trial, kind, labels). Equal entities are the same object."""
    # Series of one entity often share their label object, so work once for each.
    distinct = {(trial, kind, id(labels)): labels for trial, kind, labels in series}
    aliases = _names_of_addresses(list(distinct.values()))
    hosts = {key: aliases.get(host := host_of(labels), host) for key, labels in distinct.items()}

    nodes = defaultdict(set)
    for (trial, kind, _), host in hosts.items():
        if kind in ("node", "hwt", "gpu") and host != UNKNOWN:
            nodes[trial].add(host)
    identities: dict[tuple[str, Kind, int], Identity] = {}
    scopes: dict[tuple[Kind, str], set[str]] = defaultdict(set)
    for key, labels in distinct.items():
        trial, kind, _ = key
        if hosts[key] == UNKNOWN and kind in _ON_A_HOST and len(nodes[trial]) == 1:
            (hosts[key],) = nodes[trial]
        identity = identities[key] = identify(kind, labels, hosts[key])
        scopes[kind, identity.name].update(filter(None, [identity.scope]))

    members = defaultdict(list)
    for key, (kind, name, scope) in identities.items():
        clash = len(scopes[kind, name]) > 1
        members[key[0], kind, f"{scope or UNKNOWN}/{name}" if clash else name].append(key)

    clusters: dict[str, set[str]] = defaultdict(set)
    for key, labels in distinct.items():
        clusters[hosts[key]].update(filter(None, [role(labels, "cluster")]))
    entity_of: dict[tuple[str, Kind, int], Entity] = {}
    for (trial, kind, name), keys in members.items():
        label_sets = [distinct[key] for key in keys]
        host = (
            UNKNOWN if kind in _HOSTLESS else min((_host_rank(distinct[key]), hosts[key]) for key in keys)[1]
        )
        cluster = min(filter(None, (role(labels, "cluster") for labels in label_sets)), default=UNKNOWN)
        if host != UNKNOWN and len(clusters[host]) > 1:
            host = f"{cluster}/{host}"
        entity_of |= dict.fromkeys(keys, Entity(trial, kind, name, host, cluster, _facts(label_sets)))
    return [entity_of[trial, kind, id(labels)] for trial, kind, labels in series]


def entity_table(entities: Sequence[Entity], spans: pl.LazyFrame) -> pl.DataFrame:
    """The entities with readings, and the hosts that only spans mention."""
    rows = [(e.trial, e.name, e.kind, e.host, e.cluster, encode_labels(e.labels)) for e in entities]
    worked = (
        spans.select("trial", "host")
        .unique()
        .select(
            "trial",
            entity="host",
            kind=pl.lit("node"),
            host="host",
            cluster=pl.lit(UNKNOWN),
            labels=pl.lit("{}"),
        )
    )
    both = pl.concat([pl.DataFrame(rows, ENTITIES.schema, orient="row"), worked.collect()])
    return both.unique(ENTITIES.key, keep="first", maintain_order=True)
