"""Asks what a server holds, and cuts a selector in two where it picks more series than the server allows."""

from collections.abc import Iterator
from typing import NamedTuple

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.catalogue.metric import NAME, folded
from telemetry_assets.prometheus.client import Client, Listing, Matrix, RefusedError, Reply, TooLargeError
from telemetry_assets.prometheus.promql import PLAIN_LABEL, Selector, differs, matches, one_of

# After the name and the host, these are the labels with many values.
_RANKS = (*ROLES["host"], *ROLES["namespace"], *ROLES["pod"], *ROLES["cpu"], *ROLES["device"])


def listed(client: Client, endpoint: str, selector: Selector | None, start: int, end: int) -> Listing | None:
    """Label names or values in use between two times in milliseconds. None if the server will not say."""
    parameters = {"start": str(start // 1000), "end": str(end // 1000 + 1)}
    try:
        return client.ask(endpoint, parameters | ({"match[]": str(selector)} if selector else {}), Listing)
    except (RefusedError, TooLargeError):
        return None


class Share(NamedTuple):
    """Some of a query's series. `values` are those that each label may still have, where they are known."""

    selector: Selector
    values: dict[str, list[str]]


def _target_values(client: Client, label: str, time: int) -> list[str]:
    """Azure lists the values of no label but the name. `up` has one series per target, with its labels."""
    query = {"query": f"count by ({label}) (last_over_time(up[1h]))", "time": str(time // 1000)}
    try:
        targets = client.ask("query", query, Reply[Matrix]).data.result or ()
    except (RefusedError, TooLargeError):
        return []
    return sorted(series.metric[label] for series in targets if label in series.metric)


def halves(client: Client, share: Share, start: int, end: int) -> list[Share]:
    """Two shares, or none if no label tells the series apart.

    The second is all that the first is not, so a list of values that is out of date loses no series.
    """

    def ask(endpoint: str) -> list[str]:
        # The limit on series may hold for this request too.
        reply = listed(client, endpoint, share.selector, start, end) or listed(
            client, endpoint, None, start, end
        )
        return sorted(reply.data or ()) if reply else []

    def labels() -> Iterator[str]:
        if not share.selector.metric:
            yield NAME
        yield from share.values
        in_use = (
            label for label in ask("labels") if folded(label) in _RANKS and PLAIN_LABEL.fullmatch(label)
        )
        yield from sorted(in_use, key=lambda label: _RANKS.index(folded(label)))

    known = dict(share.values)
    for label in labels():
        if label not in known:
            known[label] = ask(f"label/{label}/values") or _target_values(client, label, end)
        if middle := len(values := known[label]) // 2:
            pattern = one_of(values[:middle])
            return [
                Share(share.selector.where(matches(label, pattern)), known | {label: values[:middle]}),
                Share(share.selector.where(differs(label, pattern)), known | {label: values[middle:]}),
            ]
    return []
