"""Replay a history of work on more or fewer resources.

Work is given in the order in which it really started, and that order is its priority. It carries what the
scheduler decided by fair share and backfill, which no accounting record states.
"""

import heapq
from operator import add, le, sub

import numpy as np


def peak_use(starts: np.ndarray, stops: np.ndarray, needs: np.ndarray) -> np.ndarray:
    """The most of each resource that was ever held at once. `needs` has one column per resource."""
    order = np.argsort(np.concatenate([stops, starts]), kind="stable")
    return np.concatenate([-needs, needs])[order].cumsum(axis=0).max(axis=0, initial=0)


def replay(ready: np.ndarray, seconds: np.ndarray, needs: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """Each piece's start. Of the pieces that are ready, the first in order starts as soon as it fits."""
    if needs.shape[1] == 1 and (needs == 1).all() and (np.diff(ready) >= 0).all():
        return _one_each(ready.tolist(), seconds.tolist(), max(1, int(capacity[0])))
    # The margin absorbs rounding, so that what fits an empty machine once always does.
    free, wanted = tuple(capacity * (1 + 1e-9)), list(map(tuple, np.minimum(needs, capacity).tolist()))
    arrivals = sorted(zip(ready.tolist(), range(len(ready)), strict=True), reverse=True)
    lengths, starts = seconds.tolist(), np.empty(len(ready))
    waiting: list[int] = []
    running: list[tuple[float, int]] = []
    while arrivals or waiting:
        now = min(queue[place][0] for queue, place in ((arrivals, -1), (running, 0)) if queue)
        while running and running[0][0] <= now:
            free = tuple(map(add, free, wanted[heapq.heappop(running)[1]]))
        while arrivals and arrivals[-1][0] <= now:
            heapq.heappush(waiting, arrivals.pop()[1])
        while waiting and (not running or all(map(le, wanted[waiting[0]], free))):
            piece = heapq.heappop(waiting)
            starts[piece], free = now, tuple(map(sub, free, wanted[piece]))
            heapq.heappush(running, (now + lengths[piece], piece))
    return starts


def _one_each(ready: list[float], seconds: list[float], workers: int) -> np.ndarray:
    """The same, many times faster, where every piece takes one worker and they are ready in order."""
    free, starts = [-np.inf] * workers, []
    for since, length in zip(ready, seconds, strict=True):
        starts.append(start := since if since > free[0] else free[0])
        heapq.heapreplace(free, start + length)
    return np.array(starts)
