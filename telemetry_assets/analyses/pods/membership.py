"""Which signals belong together: a workload's pods, its service metrics, and the GPUs and nodes it uses."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from telemetry_assets.analyses.pods import columns, labels, names
from telemetry_assets.catalogue.gpu_models import find_model
from telemetry_assets.catalogue.identity import UNKNOWN, role, thread_count
from telemetry_assets.settings import Settings
from telemetry_assets.signals.clocks import on_one_clock
from telemetry_assets.storage.experiment import Experiment

Row = dict[str, Any]
# An entity's labels, by trial, kind and name.
Facts = dict[tuple[str, str, str], dict[str, str]]

_QUALIFIED = (names.BUCKET, names.GPU_HELD, names.PACKAGE_POWER)
_READ = (*names.OWN, *names.SHARED, *_QUALIFIED, "hwt_idle_percent")


class Members(NamedTuple):
    """Rows of `signal_series`. `own` holds those of the pods, and `shared` the rest.

    `Trace` describes the other fields.
    """

    trial: str
    workload: str
    replicas: int | None
    own: list[Row]
    shared: list[Row]
    threads: int
    rated_watts: float
    simulated: bool
    family: str
    labels: dict[str, str]
    combined: bool


def _by(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _under_label(groups: dict[str, list[Row]], label: Row) -> list[str]:
    """The groups of pods that a trial's labels speak of. A cluster's other pods keep their own names."""
    workload = label["workload"]
    serving = [name for name, rows in groups.items() if any(r["quantity"] in names.REQUESTS for r in rows)]
    if workload in groups:
        return [workload]
    if alike := [name for name in serving or groups if workload and workload.casefold() in name.casefold()]:
        return alike
    candidates = serving or list(groups)
    if workload and candidates == [names.UNNAMED]:
        return candidates
    pods = {row["entity"] for name in candidates for row in groups[name]}
    # Pods with names of no known pattern are one workload if they are as many as the label says.
    return (
        candidates if label["replicas"] and (len(candidates) == 1 or len(pods) <= label["replicas"]) else []
    )


def _on_hosts(rows: list[Row], hosts: set[str], alone: bool) -> list[Row]:
    """Exporters may name one machine differently, which does no harm when there is one workload."""
    named = hosts - {UNKNOWN}
    if any(row["host"] in named for row in rows):
        return [row for row in rows if row["host"] in named or (alone and row["host"] == UNKNOWN)]
    return rows if alone or (not named and len(_by(rows, "host")) == 1) else []


def _holder(row: Row) -> str | None:
    return json.loads(row["qualifiers"]).get("pod")


def _gpus(gpus: list[Row], holders: dict[str, list[Row]], own: list[Row], alone: bool) -> list[Row]:
    """The signals of the cards that some pods use, with those that say when they held each."""
    pods = {row["entity"].rpartition("/")[2] for row in own}
    holds = [row for rows in holders.values() for row in rows if _holder(row) in pods]
    ours = {row["entity"] for row in holds}
    if held := [row for row in gpus if row["entity"] in ours]:
        return [*held, *holds]
    only_card = alone and len(_by(gpus, "entity")) == 1
    free = [row for row in gpus if only_card or not holders[row["entity"]]]
    near = _on_hosts(free, {row["host"] for row in own}, alone)
    idle = {row["entity"] for row in near if row["quantity"] == names.GPU_BUSY and row["max"] == 0}
    return [row for row in near if row["entity"] not in idle] or near


def _rated_watts(gpus: list[Row], facts: Facts, settings: Settings) -> float:
    """The power limits of the cards' models added up; NaN if one is unknown."""
    cards = {row["entity"]: facts.get((row["trial"], "gpu", row["entity"]), {}) for row in gpus}
    named = (role(card, "gpu_model") or settings.fleet.gpu_model for card in cards.values())
    models = [find_model(name, settings.fleet.registry) if name else None for name in named]
    return sum(model.power_limit_watts if model else math.nan for model in models) or math.nan


