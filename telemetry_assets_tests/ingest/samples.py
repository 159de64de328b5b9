"""A small, clean file for each reader, as (format, file name, text)."""

TABLES = {
    "wide": (
        "table",
        "job.csv",
        """\
timestamp,hostname,rapl_power [W],cpu_load,clock [MHz]
2025-01-31T12:00:00Z,zürich-1,150.25,4,2199.5
2025-01-31T12:00:00Z,zürich-2,224.5,14.375,2599.75
2025-01-31T12:01:00Z,zürich-1,1151.75,,2200
2025-01-31T12:01:00Z,zürich-2,225.125,15.5,2600.25
2025-01-31T12:02:00Z,zürich-1,149.5,-3.25,2198.5
2025-01-31T12:02:00Z,zürich-2,226,16,2601.75
""",
    ),
    "long": (
        "table",
        "readings.csv",
        """\
time,node,gpu,metric,value,unit
2025-01-31T12:00:00Z,n1,0,power,1250.5,W
2025-01-31T12:00:00Z,n1,1,power,260.25,W
2025-01-31T12:00:00Z,n1,0,temperature,61,°C
2025-01-31T12:00:30Z,n1,0,power,1251.5,W
2025-01-31T12:00:30Z,n1,1,power,259,W
2025-01-31T12:00:30Z,n1,0,temperature,62.5,°C
""",
    ),
    "checkpoints": (
        "events",
        "application-checkpoints.csv",
        """\
timestamp,hostname,eventName,eventType,jobId,taskId
2018-11-18T07:41:55.921Z,0d56a730,TotalRender,START,1024-lvl12,b47f0263
2018-11-18T07:41:55.925Z,0d56a730,Saving Config,START,1024-lvl12,b47f0263
2018-11-18T07:42:29.842Z,0d56a730,TotalRender,STOP,1024-lvl12,b47f0263
2018-11-18T07:41:55.928Z,0d56a730,Saving Config,STOP,1024-lvl12,b47f0263
""",
    ),
    "render GPUs": (
        "terascope_gpu",
        "gpu.csv",
        """\
timestamp,hostname,gpuSerial,gpuUUID,powerDrawWatt,gpuTempC,gpuUtilPerc,gpuMemUtilPerc
2018-11-18T07:41:27.242Z,8b6a0eeb,0323217055910,GPU-1d1602dc,131.55,48,92,53
2018-11-18T07:41:27.259Z,d8241877,0323617020295,GPU-04a2dea7,117.03,40,92,48
2018-11-18T07:41:29.259Z,8b6a0eeb,0323217055910,GPU-1d1602dc,26.5,47,0,0
""",
    ),
    "tiles": (
        "tiles",
        "task-x-y.csv",
        """\
taskId,jobId,x,y,level
00004e77-304c,1024-lvl12,116,178,12
0002afb5-d05e,1024-lvl12,142,190,12
0003c380-4db9,1024-lvl8,0,7,8
""",
    ),
    "nvidia-smi": (
        "nvidia_smi",
        "smi.csv",
        """\
timestamp, index, name, serial, power.draw [W], utilization.gpu [%], memory.used [MiB], fan.speed [%]
2025/01/31 12:00:00.123, 0, NVIDIA L40S, 0132502, 250.75 W, 98 %, 30211 MiB, [N/A]
2025/01/31 12:00:00.125, 1, NVIDIA L40S, 0132503, 34.10 W, 0 %, 1 MiB, [N/A]
2025/01/31 12:00:01.124, 0, NVIDIA L40S, 0132502, 251.20 W, 97 %, 30211 MiB, [N/A]
2025/01/31 12:00:01.126, 1, NVIDIA L40S, 0132503, [N/A], 0 %, 1 MiB, [N/A]
""",
    ),
    "Grafana": (
        "grafana",
        "Network-data-as-joinbyfield-2025-01-31 12 05 00.csv",
        """\
"Time","recv eth0","RAM Used ","Idle"
2025-01-31 12:00:00,980 kb/s,1.27 GiB,99.1%
2025-01-31 12:00:15,1.20 Mb/s,998 MiB,0.3%
2025-01-31 12:00:30,0 b/s,1.5 GiB,100%
""",
    ),
    "pod trace": (
        "pod_trace",
        "bert_r2_pod_cpu_usage_20250131_120000.csv",
        """\
timestamp,value,pod
2025-01-31 12:00:00.673,0.995,bert-0
2025-01-31 12:00:00.673,1.25,bert-1
2025-01-31 12:00:05.673,0.9983333333333331,bert-0
2025-01-31 12:00:05.673,1.125,bert-1
""",
    ),
    "energy per interval": (
        "energy_intervals",
        "energy.csv",
        """\
machine,1738324800,1738328400,1738332000
zürich-1,250.5,1260.25,255
zürich-2,180.75,,190.5
""",
    ),
    "jobs": (
        "jobs",
        "sacct.txt",
        """\
JobID,JobName,NodeList,Start,End,AllocCPUS
4711,solver,n[01-02],2025-01-31T12:00:00,2025-01-31T13:30:00,64
4712,mesh,n03,2025-01-31T12:10:00,2025-01-31T12:20:00,8
""",
    ),
    "ZeroSum": (
        "zerosum",
        "zs.data.0.csv",
        """\
"hostname","rank","shmrank","step","resource","type","index","name","value"
"vm",0,0,0,"Node","Property","0","MemFree kB","23028652"
"vm",0,0,1,"Node","Property","0","MemFree kB","23051088"
"vm",0,0,1,"HWT","Metric","0","user","49"
"vm",0,0,2,"HWT","Metric","0","user","98"
"vm",0,0,1,"LWP","Metric","4242","utime","49"
"vm",0,0,2,"LWP","Metric","4242","utime","147"
"vm",0,0,1,"LWP","Metric","4242","state","R"
"vm",0,0,2,"LWP","Metric","4242","state","S"
"vm",0,0,1,"GPU","Metric","0","Power (W)","61.25"
"vm",0,0,2,"GPU","Metric","0","Power (W)","250.5"
""",
    ),
}

