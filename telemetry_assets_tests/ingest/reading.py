"""Reads some content as a file, and shows the result in a form that is easy to compare."""

import json
import tempfile
from pathlib import Path

from upath import UPath

from telemetry_assets.catalogue.metric import folded
from telemetry_assets.ingest.readers.registry import read_file
from telemetry_assets.settings import Settings
from telemetry_assets.units import parse_unit


class Read:
    def __init__(self, pieces):
        self.pieces = pieces
        self.status, self.format, self.reason = pieces[0].status, pieces[0].format, pieces[0].reason
        self.notes = [note for piece in pieces for note in piece.notes]
        self.checks = {note.check for note in self.notes}
        self.said = " ".join([self.reason or "", *(note.detail for note in self.notes)])
        self.rejects = self.rows("rejects")
        self.rejected_lines = [line for line, _ in self.rejects]
        self.samples = [
            row | {"labels": json.loads(row["labels"])}
            for piece in pieces
            for row in piece.samples.join(piece.series, on="series", maintain_order="left").to_dicts()
        ]

    def rows(self, frame):
        return [row for piece in self.pieces for row in getattr(piece, frame).rows()]

    def column(self, field, name=None):
        return [sample[field] for sample in self.samples if name in (None, sample["name"])]

    def values(self, name=None):
        return self.column("value", name)

    @property
    def times(self):
        return [time and time.replace(tzinfo=None).isoformat(" ") for time in self.column("time")]

    @property
    def units(self):
        return {sample["name"]: sample["unit"] for sample in self.samples}

    @property
    def content(self):
        """Everything that later stages use, without line numbers and the spelling of names and units."""
        found = [(frame, *row[:-1]) for frame in ("events", "jobs", "records") for row in self.rows(frame)]
        found += [label for piece in self.pieces for label in piece.trial_labels.items()]
        for sample in self.samples:
            base, factor = parse_unit(sample["unit"]) or (None, 1)
            labels = sorted((folded(label), value) for label, value in sample["labels"].items())
            value = f"{sample['value'] * factor:.13g}"
            found.append((folded(sample["name"]), labels, sample["type"], sample["time"], value, base))
        return sorted(map(str, found))


def read(content, name="data.csv", **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Read(list(read_file(UPath(path), name, Settings.model_validate(settings))))
