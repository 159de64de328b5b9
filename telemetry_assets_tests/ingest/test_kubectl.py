import json

import msgspec
import pytest
import yaml
from upath import UPath

from telemetry_assets.catalogue.kubernetes import KINDS
from telemetry_assets.ingest.readers.registry import read_file
from telemetry_assets.settings import Settings

DUMP = """\
apiVersion: v1
items:
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata:
    creationTimestamp: "2026-01-05T09:00:00Z"
    name: research
  spec:
    cohortName: all
    resourceGroups:
    - coveredResources: [memory, nvidia.com/gpu]
      flavors:
      - name: a100
        resources:
        - {name: memory, nominalQuota: 2Ti}
        - {name: nvidia.com/gpu, nominalQuota: 16, borrowingLimit: "8"}
  status:
    admittedWorkloads: 1
    flavorsUsage:
    - name: a100
      resources:
      - {borrowed: "0", name: nvidia.com/gpu, total: "12"}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: Workload
  metadata:
    creationTimestamp: "2026-03-02T10:00:00Z"
    name: pytorchjob-llm-4f2a1
    namespace: lab
  spec:
    active: true
    podSets:
    - count: 3
      name: worker
      template:
        spec:
          containers:
          - env:
            - {name: HF_TOKEN, value: dummy-not-a-secret}
            resources:
              limits: {nvidia.com/gpu: "3"}
          - resources:
              requests: {nvidia.com/gpu: 1, cpu: 500m}
          initContainers:
          - resources:
              limits: {nvidia.com/gpu: "2"}
    priorityClassRef: {group: kueue.x-k8s.io, kind: WorkloadPriorityClass, name: high}
    queueName: default
  status:
    conditions:
    - {lastTransitionTime: "2026-03-02T11:00:00Z", reason: Pending, status: "False", type: QuotaReserved}
    - {lastTransitionTime: "2026-03-02T11:00:00Z", reason: Preempted, status: "True", type: Evicted}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {nvidia.com/gpu.present: "true"}
    name: node1
  spec:
    unschedulable: true
  status:
    allocatable: {cpu: 95690m, nvidia.com/gpu: "8"}
kind: List
metadata:
  resourceVersion: ""
"""
LISTED = yaml.safe_load(DUMP)
AS_JSON = json.dumps(LISTED, indent=4)


def read(tmp_path, content):
    (tmp_path / "dump").write_bytes(content if isinstance(content, bytes) else content.encode())
    (parsed,) = read_file(UPath(tmp_path / "dump"), "dump", Settings())
    return parsed


def objects(parsed):
    return [
        msgspec.json.decode(fields, type=KINDS[kind])
        for kind, fields in parsed.records.select("kind", "fields").rows()
    ]


def test_objects_are_reduced_to_their_facts(tmp_path):
    parsed = read(tmp_path, DUMP)
    queue, workload, node = objects(parsed)
    assert (queue.cohort, queue.pending_workloads, queue.active_workloads) == ("all", 0, 1)
    assert [(quota.nominal, quota.borrowing_limit, quota.used) for quota in queue.quotas] == [
        (2**41, None, None),
        (16, 8, 12),
    ]
    assert [request.units for request in workload.requests] == [12]
    assert (workload.priority_class, workload.admitted, workload.eviction, workload.queued.hour) == (
        "high",
        None,
        "Preempted",
        11,
    )
    assert (node.allocatable, node.schedulable) == ({"nvidia.com/gpu": 8}, False)
    assert "dummy-not-a-secret" not in parsed.records.write_csv()


@pytest.mark.parametrize(
    "content",
    [
        AS_JSON,
        AS_JSON.replace("\n", "\r\n").encode("utf-16"),
        json.dumps(LISTED["items"]),
        "\n".join(json.dumps(item) for item in LISTED["items"]),
        yaml.safe_dump_all(LISTED["items"]),
        "".join(yaml.safe_dump(LISTED | {"items": [item]}) for item in LISTED["items"]),
        DUMP.replace("cohortName", "cohort")
        .replace("v1beta2", "v1beta1")
        .replace('"2026-01-05T09:00:00Z"', "2026-01-05T09:00:00Z"),
    ],
    ids=["json", "powershell", "items", "json-lines", "documents", "appended", "v1beta1"],
)
def test_every_form_gives_the_same_objects(tmp_path, content):
    assert objects(read(tmp_path, content)) == objects(read(tmp_path, DUMP))


@pytest.mark.parametrize("text", [DUMP, AS_JSON], ids=["yaml", "json"])
def test_a_dump_cut_short_gives_its_whole_objects_and_a_warning(tmp_path, text):
    parsed = read(tmp_path, text[: text.index("initContainers")])
    assert [item.name for item in objects(parsed)] == ["research"]
    assert [note.check for note in parsed.notes] == ["complete_input"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("count: 3", "count: -3"), ("queueName: default", "queueName: [a]"), ("10:00:00Z", "noon")],
)
def test_a_malformed_object_is_rejected_alone(tmp_path, old, new):
    parsed = read(tmp_path, DUMP.replace(old, new))
    assert (parsed.records.height, parsed.rejects["line"].to_list()) == (2, [2])


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("deep: " + "[" * 100 + "]" * 100, "nested"),
        ("a: &a [1]\nb: [" + "*a, " * 200 + "]", "aliases"),
        ("run: !!python/name:os.getcwd", "not valid YAML"),
    ],
    ids=["deep", "aliases", "tag"],
)
def test_unsafe_yaml_is_refused(tmp_path, tail, cause):
    parsed = read(tmp_path, DUMP + tail)
    assert parsed.status == "skipped"
    assert cause in parsed.reason