TEXTS = {
    "range reply": (
        "prometheus_json",
        "load.json",
        """\
{"status":"success","data":{"resultType":"matrix","result":[
{"metric":{"__name__":"node_load1","instance":"zürich-1:9100"},"values":[[1738324800.5,"0.25"],[1738324815.5,"1e3"]]},
{"metric":{"__name__":"node_load1","instance":"zürich-2:9100"},"values":[[1738324800.5,"2"],[1738324815.5,"-3.5"]]}]}}
""",
    ),
    "scrape": (
        "prometheus_text",
        "scrape.prom",
        """\
# HELP node_cpu_seconds_total Seconds the CPUs spent in each mode.
# TYPE node_cpu_seconds_total counter
node_cpu_seconds_total{cpu="0",mode="idle"} 1263.21 1738324800000
node_cpu_seconds_total{cpu="0",mode="user"} 77.5 1738324800000
# TYPE node_load1 gauge
node_load1{site="zürich"} 0.25 1738324800000
""",
    ),
    "PBS log": (
        "pbs",
        "20250131",
        "01/31/2025 12:00:00;E;7.head;user=zoë start=1738321200 end=1738324800 Exit_status=0 "
        "resources_used.walltime=01:00:00\n",
    ),
    "ClusterCockpit job": (
        "clustercockpit",
        "meta.json",
        '{"jobId": 7, "user": "zoë", "startTime": 1738321200, "duration": 3600, "numNodes": 1,\n'
        '"jobState": "completed", "resources": [{"hostname": "n1"}]}\n',
    ),
    "pod trial": (
        "pod_trial",
        "bert_r2_20250131_120000_timestamps.txt",
        "Workload: bert\nReplicas: 2\nStart: 2025-01-31T12:00:00.673048\n",
    ),
    "Kubernetes objects": (
        "kubectl",
        "queues.yaml",
        """\
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: training
  namespace: research
spec:
  clusterQueue: shared
""",
    ),
}