def _of_trial(rows: list[Row], label: Row, facts: Facts, settings: Settings) -> Iterator[Members]:
    trial, stated_labels = label["trial"], json.loads(label["labels"])
    known = [row for row in rows if row["quantity"] in _READ]
    kinds = _by(known + columns.adopt([r for r in rows if r["quantity"] not in _READ], known), "kind")
    groups: dict[str, list[Row]] = defaultdict(list)
    for pod, own in _by(kinds["pod"], "entity").items():
        groups[names.workload_of(pod, facts.get((trial, "pod", pod), {}), own[0]["host"])] += own
    services = _by(kinds["service"], "entity")
    if not groups:
        named = [label["workload"]] if label["workload"] and len(services) == 1 else services
        groups.update({name: [] for name in named})
    labelled = None
    if chosen := _under_label(groups, label):
        labelled = label["workload"] or chosen[0]
        groups[labelled] = [row for name in chosen for row in groups.pop(name)]
    serving = [name for name, own in groups.items() if any(r["quantity"] in names.REQUESTS for r in own)]

    holders = _by(
        [row for row in kinds["gpu"] if row["quantity"] == names.GPU_HELD and _holder(row)], "entity"
    )
    gpus = [row for row in kinds["gpu"] if row["quantity"] in names.GPU]
    for workload, own in sorted(groups.items()):
        alone = workload == labelled or [workload] == (serving or list(groups))
        hosts = {row["host"] for row in own}
        shared = services.get(workload) or (kinds["service"] if alone and len(services) == 1 else [])
        cards, threads = [], 0
        if shared or alone or workload in serving:
            cards = _gpus(gpus, holders, own, alone)
            threads = thread_count(row["entity"] for row in _on_hosts(kinds["hwt"], hosts, alone))
            shared = [*shared, *cards, *_on_hosts(kinds["node"], hosts, alone)]
        # Where the files of several counts lie in one folder, no one label is right.
        stated = {facts.get((trial, "pod", row["entity"]), {}).get("replicas") for row in own}
        replicas = label["replicas"] if workload == labelled and len(stated) <= 1 else None
        yield Members(
            *(trial, workload, replicas, own, shared, threads, _rated_watts(cards, facts, settings)),
            simulated=stated_labels.get("simulated") == "true",
            family=workload,
            labels=labels.conditions(stated_labels),
            combined=len(_by(own, "entity")) == 1 and own[0]["entity"] in (names.SERVER, own[0]["host"]),
        )


def _told_apart(groups: list[Members]) -> list[Members]:
    """Put the labels in which a workload's trials differ into its name, so that nothing pools them."""
    families = defaultdict(list)
    for members in groups:
        families[members.family].append(members.labels)
    differing = {family: labels.varying(trials) for family, trials in families.items()}
    named = []
    for members in groups:
        own = {name: value for name, value in members.labels.items() if name in differing[members.family]}
        named.append(members._replace(workload=labels.qualified(members.family, own), labels=own))
    return named


def find_members(experiment: Experiment) -> list[Members]:
    """A group for each workload of each trial."""
    plain = pl.col("metric") == pl.col("quantity")
    column = pl.col("metric").str.contains(columns.PATTERN) & pl.col("kind").is_in(["node", "pod", "service"])
    core = experiment.series.filter(column | (plain & pl.col("quantity").is_in([*names.OWN, *names.SERVICE])))
    if core.is_empty():
        return []
    series = experiment.series.filter(
        column | (plain & pl.col("quantity").is_in(_READ)) | pl.col("quantity").is_in(_QUALIFIED),
        pl.col("trial").is_in(core["trial"].implode()),
        pl.col("samples") > 0,
    )
    own = pl.col("kind").is_in(["pod", "service"]) | (
        column & ~pl.col("metric").str.contains("(?i)power|watts")
    )
    series = on_one_clock(series, ["trial"], anchor=own)
    entities = experiment.table("entities").filter(pl.col("kind").is_in(["pod", "gpu"]))
    labelled = entities.select("trial", "kind", "entity", "labels").iter_rows()
    facts = {(trial, kind, entity): json.loads(text) for trial, kind, entity, text in labelled}
    rows = _by(series.to_dicts(), "trial")
    trials = experiment.table("trials").iter_rows(named=True)
    settings = experiment.settings
    return _told_apart(
        [m for label in trials for m in _of_trial(rows[label["trial"]], label, facts, settings)]
    )
