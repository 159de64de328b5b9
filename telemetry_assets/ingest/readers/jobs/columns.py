"""The usual names of a job table's columns, best first, and how to tell a job table from a time series."""

from collections.abc import Collection, Iterator

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.ingest.tabular.headers import Header, key_of, words_of
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.units import parse_unit

NAMES: dict[str, tuple[str, ...]] = {
    "job": ("job id", "job id raw", "job", "id job", "job number", "global job id", "cluster id"),
    "name": ("job name", "name", "job batch name", "cmd"),
    "cluster": ("cluster", "cluster name"),
    "user": ("user", "user name", "owner", "user id", "id user", "uid"),
    "account": ("account", "project", "account name", "project id", "group"),
    "partition": ("partition", "queue", "queue name"),
    "state": ("state", "job state", "status"),
    "submit": (
        *("submit", "submit time", "time submit", "submitted", "submitted at", "submission time"),
        *("q date", "qtime"),
    ),
    "eligible": ("eligible", "eligible time", "time eligible"),
    "start": (
        *("start", "start time", "time start", "job current start date", "job start date"),
        *("started", "started at", "begin"),
    ),
    "stop": (
        *("end", "stop", "end time", "time end", "stop time", "completion date"),
        *("ended", "ended at", "finished", "finished at", "finish", "finish time"),
    ),
    "seconds": ("elapsed raw", "elapsed", "elapsed time", "duration", "run time", "wallclock"),
    "limit": ("timelimit raw", "timelimit", "requested time", "walltime requested", "req walltime"),
    "walltime": ("walltime",),
    "wait": ("wait", "wait time", "queue time", "planned", "reserved"),
    "node_list": ("node list", "last remote host", "remote host", *ROLES["host"], "hosts", "exec host"),
    "nodes": ("n nodes", "alloc nodes", "num nodes", "nodes alloc", "node count", "nodes", "req nodes"),
    "cpus": (
        *("alloc cpus", "ncpus", "cpus", "cores", "num cpus", "num cores", "num hwthreads", "cpus alloc"),
        *("processors", "slots", "cpus provisioned", "request cpus", "cpus req", "req cpus"),
    ),
    "gpus": ("gpus", "ngpus", "num gpus", "gpu count", "num acc", "gpus provisioned", "request gpus"),
    "memory": ("req mem", "mem req", "requested memory", "request memory", "memory requested"),
    "max_rss": ("max rss", "peak memory", "max memory", "used memory", "memory used"),
    # Slurm's CPUTime is the time held, so no `cpu time` is ever taken for the time used.
    "cpu_seconds": ("total cpu", "cput", "used cpu time", "cpu time used"),
    "cpu_percent": ("cpu efficiency", "cpu eff"),
    "gpu_percent": ("gpu utilization", "gpu util", "gpu efficiency", "gpu eff", "acc utilization avg"),
}

_ONLY_SACCT = (
    *("job id raw", "alloc cpus", "ncpus", "req cpus", "n nodes", "n tasks", "node list", "alloc tres"),
    *("req tres", "req mem", "max rss", "total cpu", "cpu time raw", "elapsed raw", "timelimit", "exit code"),
    *("timelimit raw", "consumed energy", "consumed energy raw", "admin comment", "tres usage in tot", "qos"),
)
# Other tools have columns of the first kind too, and spell them otherwise.
_SACCT_SPELLINGS = {"JobID", "NCPUS", "NodeList", "TotalCPU"}
_SACCT_NAMES = ("job id raw", "alloc cpus", "alloc tres", "req tres")

