"""The extensions of input files. They only shape names, since a file's format is recognised by its content."""

import re

_DATA = "csv|tsv|json|jsonl|ndjson|prom|parquet|xlsx"
# Files with these hold other things as often as readings.
_GENERAL = "psv|tab|txt|dat|log|om|yaml|yml|pq"
_COMPRESSION = "gz|zst|zstd|bz2|xz"
_ARCHIVES = "zip|tar|tgz"

ALL_EXTENSIONS = re.compile(rf"(\.({_DATA}|{_GENERAL}|{_COMPRESSION}|{_ARCHIVES}))+$", re.IGNORECASE)
DATA_EXTENSION = re.compile(rf"\.({_DATA})(\.({_COMPRESSION}))?$", re.IGNORECASE)
ARCHIVE_EXTENSION = re.compile(rf"\.({_ARCHIVES})(\.\w+)?$", re.IGNORECASE)
