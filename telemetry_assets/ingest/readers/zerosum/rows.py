"""Sorts ZeroSum's rows into readings and facts, and withholds the environment's values."""

import polars as pl

from telemetry_assets.ingest.tabular.sheet import Sheet

RESOURCES = {"node": "Node", "hwt": "HWT", "lwp": "LWP", "gpu": "GPU"}
# The only variables whose values are kept. They describe a job's shape, and none can hold a credential.
ALLOWED_VARIABLES = (
    *("OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND", "OMP_SCHEDULE", "OMP_WAIT_POLICY", "OMP_DYNAMIC"),
    *("SLURM_JOB_ID", "SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"),
    *("SLURM_CPUS_PER_TASK", "SLURM_GPUS_PER_NODE", "SLURM_JOB_PARTITION", "SLURM_CLUSTER_NAME"),
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "ZS_PERIOD"),
)
RECORDING_FACTS = ("period (s)", "start time", "elapsed (s)", "wall time (s)", "cpu time (s)", "exit status")
# Every measurement of a node has a space in its name, and no variable does.
ENVIRONMENT = (pl.col("resource") == "Node") & ~pl.col("name").str.contains(" ")
_ROW_START = r"""^\W?[^,;\t]*\W+\d+\W+\d+\W+(\d+\W+)?(HWT|LWP|GPU|Node\W+Property\W+0\W+(Mem|cray_pm ))"""


def classified_rows(sheet: Sheet) -> pl.DataFrame:
    """The usable rows, with `use` as `reading` or `fact`. A state's letter becomes its character code."""
    # What does not split into columns is the environment's unescaped text, unless it starts like a reading.
    is_damaged = pl.col("text").str.contains(_ROW_START)
    damaged, unsplit = sheet.broken.filter(is_damaged), sheet.broken.filter(~is_damaged)
    sheet.broken = damaged.with_columns(text=pl.lit(""), reason=pl.lit("The row is cut short or damaged"))
    rows = pl.DataFrame(
        {
            "line": sheet.lines,
            "host": sheet.text("hostname"),
            "step": sheet.text("step").cast(pl.Float64, strict=False),
            **{column: sheet.text(column) for column in ("rank", "resource", "type", "index", "name")},
            "text": sheet.text("value"),
        }
    ).with_columns(pl.col("resource").str.to_lowercase().replace_strict(RESOURCES, default=None))
    name, text, resource = pl.col("name"), pl.col("text"), pl.col("resource")
    whole = pl.all_horizontal(pl.col("host", "rank", "resource", "index", "name").is_not_null())
    whole &= pl.col("step").is_between(0, 1e8).fill_null(False)
    is_property = (resource != "Node") & (pl.col("type").str.to_lowercase() == "property").fill_null(False)
    fact = ENVIRONMENT | is_property | name.is_in(RECORDING_FACTS)
    rows = rows.with_columns(
        use=pl.when(whole).then(pl.when(fact).then(pl.lit("fact")).otherwise(pl.lit("reading"))),
        text=pl.when(~ENVIRONMENT | name.is_in(ALLOWED_VARIABLES)).then(text),
    )
    letters = {chr(code): float(code) for code in range(ord("A"), ord("z") + 1)}
    number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    state = text.replace_strict(letters, default=None, return_dtype=pl.Float64)
    rows = rows.with_columns(value=pl.when(name == "state").then(state).otherwise(number))
    sheet.reject(rows["use"].is_null(), "The row has no host, rank, step, resource, index or name")
    # Such a row stays in the frame, because its place in the file gives the later ones their time.
    unreadable = (rows["use"] == "reading").fill_null(False) & rows["value"].is_null()
    sheet.reject(unreadable, "The value is not a number")
    withheld = unsplit.select("line", resource=pl.lit("Node"), name=pl.lit("unreadable"), use=pl.lit("fact"))
    return pl.concat([rows.drop("type"), withheld], how="diagonal")
