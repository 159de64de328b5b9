"""The tables that every experiment has. An analysis declares its own beside its code."""

from telemetry_assets.schemas.jobs import JOB_RECORDS
from telemetry_assets.schemas.table import (
    ENTITY,
    HOST,
    KIND,
    METRIC,
    TIME,
    TRIAL,
    Artifact,
    Table,
    flag,
    integer,
    moment,
    number,
    text,
)

_FILE = text("file", "The file's path inside the experiment.")
_SERIES = integer("series", "The row of `signal_series` that describes this signal.")
_UNIT = text("unit", "The unit of the values, where it is known.")
_NAME = text("name", "The series' name in its source.")
_LABELS = text("labels", "The series' labels in its source, as a JSON object.")
_CLOCK = text(
    "clock",
    "`zoned` where the file or `timezone` gives the zone of its times, `unzoned` where they were read as UTC, "
    "`mixed` where it is made from both.",
)

FILES = Table(
    "files",
    "Every input file and what became of its records: records = stored + duplicates + rejected + filtered.",
    (
        _FILE,
        TRIAL,
        text("format", "The reader that took the file."),
        text(
            "status", "`read`, `skipped` (could not be read) or `ignored` (not telemetry, such as a README)."
        ),
        text("reason", "Why the file was skipped or ignored."),
        integer("records", "Readings, events and other records found. A wide row holds one per filled cell."),
        integer("stored", "Records kept."),
        integer("duplicates", "Exact repeats of a stored record."),
        integer("rejected", "Records listed in `rejects`."),
        integer("filtered", "Records outside the `filter` settings."),
        text(
            "incomplete",
            "Why a file that was read may lack data, such as that it is cut off; one reason per line.",
        ),
    ),
    key=("file",),
)

RAW_SCRAPES = Table(
    "raw_scrapes",
    "Every reading as its source gave it, once, under its original name and labels.",
    (
        TRIAL,
        _NAME,
        _LABELS,
        TIME,
        number("value", "The value as read."),
        _UNIT,
        integer("raw_series", "Numbers the distinct series of the experiment."),
    ),
)

RAW_SERIES = Table(
    "raw_series",
    "One row per series in `raw_scrapes`.",
    (
        integer("raw_series", "The number that `raw_scrapes` uses."),
        TRIAL,
        _NAME,
        _LABELS,
        _UNIT,
        text(
            "type", "`gauge`, `counter` or `interval` where the source says; `computed` for a query's result."
        ),
        text("format", "The reader that gave the series."),
        integer("samples", "Readings stored."),
        integer(
            "rises", "Readings above the one before. With the next two, this tells a counter from a gauge."
        ),
        integer("falls", "Readings below the one before."),
        integer("small_falls", "Falls by less than half, which a restart seldom gives."),
        _CLOCK,
    ),
    key=("raw_series",),
)

SPANS = Table(
    "spans",
    "Timed pieces of work: the phases of a START/STOP log, and batch jobs.",
    (
        TRIAL,
        text("kind", "`phase` for a START/STOP pair, `job` for a row of a job table."),
        text("job", "The job, where the source names one."),
        text("task", "The task that a phase belongs to."),
        text("name", "The phase's or the job's name."),
        HOST,
        moment("start", "When the work began."),
        moment("stop", "When it ended."),
        number("seconds", "Its length."),
        text("labels", "What else the source says of it, as a JSON object."),
        _CLOCK,
    ),
)

RECORDS = Table(
    "records",
    "Input that has no time axis, such as render tiles and Kubernetes objects.",
    (
        TRIAL,
        text("kind", "What the record describes, such as `tile` or `ClusterQueue`."),
        text("name", "Which one."),
        text("fields", "Its content, as a JSON object."),
    ),
)

TRIALS = Table(
    "trials",
    "The executions inside the experiment, with their labels.",
    (
        TRIAL,
        text("workload", "The `workload` label."),
        integer("replicas", "The `replicas` label."),
        text("labels", "All labels, as a JSON object."),
        moment("start", "The first reading or span."),
        moment("stop", "The last."),
        number("seconds", "The time between them."),
        flag("simulated", "Whether a generator wrote the data."),
    ),
    key=("trial",),
)

REJECTS = Table(
    "rejects",
    "Input that was left out, each with its place and the reason.",
    (
        _FILE,
        integer("line", "The line, counted from 1; in a format without lines, the record's position."),
        text("reason", "What was wrong."),
        TRIAL,
    ),
)

ENTITIES = Table(
    "entities",
    "The things measured: nodes, hardware and software threads, GPUs, pods, queues and devices.",
    (
        TRIAL,
        ENTITY,
        KIND,
        HOST,
        text("cluster", "The cluster, or `unknown`."),
        text("labels", "The labels on which all of its series agree, as a JSON object."),
    ),
    key=("trial", "kind", "entity"),
)

SIGNALS = Table(
    "signals",
    "Readings under known names and units at their native cadence, with counters turned into rates.",
    (
        TRIAL,
        ENTITY,
        KIND,
        METRIC,
        TIME,
        number("value", "The reading; for a rate, the mean over the interval that ends at `time`."),
        number("interval_seconds", "For a rate, its interval: `value` times this is the amount. Else null."),
        _UNIT,
        _SERIES,
    ),
)

