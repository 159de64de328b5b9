"""A simulated GPU fleet under Kueue, written as DCGM, Kueue and kube-state-metrics series."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from telemetry_assets.errors import UsageError
from telemetry_assets.simulate.fleet import dcgm, kueue, layout, scheduler
from telemetry_assets.simulate.fleet.layout import Scenario
from telemetry_assets.simulate.fleet.scrapes import Scraper, Series, save


class Truth(NamedTuple):
    """By cluster and nodegroup: the planted diagnosis, and the cause of planted fragmentation."""

    diagnoses: dict[tuple[str, str], str]
    causes: dict[tuple[str, str], str]


def write(
    folder: Path,
    *,
    scenario: Annotated[Scenario, "What to plant in every nodegroup; mixed plants some of each."] = "mixed",
    seed: Annotated[int, "The seed of the random numbers."] = 0,
    nodes: Annotated[int, "Nodes of eight GPUs in each nodegroup."] = 3,
    hours: Annotated[float, "The length of the recording."] = 12.0,
    scrape: Annotated[float, "Seconds between scrapes."] = 300.0,
    jitter: Annotated[bool, "Scrape each target at its own, uneven times."] = False,
    gaps: Annotated[bool, "Add outages, lost scrapes and missing-value codes."] = False,
    missing_labels: Annotated[
        bool, "Drop a nodegroup, a model and the pod labels, each on one node."
    ] = False,
    mig: Annotated[bool, "Divide the cards of one nodegroup into MIG instances."] = False,
    time_slicing: Annotated[bool, "Share the cards of one nodegroup by time-slicing."] = False,
    objects: Annotated[bool, "Also save the Kubernetes objects, as kubectl would at the end."] = True,
) -> Truth:
    """Three clusters in which jobs of 1 to 8 GPUs queue under Kueue and are placed on nodes."""
    if nodes < 1 or not 1 <= scrape <= hours * 3600:
        raise UsageError("--nodes must be at least 1, and --scrape from 1 second to the length of --hours.")
    groups = layout.nodegroups(scenario, nodes, mig, time_slicing)
    minutes = int(np.ceil(hours * 60))
    # Each has its own stream, so that the same jobs run however they are scraped and labelled.
    jobs, cards, scrapes, labels = np.random.default_rng(seed).spawn(4)
    scraper = Scraper(hours * 3600, scrape, jitter, gaps, scrapes)
    places = [(group, node) for group in groups for node in range(nodes)]
    droppable = (kueue.NODEGROUP_LABEL,), ("modelName",), ("exported_pod", "exported_namespace")
    unlucky = labels.choice(len(places), len(droppable), replace=False)
    lost = {places[place]: names for place, names in zip(unlucky, droppable, strict=True) if missing_labels}

    def cluster_series(cluster: str) -> Iterator[Series]:
        own = [group for group in groups if group.cluster == cluster]
        queues = layout.queues(own)
        history = scheduler.play(own, queues, minutes, jobs)
        labelled = {
            (group, node): {
                key: value
                for key, value in kueue.node_labels(group).items()
                if key not in lost.get((group, node), ())
            }
            for group, node in places
            if group in own
        }
        yield from kueue.state_series(labelled, scraper)
        yield from kueue.queue_series(history, queues, cluster, scraper)
        for group in own:
            profiles = dcgm.job_profiles(history, group, cards)
            for node in range(nodes):
                faulty = (group, node) == (groups[0], nodes - 1)
                yield from dcgm.node_series(
                    history, group, node, profiles, scraper, lost.get((group, node), ()), faulty, cards
                )
        if objects:
            items = list(kueue.objects(history, queues, labelled, scheduler.WARM_UP + minutes - 1))
            dump = json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=1)
            (folder / f"kubectl-{cluster}.json").write_text(dump, encoding="utf-8")

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "experiment.toml").write_text("simulated = true\n", encoding="utf-8")
    clusters = dict.fromkeys(group.cluster for group in groups)
    save(folder, (series for cluster in clusters for series in cluster_series(cluster)))
    return Truth(
        {(group.cluster, group.name): group.trouble for group in groups},
        {(group.cluster, group.name): group.cause for group in groups if group.cause},
    )
