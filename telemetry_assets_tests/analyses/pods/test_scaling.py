import numpy as np
import polars as pl
import pytest

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.capacity import shortfalls
from telemetry_assets.analyses.pods.scaling import scale, scaling_rows
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import curve, trace, workload

BOTH = (names.THROUGHPUT, names.LATENCY)
DESIGNS = ([1, 2, 3, 4], [1, 2, 4, 8], [1, 2, 3, 5, 8], [1, 2, 3, 6, 10], [1, 2, 3, 4, 5, 6])


def scaled(measured, **settings):
    return scale(measured, PodSettings(**settings))


def interval(scaling, metric, count):
    found, index = scaling.predictions[metric], scaling.counts.searchsorted(count)
    return found.low[index], found.value[index], found.high[index]


def published(name):
    """Each workload's counts, throughput and latency."""
    means = pl.read_csv(support.public("pod-means") / f"{name}.csv")
    means = means.filter((pl.col("workload") != "whisper") | (pl.col("replicas") != 10))
    if name == "daily_load":
        means = means.with_columns(throughput_total=pl.col("throughput_per_pod") * pl.col("replicas"))
    parts = means.partition_by("workload")
    return [part.select("replicas", "throughput_total", "latency_s").to_numpy().T for part in parts]


def errors_at(kept, count, truth):
    scaling = scale(curve(*kept), PodSettings(), int(count))
    return [abs(scaling.at(metric, count) / value - 1) for metric, value in zip(BOTH, truth, strict=True)]


def left_out_errors(name):
    return np.array(
        [
            errors_at(np.delete(means, i, axis=1), means[0, i], means[1:, i])
            for means in published(name)
            for i in range(1, means.shape[1])
        ]
    )


def extrapolation_errors():
    """The next measured count from those below it, which is two to four replicas further."""
    return np.array(
        [
            errors_at(means[:, :i], means[0, i], means[1:, i])
            for means in published("saturated")
            for i in range(3, means.shape[1])
        ]
    )


@pytest.mark.parametrize(("name", "medians"), [("daily_load", (0.01, 0.025)), ("saturated", (0.05, 0.05))])
def test_a_left_out_count_of_published_means_is_predicted(name, medians):
    errors = left_out_errors(name)
    assert (np.median(errors, axis=0) <= medians).all()
    assert errors.max() <= 0.25


def test_published_saturated_workloads_extrapolate():
    assert extrapolation_errors().max() <= 0.15


def cycle_time(random, counts):
    """A lone pod's cycle is 1. The last two shapes are not among the models."""
    knee = random.uniform(1, 3)
    match random.integers(4):
        case 0:
            return (
                1 + random.uniform(0.2, 0.7) * (counts - 1) + random.uniform(0, 0.02) * counts * (counts - 1)
            )
        case 1:
            return np.maximum(1, counts / knee)
        case 2:
            return np.maximum(1, counts / knee) * (1 + random.uniform(0, 0.04) * np.maximum(0, counts - knee))
    servers, pause, cycles = random.integers(1, 4), random.uniform(0.1, 1), []
    for count in counts:
        inside = np.arange(count + 1)
        odds = np.cumprod([1, *((count - inside[:-1]) / pause / np.minimum(inside[1:], servers))])
        cycles.append(count * odds.sum() / (odds @ np.minimum(inside, servers)))
    return np.array(cycles) / (1 + pause)


def simulated_trials(repeats, seed=0):
    """Error, coverage and half-width, by repeat, metric and count: two past the largest, twice it, and 50."""
    random, outcomes = np.random.default_rng(seed), []
    for _ in range(repeats):
        measured = DESIGNS[random.integers(len(DESIGNS))]
        counts = np.array([*measured, measured[-1] + 2, 2 * measured[-1], 50])
        cycle = cycle_time(random, counts)
        truth = np.array([counts / cycle, cycle - random.choice([0, 0.3])])
        seen = truth * random.lognormal(0, random.uniform(0.01, 0.04), truth.shape)
        scaling = scaled(curve(measured, *seen[:, :-3]))
        low, value, high = np.transpose(
            [interval(scaling, metric, counts[-3:]) for metric in BOTH], (1, 0, 2)
        )
        covered = (low <= seen[:, -3:]) & (seen[:, -3:] <= high)
        outcomes.append([abs(value / truth[:, -3:] - 1), covered, np.sqrt(high / low) - 1])
    return np.transpose(outcomes, (1, 0, 2, 3))


