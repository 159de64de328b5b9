"""Give each series its entity, so that what several exporters say of one thing lands on one name."""

import ipaddress
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from telemetry_assets.catalogue.identity import (
    HOSTLESS_KINDS,
    ROLES,
    SCRAPE_LABELS,
    UNKNOWN,
    Identity,
    host_label,
    host_of,
    identify,
    is_address,
    is_further_partition,
    role,
    without_port,
)
from telemetry_assets.catalogue.metric import Kind, Labels
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.schemas.tables import ENTITIES

_ON_A_HOST = ("gpu", "hwt", "lwp", "device", "pod", "service")
# A trial, a kind and the identity of a set of labels.
_Key = tuple[str, Kind, int]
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


def _host_aliases(label_sets: Sequence[Labels]) -> dict[str, str]:
    """One name for each host: no address where it has a name, and one spelling of `ALPHA` and `alpha`."""
    aliases = _names_of_addresses(label_sets)
    # Only `node_uname_info` has the kernel's name for a machine, which must not become a second one.
    unames = [labels for labels in label_sets if {"sysname", "instance"} <= labels.keys()]
    hosts = {host_of(labels) for labels in label_sets if not {"sysname", "instance"} <= labels.keys()}
    pairs = {(without_port(labels["instance"]), host_of(labels)) for labels in unames}
    uses = Counter(name for pair in pairs for name in set(pair))
    for scraped, own in pairs:
        if scraped not in aliases and uses[scraped] == 1 and own in hosts and uses[own] == 1:
            aliases[scraped] = own
        elif scraped not in aliases and own not in hosts and uses[own] == 1:
            aliases[own] = scraped
    named = {host: aliases.get(host, host) for host in {*hosts, *uses}}
    spelling = {name.casefold(): name for name in sorted(named.values())}
    return {host: spelling[name.casefold()] for host, name in named.items()}


def _card_labels(gpus: dict[_Key, Labels], hosts: dict[_Key, str]) -> dict[_Key, Labels]:
    """The labels that identify each series' card.

    A UUID may lack its prefix, and the partitions of an AMD card share only a serial number.
    """

    def bare(uuid: str) -> str:
        return uuid.casefold().removeprefix("gpu-")

    uuids = {key: role(labels, "gpu_uuid") or "" for key, labels in gpus.items()}
    spelling = {bare(uuid): uuid for uuid in sorted(set(uuids.values()), key=lambda uuid: (len(uuid), uuid))}
    cards = {key: {**labels, "gpu_uuid": spelling[bare(uuids[key])]} for key, labels in gpus.items()}
    serials = {
        key: (hosts[key], card["serial_number"]) for key, card in cards.items() if card.get("serial_number")
    }
    firsts = {serial: cards[key] for key, serial in serials.items() if not is_further_partition(cards[key])}
    further = {key: serial for key, serial in serials.items() if is_further_partition(cards[key])}
    return {**cards, **{key: firsts[serial] for key, serial in further.items() if serial in firsts}}


def _host_rank(labels: Labels) -> int:
    label = host_label(labels)
    return ROLES["host"].index(label) if label else len(ROLES["host"])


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
    aliases = _host_aliases(list(distinct.values()))
    hosts = {key: aliases.get(host := host_of(labels), host) for key, labels in distinct.items()}
    cards = _card_labels({key: labels for key, labels in distinct.items() if key[1] == "gpu"}, hosts)

    nodes = defaultdict(set)
    for (trial, kind, _), host in hosts.items():
        if kind in ("node", "hwt", "gpu") and host != UNKNOWN:
            nodes[trial].add(host)
    identities: dict[_Key, Identity] = {}
    scopes: dict[tuple[Kind, str], set[str]] = defaultdict(set)
    for key, labels in distinct.items():
        trial, kind, _ = key
        if hosts[key] == UNKNOWN and kind in _ON_A_HOST and len(nodes[trial]) == 1:
            (hosts[key],) = nodes[trial]
        identity = identities[key] = identify(kind, cards.get(key, labels), hosts[key])
        scopes[kind, identity.name].update(filter(None, [identity.scope]))

    members = defaultdict(list)
    for key, (kind, name, scope) in identities.items():
        clash = len(scopes[kind, name]) > 1
        members[key[0], kind, f"{scope or UNKNOWN}/{name}" if clash else name].append(key)

    clusters: dict[str, set[str]] = defaultdict(set)
    for key, labels in distinct.items():
        clusters[hosts[key]].update(filter(None, [role(labels, "cluster")]))
    entity_of: dict[_Key, Entity] = {}
    for (trial, kind, name), keys in members.items():
        label_sets = [distinct[key] for key in keys]
        host = (
            UNKNOWN
            if kind in HOSTLESS_KINDS
            else min((_host_rank(distinct[key]), hosts[key]) for key in keys)[1]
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
