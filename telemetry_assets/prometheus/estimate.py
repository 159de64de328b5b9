"""Says how large a pull will be before it starts."""

from collections import Counter
from collections.abc import Callable, Sequence

from telemetry_assets.prometheus import fetch
from telemetry_assets.prometheus.client import Client, RefusedError, TooLargeError
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.queries import Query, first_cpu
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.words import count, listing

COUNTED_SECONDS = 300
# About 2.5 GB of JSON.
MAX_QUIET_SAMPLES = 100_000_000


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
            counting = f"sum(count_over_time({first_cpu(query, part) or part}[{COUNTED_SECONDS}s]))"
            try:
                sizes[name] += round(
                    scale * fetch.total(client, counting, int(window.end.timestamp() * 1000))
                )
            except TooLargeError:
                say(
                    f"warning: the server cannot count {name} within its limits, so this may be a large pull."
                )
                return
            except RefusedError:
                # The query itself will say why.
                return
    expected = f"about {count(int(float(f'{sizes.total():.2g}')), 'sample')}"
    if sizes.total() > MAX_QUIET_SAMPLES:
        say(
            f"warning: expecting {expected}. The largest: {listing([name for name, _ in sizes.most_common(3)])}. "
            "For fewer, give --host, --preset or a shorter period."
        )
    elif sizes.total():
        say(f"Expecting {expected}.")
