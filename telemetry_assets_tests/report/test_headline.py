from telemetry_assets.report.headline import headline
from telemetry_assets.simulate import render
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import write_metric
from telemetry_assets_tests.zerosum_files import thread, write


def test_a_pod_s_name_in_two_trials_is_two_pods(tmp_path):
    for replicas in (1, 2):
        pods = {f"web-{pod}": [1, 2, 3] for pod in range(replicas)}
        write_metric(tmp_path, f"web_r{replicas}", "pod_cpu_usage", pods, "pod")
    assert "3 pods in 2 trials" in headline(support.load(tmp_path).experiment).scope


def test_a_clock_that_is_made_up_is_said_to_be(tmp_path):
    write(tmp_path, thread(1, 100, kind=1))
    assert "state no date" in headline(support.load(tmp_path).experiment).scope


def test_an_unknown_power_limit_is_noted_and_casts_no_doubt_on_the_figures(tmp_path):
    render.write(tmp_path, hosts=2, tasks_per_host=8)
    opening = headline(support.analyse(tmp_path, "efficiency").experiment)
    assert opening.trust == "noted"
    assert "no figure wrong: " in opening.verdict and "some GPUs have no known power limit" in opening.verdict