SIGNAL_SERIES = Table(
    "signal_series",
    "One row per signal: what it is, its cadence, its statistics and its faults.",
    (
        _SERIES,
        TRIAL,
        ENTITY,
        KIND,
        HOST,
        METRIC,
        text("quantity", "`metric` without its qualifiers."),
        text(
            "qualifiers", "The labels that tell it from the entity's other signals of that quantity, as JSON."
        ),
        _UNIT,
        flag("known", "Whether the catalogue defines the quantity."),
        flag("bookkeeping", "Whether it records a setting or an identity, and so is left out of statistics."),
        text("source", "The name of the raw series behind it, or `derived`."),
        flag("rate", "Whether its values are means over intervals."),
        integer("samples", "Readings."),
        moment("start", "The first reading, or the start of the first interval."),
        moment("stop", "The last reading."),
        number("cadence_seconds", "The median time between readings; null for a single reading."),
        number("staleness_seconds", "The longest silence that is bridged."),
        number("min", "The lowest value."),
        number("max", "The highest value."),
        number("mean", "The mean of the readings."),
        number("sd", "Their standard deviation."),
        integer("gaps", "Silences longer than 1.5 cadences."),
        number("lost_seconds", "Time inside silences too long to bridge."),
        integer("resets", "Times that a counter behind it started again."),
        integer("out_of_range", "Readings left out as impossible or as meter faults."),
        integer("conflicts", "Copies of the series that disagreed with the one chosen."),
        text("digest", "A hash of its times and values."),
        _CLOCK,
    ),
    key=("series",),
)

ALIGNED_GRID = Table(
    "aligned_grid",
    "Signals on one regular time grid. A silence longer than the staleness limit has no cells.",
    (
        TRIAL,
        ENTITY,
        KIND,
        METRIC,
        moment("time", "The start of the cell, in UTC."),
        number("value", "The mean of the cell's readings, or the value carried into a filled cell."),
        integer("samples", "Readings in the cell."),
        flag("filled", "True where the cell has no reading. Leave these out of statistics."),
        _SERIES,
    ),
)

CHECKS = Table(
    "checks",
    "The result of every check that applied to the data.",
    (
        text("name", "The check."),
        flag("passed", "Whether it passed."),
        text("severity", "`error` blocks the run; `warning` does not."),
        text("detail", "What was found."),
        text("advice", "What to do when it fails."),
        text("offenders", "Examples of the offending series, files or rows, as a JSON array."),
    ),
)

COVERAGE = Table(
    "coverage",
    "Which analyses ran, and what data the others would need.",
    (
        text("analysis", "The analysis."),
        flag("ran", "Whether the data supported it."),
        text("reason", "What is missing, where it did not run or ran in part."),
    ),
)

FINDINGS = Table(
    "findings",
    "Computed statements about the system, each with its evidence, its cost and what to do, and then the key figures.",
    (
        integer(
            "rank",
            "1 for the finding that matters most: by severity, then by `share`. A sweep's recommendation comes "
            "before the warnings, and key figures come last.",
        ),
        text("analysis", "The analysis that made it."),
        text("code", "The kind of finding, such as `slow_hosts`."),
        text("severity", "`critical`, `warning` or `info`."),
        text("subject", "What it is about."),
        text("message", "What was found, and its size."),
        text("advice", "What to do."),
        text("evidence", "How we know."),
        number("cost", "What it costs, in `cost_unit`."),
        text("cost_unit", "Such as host-hours, GPU-hours or kWh."),
        number("share", "The cost as a part of all that the experiment used of that resource, 0 to 1."),
        text("confidence", "`high`, `medium` or `low`, where the evidence is indirect."),
        text("chart", "The anchor of its chart in the report."),
        TRIAL,
        text("members", "Every host, GPU, pod, job or trial that it is about, as a JSON array of names."),
        flag("key_figure", "True for a total or a description, which asks for no action."),
        text("share_of", "What `share` is a share of, in words."),
    ),
    key=("rank",),
)

MEASURES = Table(
    "measures",
    "Headline numbers, which the UI plots across experiments and `telemetry compare` compares.",
    (
        text("analysis", "The analysis that gave it."),
        text("name", "The measure, with its unit as suffix."),
        text("subject", "The workload, phase or nodegroup; empty for the whole experiment."),
        text("label", "Its name in words."),
        number("value", "The estimate; null for a measure that is a word."),
        text("unit", "Its unit."),
        number(
            "standard_error", "Its uncertainty, allowing for dependence between readings; null if unknown."
        ),
        integer("n", "The number of independent units behind `standard_error`."),
        text("better", "`lower`, `higher`, or null where neither is."),
        text("verdict", "The value of a measure that is a word, such as a workload class."),
        text("partial_reason", "What the data behind it lacks; null where nothing is known to be missing."),
    ),
)

INPUT_TABLES = (RAW_SCRAPES, RAW_SERIES, SPANS, JOB_RECORDS, RECORDS, TRIALS, FILES, REJECTS)
SIGNAL_TABLES = (SIGNALS, SIGNAL_SERIES, ENTITIES)
SUMMARY_TABLES = (FINDINGS, COVERAGE, MEASURES, CHECKS)

INGEST_RESULT = Artifact(
    "ingest_result",
    "The results of the checks on the input, and the readers' warnings.",
    "ingest_result.json",
)
SIGNALS_RESULT = Artifact(
    "signals_result", "The results of the checks on the signals.", "signals_result.json"
)
REPORT = Artifact(
    "report",
    "One HTML page that opens offline: findings, data quality, and one section per analysis.",
    "report.html",
)


# The kind of the records that hold events without a partner, and how they spell their time.
UNPAIRED = "unpaired"
EVENT_TIME = "%Y-%m-%dT%H:%M:%S%.6fZ"
