from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.capacity import cautions
from telemetry_assets.analyses.pods.generator import generate
from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.points import group_workloads
from telemetry_assets.analyses.pods.scaling import scale
from telemetry_assets.analyses.shared.statistics import autocorrelation
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.simulate import pods
from telemetry_assets_tests import support

pytestmark = pytest.mark.slow

JUDGED = (names.CPU, names.LATENCY, names.POD_THROUGHPUT, names.MEMORY)


@pytest.fixture(scope="module")
def workloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    pods.write(folder, steps=200, naming="newer", faults=False)
    return {
        workload.name: workload for workload in group_workloads(load_traces(support.load(folder).experiment))
    }


def distances(made, real):
    """How far apart two traces are in autocorrelation, cross-correlation, spread of pods and distribution."""

    def describe(trace):
        values = np.array([trace.own[metric] for metric in JUDGED])
        moves = values - values.mean(axis=2, keepdims=True)
        cross = np.corrcoef(moves.reshape(len(JUDGED), -1))[np.triu_indices(len(JUDGED), 1)]
        spread = 100 * values.mean(axis=2).std(axis=1) / values.mean(axis=(1, 2))
        return autocorrelation(values)[..., 1:4].mean(axis=1), cross, spread

    apart = [np.abs(a - b).mean() for a, b in zip(describe(made), describe(real), strict=True)]
    shapes = [
        wasserstein_distance(made.own[m].ravel(), real.own[m].ravel()) / real.own[m].mean() for m in JUDGED
    ]
    return [*apart, 100 * np.mean(shapes)]


def against_noise(workloads):
    """For each inner count, held out: the generator's distances, and those of noise of the same mean and SD."""
    random, found = np.random.default_rng(0), []
    for workload in workloads:
        for held in workload.points[1:-1]:
            real = held.stays[0].trace
            (rest,) = group_workloads([trace for trace in workload.traces if trace is not real])
            made = generate(scale(rest, PodSettings(), held.replicas), held.replicas)
            noise = replace(
                made, own={m: random.normal(v.mean(), v.std(), v.shape) for m, v in made.own.items()}
            )
            found.append([distances(made, real), distances(noise, real)])
    return np.mean(found, axis=0)


def test_a_held_out_count_is_matched_better_than_by_independent_noise(workloads):
    made, noise = against_noise(workloads.values())
    assert (made[:2] < 0.3 * noise[:2]).all()
    assert made[2] < noise[2]
    assert made[3] < 5


@pytest.mark.parametrize("name", ["vision", "text", "speech"])
def test_totals_respect_the_cores_the_gpu_and_littles_law(workloads, name):
    scaling = scale(workloads[name], PodSettings())
    trace = generate(scaling, 50)
    own, shared = trace.own, trace.shared
    assert {values.shape for values in own.values()} == {(50, 200)}
    assert all(
        np.isfinite(values).all() and values.min() >= 0 for values in (*own.values(), *shared.values())
    )
    assert own[names.CPU].sum(axis=0).max() <= pods.CORES + 1e-9
    assert shared[names.GPU_BUSY].max() <= 100
    assert shared[names.GPU_POWER].max() <= 1.05 * pods.BUSY_WATTS
    assert shared[names.GPU_MEMORY].max() <= pods.GPU_BYTES
    np.testing.assert_allclose(shared[names.THROUGHPUT], own[names.POD_THROUGHPUT].sum(axis=0))
    in_flight = (own[names.LATENCY] * own[names.POD_THROUGHPUT]).sum(axis=0)
    assert in_flight.max() <= 50 + 1e-9
    assert in_flight.mean() >= 45
    assert shared[names.THROUGHPUT].mean() == pytest.approx(scaling.at(names.THROUGHPUT, 50), rel=0.01)
    assert not own[names.IO_PRESSURE].any()
    assert (np.diff([shared[rank] for rank in names.PERCENTILES], axis=0) >= 0).all()


def test_only_a_count_that_does_not_fit_is_cautioned(workloads):
    scaling = scale(workloads["vision"], PodSettings())
    assert "cannot fit the machine" in cautions(scaling, 50)[0]
    assert "of GPU memory" in cautions(scaling, 50)[0]
    assert cautions(scale(workloads["text"], PodSettings()), 3) == []


def test_the_models_do_not_learn_from_generated_trials(workloads):
    measured = [replace(trace, simulated=False) for trace in workloads["text"].traces]
    made = generate(scale(workloads["text"], PodSettings()), 50)
    made.alive = np.ones((50, 200), bool)
    (mixed,) = group_workloads([*measured, made])
    assert [point.replicas for point in mixed.having(names.THROUGHPUT)] == [1, 2, 6, 10]
