"""Which namespace and pod hold a GPU, read from the labels of its series."""

from dataclasses import replace

from telemetry_assets.catalogue.identity import role, workload_pod
from telemetry_assets.catalogue.metric import Labels, RawSeries, Source


def _holder(raw: RawSeries) -> tuple[str | None, str | None]:
    """The namespace and pod that hold a GPU. On a free one, Prometheus fills these with the exporter's."""
    labels, pod = raw.labels, workload_pod(raw.labels)
    scraped = raw.name.casefold().startswith("dcgm_") or "pod" in labels
    own_namespace = not scraped or (pod is not None and pod == labels.get("pod", pod))
    rest = labels if own_namespace else {key: value for key, value in labels.items() if key != "namespace"}
    return role(rest, "namespace"), pod


def _with_holder(raw: RawSeries) -> Labels:
    others = {key: value for key, value in raw.labels.items() if key not in ("namespace", "pod")}
    return others | {
        key: value for key, value in zip(("namespace", "pod"), _holder(raw), strict=True) if value
    }


def as_allocation(source: Source) -> Source:
    """The series of a source that name a holder, as readings of `gpu_allocated`."""
    return replace(
        source,
        when=lambda raw: any(_holder(raw)) and (not source.when or source.when(raw)),
        maybe_percent=False,
        relabel=_with_holder,
        keep=("namespace", "pod"),
        convert=lambda value: value * 0 + 1,
    )
