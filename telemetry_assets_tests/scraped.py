"""A small simulated cluster as Prometheus would hold it, around the day on which Berlin's clocks go back."""

import json
import zipfile
from datetime import UTC, datetime

from telemetry_assets.prometheus import landing
from telemetry_assets_tests import servers

# Midnight in Berlin. The second day has 25 hours.
START = datetime(2025, 10, 24, 22, tzinfo=UTC)
T0 = START.timestamp()
PERIOD = 15
# Each scrape is some seconds after the round time, as real ones are, so no window's edge falls on one.
TIMES = [T0 - 600 + 7.25 + PERIOD * step for step in range(12_000)]
RESET_AT = 9000
PACKAGE = 'node_rapl_package_joules_total{instance="node1:9100",index="0"}'
WALL = 'ipmi_dcmi_power_consumption_watts{instance="node1:9290"}'
ODD_HOST = 'we\\"ird.(host'


def watts(step):
    return 100 + 50 * (step // 240 % 2)


def _joules():
    total = 5000
    for step, time in enumerate(TIMES):
        total = (0 if step == RESET_AT else total) + watts(step) * PERIOD
        yield time, total


def _steady(value):
    return [(T0 + 60 * minute, value) for minute in range(61)]


SERIES = {
    PACKAGE: list(_joules()),
    WALL: [(time, watts(step) + 80) for step, time in enumerate(TIMES)],
    'node_load1{instance="node1:9100"}': _steady(1),
    'node_load1{instance="node10:9100"}': _steady(10),
    'node_load1{instance="a.b:9100"}': _steady(2),
    'node_load1{instance="axb:9100"}': _steady(3),
    'node_load1{instance="[fd00::1]:9100"}': _steady(4),
    f'node_load1{{instance="{ODD_HOST}"}}': _steady(5),
    'node_load1{instance="10.0.0.9:9100",node="node2"}': _steady(6),
    'DCGM_FI_DEV_GPU_UTIL{Hostname="node1",UUID="GPU-1",instance="10.0.0.1:9400"}': _steady(90),
    'DCGM_FI_DEV_GPU_UTIL{Hostname="node2",UUID="GPU-2",instance="node1:9400"}': _steady(20),
    'container_memory_working_set_bytes{node="node1",namespace="a",pod="web",container="c"}': _steady(2e9),
    'kueue_pending_workloads{cluster_queue="research",status="active",instance="10.0.0.2:8443"}': _steady(4),
    'kube_node_status_allocatable{node="node1",resource="nvidia_com_gpu"}': _steady(8),
    'kube_node_status_allocatable{node="node1",resource="memory"}': _steady(1e9),
    "room_celsius": _steady(21)[:10],
    'go_goroutines{instance="node1:9100"}': _steady(7),
}


def prometheus(*flags):
    return servers.prometheus(servers.openmetrics(SERIES), *flags)


def landed(home, name):
    """Every landed sample, as its labels, time and value."""
    with zipfile.ZipFile(landing.archive(home, name).path) as replies:
        results = [
            json.loads(replies.read(member)).popitem()[1]["data"]["result"] for member in replies.namelist()
        ]
    series = [one for result in results for one in result]
    return [(one["metric"], time, float(value)) for one in series for time, value in one["values"]]