SACCT_COMMAND = (
    "TZ=UTC sacct --allusers --duplicates --parsable2 --starttime now-30days --format "
    "Cluster,JobID,JobIDRaw,User,Account,Partition,State,Submit,Eligible,Start,End,ElapsedRaw,Timelimit,"
    "NNodes,NTasks,AllocCPUS,ReqTRES,AllocTRES,TotalCPU,MaxRSS,TRESUsageInTot,ConsumedEnergyRaw,NodeList,"
    "AdminComment,JobName"
)
# A column of `job_records`, the fields that fill it, and what it is needed for.
_USES = (
    ("job", "JobID", "jobs by id, and steps matched to their jobs"),
    ("user", "User", "use and waste by user"),
    ("account", "Account", "use and bills by account"),
    ("partition", "Partition", "use and waits by partition"),
    ("state", "State", "hours lost to failures and timeouts"),
    ("submit", "Submit", "waits and the what-if replay"),
    ("start", "Start", "waits, bills by month and metered energy"),
    ("seconds", "ElapsedRaw", "hours held"),
    ("cpus", "AllocCPUS", "CPU-hours"),
    ("gpus", "AllocTRES", "GPU-hours and the memory held"),
    ("used_cpu_seconds", "TotalCPU, without --allocations,", "CPU efficiency"),
    ("used_memory_bytes", "TRESUsageInTot or MaxRSS, without --allocations,", "memory efficiency"),
    (
        "gpu_percent",
        "AdminComment",
        "GPU efficiency, if the site runs Jobstats",
    ),
    ("time_limit_seconds", "Timelimit", "time limits that are too long"),
    ("node_list", "NodeList", "metered energy and suspect nodes"),
    ("reported_joules", "ConsumedEnergyRaw", "energy without meters, if the site records it"),
)


def missing_fields(filled: Collection[str]) -> Iterator[str]:
    """What a fuller export would add to one that fills these columns of `job_records`."""
    return (f"{fields} would add {use}." for column, fields, use in _USES if column not in filled)


def needs_fuller_export(filled: Collection[str]) -> bool:
    """GPU use and energy stay empty in any export unless the site records them."""
    return any(missing_fields({*filled, "gpu_percent", "reported_joules"}))


def find(sheet: Sheet, role: str) -> Header | None:
    """The column that plays a role. Its name may end with a unit, as in `runtime_hours`."""
    if header := sheet.find(*NAMES[role]):
        return header
    keys = set(map(key_of, NAMES[role]))
    for header in sheet.headers[:200] if role not in ("job", "name", "node_list") else ():
        *name, last = words_of(header.name) or [""]
        if "".join(name) in keys and parse_unit(last):
            return header
    return None


def is_sacct(sheet: Sheet) -> bool:
    names = _ONLY_SACCT if sheet.separator == "|" else _SACCT_NAMES
    return any(header.name in _SACCT_SPELLINGS for header in sheet.headers) or any(map(sheet.has, names))


def _repeats(sheet: Sheet, ids: Header) -> bool:
    return 0 < 2 * sheet.raw(ids).n_unique() <= sheet.height


def is_job_table(sheet: Sheet) -> bool:
    def has(*roles: str) -> int:
        return sum(find(sheet, role) is not None for role in roles)

    lasts = has("stop", "seconds", "walltime")
    timed = (has("start") and lasts) or (has("submit") and (lasts or has("start")))
    named = has("job") or sheet.has("job name")
    # Readings may name their job and its times. Each row is then a moment, and the job repeats.
    ids = find(sheet, "job")
    if sheet.find("time", "timestamp", "datetime", "ts", "epoch", "sample time"):
        return bool(timed and ids and not _repeats(sheet, ids))
    owners, sizes = has("user", "account", "partition"), has("cpus", "gpus", "nodes", "node_list")
    if timed:
        return bool(named or has("submit") or (owners and (sizes or has("state"))))
    sacct_fields = sum(map(sheet.has, _ONLY_SACCT))
    facts = owners + has("state", "cpus", "gpus", "seconds", "submit")
    if is_sacct(sheet):
        return sacct_fields + facts + named >= 2 and bool(sacct_fields or facts)
    if sheet.has("date") or (ids and _repeats(sheet, ids)):
        return False
    return bool(has("seconds", "walltime") and (named or owners) and facts >= 2)
