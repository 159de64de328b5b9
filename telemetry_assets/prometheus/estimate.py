"""Says how large a pull will be before it starts."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from telemetry_assets.prometheus.client import Client, RefusedError, Reply, TooLargeError
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.queries import Query
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.words import count, listing

COUNTED_SECONDS = 300
# About 2.5 GB of JSON.
MAX_QUIET_SAMPLES = 100_000_000


class _Total(msgspec.Struct):
    value: tuple[float, str] = (0, "0")


class _Vector(msgspec.Struct):
    result: list[_Total] | None


def announce(client: Client, asked: Sequence[Query], window: Window, say: Callable[[str], None]) -> None:
    """Count the samples of the window's last minutes, and scale them to its length."""
    scale = (window.end - window.start).total_seconds() / COUNTED_SECONDS
    if scale <= 1:
        return
    sizes: Counter[str] = Counter()
    for query in asked:
        for part in query.parts:
            if not isinstance(part, Selector):
                continue
            name = part.metric or query.name
            counting = f"sum(count_over_time({part}[{COUNTED_SECONDS}s]))"
            try:
                reply = client.ask(
                    "query", {"query": counting, "time": str(window.end.timestamp())}, Reply[_Vector]
                )
            except TooLargeError:
                say(
                    f"warning: the server cannot count {name} within its limits, so this may be a large pull."
                )
                return
            except RefusedError:
                # The query itself will say why.
                return
            sizes[name] += round(scale * sum(float(total.value[1]) for total in reply.data.result or ()))
    expected = f"about {count(int(float(f'{sizes.total():.2g}')), 'sample')}"
    if sizes.total() > MAX_QUIET_SAMPLES:
        say(
            f"warning: expecting {expected}. The largest: {listing([name for name, _ in sizes.most_common(3)])}. "
            "For fewer, give --host, --preset or a shorter period."
        )
    elif sizes.total():
        say(f"Expecting {expected}.")
