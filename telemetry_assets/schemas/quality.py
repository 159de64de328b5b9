"""The checks that every experiment gets. An analysis declares its own beside its code."""

from telemetry_assets.schemas.checks import Check

READABLE = Check(
    "readable",
    "raw_scrapes",
    "At least one reading, span or record could be read.",
    "Fix the files named, or run `telemetry inspect` on them. The last good tables are kept.",
    blocking=True,
)
SCHEMA = Check(
    "schema",
    "raw_scrapes",
    "What the readers gave fits the tables' columns, types and keys.",
    "Run `telemetry inspect` on the file named, and report it as a fault in its reader.",
    blocking=True,
)
REJECTED_ROWS = Check(
    "rejected_rows",
    "rejects",
    "No record was rejected.",
    "Look up each file, line and reason in `rejects`. The rest of the data loaded.",
)
SKIPPED_FILES = Check(
    "skipped_files",
    "files",
    "Every file that looks like data was read.",
    "Totals are partial without these files. Fix them, or move them out of the folder.",
)
DUPLICATES = Check(
    "duplicates",
    "raw_scrapes",
    "No record repeats.",
    "Each is counted once, so results stand. Look for overlapping exports or a logger that retries.",
)
UNPAIRED_SPANS = Check(
    "unpaired_spans",
    "spans",
    "Every START has its STOP.",
    "These are in `rejects` and in no timing. Look for crashed tasks or a log that was cut off.",
)
COMPLETE_INPUT = Check(
    "complete_input",
    "files",
    "No file is cut off, partial or empty.",
    "Totals may be too low. Copy or fetch these files again.",
)
SERIES_COUNT = Check(
    "series_count",
    "raw_series",
    "The number of series is within `limits.series_warning`.",
    "Drop the label that makes so many, such as a request id, or split the experiment.",
)
KNOWN_METRICS = Check(
    "known_metrics",
    "raw_series",
    "At least one series is a metric that the analyses know.",
    "Name each one's metric under `metrics` in experiment.toml, or describe the tool in a profile. "
    "`telemetry inspect` prints a start for either.",
)
CLOCKS = Check(
    "clocks",
    "signals",
    "Times state their zone, and the sources' clocks agree.",
    "Set `timezone` in experiment.toml to the zone that the files were written in.",
)
REQUESTED_PERIOD = Check(
    "requested_period",
    "signals",
    "The readings span at least 90% of the period that a pull or `filter` asked for.",
    "Totals are partial. Check how long the server keeps its data, or narrow the period with `filter`.",
)
ASSUMPTIONS = Check(
    "assumptions",
    "signals",
    "Nothing had to be assumed about units, types or the folder's layout.",
    "Confirm or correct each in experiment.toml.",
)
GAPS = Check(
    "gaps",
    "signals",
    "No signal misses readings.",
    "Short gaps are bridged and long ones left out. If they matter, look at the collector's timeouts.",
)
STALE_SERIES = Check(
    "stale_series",
    "signals",
    "No signal falls silent for longer than the staleness limit.",
    "Nothing is filled in or counted there. See whether the exporter or the machine was down.",
)
COUNTER_RESETS = Check(
    "counter_resets",
    "signals",
    "No counter started again.",
    "Rates allow for it, but lose what was counted just before a restart. See why the source restarted.",
)
VALUE_RANGE = Check(
    "value_range",
    "signals",
    "Every value is possible for its metric.",
    "These readings are left out. If there are many, the unit is probably wrong: set it under `metrics`.",
)
COPIES_AGREE = Check(
    "copies_agree",
    "signals",
    "Series that measure the same thing agree.",
    "One copy is used. If they are different things, name the label that tells them apart in `label_names`.",
)
CONSTANT_METRICS = Check(
    "constant_metrics",
    "signals",
    "Every metric that should move does.",
    "They are left out of correlations. If one should have moved, its sensor or query is broken.",
)
IDENTICAL_METRICS = Check(
    "identical_metrics",
    "signals",
    "No two metrics hold the same values.",
    "One query was probably saved under two names. Do not read them as separate evidence.",
)
MISSING_LABELS = Check(
    "missing_labels",
    "entities",
    "Every series says which entity it is about.",
    "They are kept under `unknown`. If your label has another name, map it in `label_names`.",
)
ANALYSES = Check(
    "analyses",
    "coverage",
    "No analysis failed.",
    "Its last good tables are kept, and the other analyses stand. Please report an error in the code, with the run's log.",
    blocking=True,
)
UP_TO_DATE = Check(
    "up_to_date",
    "report",
    "Every asset of the experiment is from its present input, settings and code.",
    "Materialize the whole partition, or use `telemetry refresh`. The nightly schedule also does so.",
)

INPUT_CHECKS = (
    READABLE,
    SCHEMA,
    REJECTED_ROWS,
    SKIPPED_FILES,
    DUPLICATES,
    UNPAIRED_SPANS,
    COMPLETE_INPUT,
    SERIES_COUNT,
    KNOWN_METRICS,
)
SIGNAL_CHECKS = (
    *(CLOCKS, REQUESTED_PERIOD, ASSUMPTIONS, GAPS, STALE_SERIES, COUNTER_RESETS, VALUE_RANGE),
    *(COPIES_AGREE, CONSTANT_METRICS, IDENTICAL_METRICS, MISSING_LABELS),
)
