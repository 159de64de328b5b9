import tracemalloc

import numpy as np
import pytest

from telemetry_assets.signals.traces import SECOND, Trace, choose, combine

STEP = 15 * SECOND


def short_lives(count, rates):
    """Part n has the value n + 1 at the steps n to n + 3."""
    interval = np.full(4, STEP) if rates else None
    return [Trace(STEP * np.arange(n, n + 4), np.full(4, n + 1.0), interval) for n in range(count)]


@pytest.mark.parametrize("rates", [False, True])
@pytest.mark.parametrize(("adds", "rule"), [("sum", sum), ("mean", np.mean), ("max", max)])
def test_short_lived_parts_count_only_while_they_live(rates, adds, rule):
    parts = short_lives(30, rates)
    whole = combine([parts[n] for n in np.random.default_rng(0).permutation(30)], adds)
    assert whole.time.tolist() == [STEP * step for step in range(33)]
    living = [range(max(step - 2, 1), min(step + 1, 30) + 1) for step in range(33)]
    assert whole.value == pytest.approx([rule(values) for values in living])


def test_a_sum_of_many_parts_holds_no_table_of_parts_by_time():
    parts = short_lives(500, rates=False)
    tracemalloc.start()
    combine(parts, "sum")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 500 * 8 / 4


def test_a_silence_is_judged_by_the_cadence_of_all_copies_so_far():
    def gauge(*seconds):
        return Trace(SECOND * np.array(seconds), np.ones(len(seconds)))

    slow, fast, between = gauge(0, 60, 120), gauge(200, 210, 220, 230, 240), gauge(30)
    assert 30 * SECOND not in choose([slow, between, fast]).time
    assert 30 * SECOND in choose([slow, fast, between]).time