def test_intervals_cover_at_about_their_rate_without_being_wide():
    errors, covered, widths = simulated_trials(80)[..., 0]
    assert np.quantile(errors, 0.95) <= 0.15
    assert 0.84 <= covered.mean() <= 0.97
    assert np.median(widths) <= 0.15


def test_a_plain_plateau_is_not_predicted_to_collapse():
    counts = np.array([1, 2, 3, 4, 6])
    scaling = scaled(curve(counts, 10 * np.minimum(counts, 2), 0.1 * np.maximum(1, counts / 2)))
    assert scaling.at(names.THROUGHPUT, 50) == pytest.approx(20, rel=0.05)
    assert scaling.at(names.LATENCY, 50) == pytest.approx(2.5, rel=0.05)
    assert scaling.predictions[names.THROUGHPUT].weights["bottleneck"] > 0.9


def test_a_true_decline_is_followed_and_intervals_widen_with_distance():
    counts = np.array([1, 2, 4, 6, 8, 10, 20])
    cycle = 1 + 0.1 * (counts - 1) + 0.03 * counts * (counts - 1)
    scaling = scaled(curve(counts[:-1], counts / cycle, cycle))
    assert scaling.at(names.THROUGHPUT, 20) == pytest.approx(20 / cycle[-1], rel=0.08)
    for metric in BOTH:
        low, _, high = interval(scaling, metric, [10, 12, 20, 50])
        assert (np.diff(high / low) > 0).all()


def test_a_resource_that_will_fill_caps_a_curve_that_is_still_straight():
    counts = np.array([1, 2, 4])
    straight = (counts, 10.0 * counts, [0.1] * 3)
    capped = scaled(curve(*straight, gpu_utilization_percent=15.0 * counts))
    assert capped.at(names.THROUGHPUT, 50) == pytest.approx(1000 / 15)
    assert capped.at(names.LATENCY, 50) == pytest.approx(0.75, rel=0.05)
    unrelated = scaled(curve(*straight, gpu_utilization_percent=[60.0] * 3))
    assert unrelated.at(names.THROUGHPUT, 8) == pytest.approx(80, rel=0.1)


def test_cpu_stays_within_the_cores_and_memory_says_what_does_not_fit():
    traces = [
        trace(n, {names.CPU: 1.0, names.MEMORY: 1e9}, {names.NODE_BUSY: 5 + 12.5 * n}) for n in (1, 2, 4)
    ]
    scaling = scaled(workload(*traces), memory_bytes=16e9)
    assert scaling.machine.cores == 8
    assert 50 * scaling.predictions[names.CPU].high[-1] <= 8 + 1e-9
    assert "16 GB" in shortfalls(scaling, 50)[0]
    assert not shortfalls(scaling, 8)


def test_two_counts_are_described_and_nothing_is_predicted():
    rows = scaling_rows(scaled(curve([1, 4], [10, 20], [0.1, 0.2])))
    assert {(row["replicas"], row["metric"]) for row in rows} == {
        (count, metric) for count in (1, 4) for metric in ("throughput_per_second", "latency_seconds")
    }
    assert not any("predicted" in row for row in rows)


def test_hundreds_of_counts_are_predicted_to_twice_the_largest():
    counts = np.arange(2, 200, 3)
    scaling = scaled(curve(counts, np.minimum(counts, 60.0), np.maximum(1, counts / 60)))
    assert scaling.counts.tolist() == list(range(1, 395))
    assert scaling.at(names.THROUGHPUT, 394) == pytest.approx(60, rel=0.05)


def test_power_levels_off_with_throughput_and_stays_under_the_cards_limit():
    counts = np.array([1, 2, 4])
    measured = curve(
        counts,
        10.0 * counts,
        [0.1] * 3,
        gpu_utilization_percent=10.0 * counts,
        gpu_power_watts=30.0 + 5 * counts,
    )
    assert scaled(measured).at(names.GPU_POWER, 50) == pytest.approx(80)
    measured.traces[0].rated_watts = 60
    assert scaled(measured).interval(names.GPU_POWER, 50)[1] == 60
