"""How schedulers spell durations, sizes, states and resources."""

from collections.abc import Callable
from string import ascii_letters, digits

import polars as pl

from telemetry_assets.ingest.parsed import JOBS

MIB = 2.0**20

_DURATION = (
    r"^(?:(?<days>\d+)(?:-|\+| days?,? ))?(?:(?<hours>\d+):)??(?:(?<minutes>\d+):)?(?<seconds>[\d.]+)$"
)
_SIZE = r"^[\d.]+ ?[kKmMgGtTpP]?i?[bB]?[nc]?$"
# Old Slurm databases mark a request per CPU by setting this bit of the megabytes.
_PER_CPU_FLAG = 2.0**31
# Slurm's "no value" is 2^64 - 2, which other tools round or cut to 2^63.
_NO_JOULES = 9e18
_STATES = {
    "COMPLETED": ("CD", "COMPLETE", "DONE", "FINISHED", "SUCCESS", "SUCCEEDED"),
    "FAILED": ("FAIL", "FAILURE", "ERROR", "EXIT"),
    "CANCELLED": ("CA", "CANCELED", "KILLED"),
    "TIMEOUT": ("TO", "TIMED_OUT"),
    "OUT_OF_MEMORY": ("OOM", "OUT_OF_ME"),
    "NODE_FAIL": ("NF",),
    "RUNNING": ("R",),
    "PENDING": ("PD", "QUEUED", "WAITING"),
}


def per_spelling(cells: pl.Series, parse: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Parse each distinct cell once, which pays where a column has few."""
    spellings = cells.unique().to_frame("cell").with_columns(value=parse(pl.col("cell")))
    return cells.to_frame("cell").join(spellings, on="cell", how="left", maintain_order="left")["value"]


def _number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def duration(text: pl.Expr) -> pl.Expr:
    """Seconds from `1-02:03:04`, `02:03:04`, `03:04.5` or a bare number. Null for `UNLIMITED` and the like."""
    days, hours, minutes = (_number(pl.field(name)).fill_null(0) for name in ("days", "hours", "minutes"))
    total = 86_400 * days + 3600 * hours + 60 * minutes + _number(pl.field("seconds"))
    return text.str.extract_groups(_DURATION).struct.with_fields(total=total).struct.field("total")


def _powers(base: float) -> dict[str, float]:
    return {prefix: base ** (place + 1) for place, prefix in enumerate("KMGTP")}


def size(text: pl.Expr, bare: float = 1.0) -> pl.Expr:
    """Bytes from `12756K`, `4Gn` or `8gb`, in powers of 1,024. `bare` is the unit of a number without one."""
    # Every step has a size, and trimming is several times faster than a pattern's groups.
    cell = pl.field("cell")
    prefix = cell.str.strip_chars_start(f"{digits}. ").str.head(1).str.to_uppercase()
    factor = prefix.replace_strict(_powers(1024.0), default=bare)
    number = _number(cell.str.strip_chars_end(f"{ascii_letters} "))
    total = pl.when(cell.str.contains(_SIZE)).then(number * factor)
    return pl.struct(cell=text).struct.with_fields(total=total).struct.field("total")


def requested_memory(text: pl.Expr, amount: pl.Expr, cpus: pl.Expr, nodes: pl.Expr) -> pl.Expr:
    """A job's whole memory from Slurm's ReqMem and its `size`. Zero asks for all, which is of unknown size."""
    flagged = amount >= _PER_CPU_FLAG * MIB
    total = (
        pl.when(flagged)
        .then((amount - _PER_CPU_FLAG * MIB) * cpus)
        .when(text.str.ends_with("c"))
        .then(amount * cpus)
        .when(text.str.ends_with("n"))
        .then(amount * nodes)
        .otherwise(amount)
    )
    return positive(total)


def joules(text: pl.Expr) -> pl.Expr:
    """Slurm's ConsumedEnergy, whose prefixes are powers of 1,000."""
    factor = text.str.slice(-1).replace_strict(_powers(1000.0), default=1.0)
    amount = _number(text.str.strip_chars_end("KMGTP")) * factor
    return pl.when(amount < _NO_JOULES).then(positive(amount))


def positive(value: pl.Expr) -> pl.Expr:
    return pl.when(value > 0).then(value)


def state(text: pl.Expr) -> pl.Expr:
    word = text.str.to_uppercase().str.replace(r"( BY .*|\+)$", "").str.replace_all(" ", "_")
    return word.replace({spelling: name for name, spellings in _STATES.items() for spelling in spellings})


def resource(tres: pl.Expr, name: str) -> pl.Expr:
    """One entry of `cpu=8,mem=4G`, as text."""
    return tres.str.extract(rf"(?:^|,){name}=([^,]+)")


def gpus(tres: pl.Expr) -> pl.Expr:
    """`gres/gpu=2,gres/gpu:a100=2` is two cards. Typed entries count only where the plain one is absent."""
    typed = tres.str.extract_all(r"gres/gpu:[^=,]+=\d+").list.eval(
        _number(pl.element().str.extract(r"=(\d+)"))
    )
    return pl.coalesce(_number(resource(tres, "gres/gpu")), typed.list.sum().abs())


def array_tasks(job: str) -> int | None:
    """`12_[4-10%2]` stands for seven tasks, and `12_[1-9:2,20]` for six."""
    total = 0
    for part in job.partition("[")[2].rstrip("]").partition("%")[0].split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        if not (first + last + step).isdecimal() or not first or len(part) > 30:
            return None
        total += len(range(int(first), int(last or first) + 1, int(step or 1) or 1))
    return total


def as_jobs(rows: pl.DataFrame) -> pl.DataFrame:
    """A reader's rows with every column of `JOBS`. What the source does not have is null."""
    defaults = {"step": False, "steps": 0}
    absent = (pl.lit(defaults.get(name), kind).alias(name) for name, kind in JOBS.items() if name not in rows)
    return rows.with_columns(absent).select(*JOBS).cast(JOBS, strict=False)
