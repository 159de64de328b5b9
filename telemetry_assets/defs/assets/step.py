"""What every step does around its computation: version its outputs, draft them, and record a failure."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
import msgspec
import polars as pl

from telemetry_assets.analyses.registry import TABLES
from telemetry_assets.defs.assets.declaration import CODE, SETTINGS
from telemetry_assets.defs.experiment_run import ExperimentRun
from telemetry_assets.defs.failures import explained
from telemetry_assets.defs.io_manager import Draft, load, path_of
from telemetry_assets.errors import TelemetryError
from telemetry_assets.settings.views import digests, only
from telemetry_assets.storage import files, records
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.records import Provenance
from telemetry_assets.storage.warehouse import ReadingBatches, Rows, write_table

Context = dg.AssetExecutionContext | dg.OpExecutionContext
Content = Rows | bytes | msgspec.Struct
ERRORS = (Exception, pl.exceptions.PanicException)


class Step:
    """`inputs` are what the IO manager loaded. `source` is the digest of the files, for the step that reads them."""

    def __init__(
        self, context: Context, run: ExperimentRun, inputs: Mapping[str, Any], drafts: ExitStack
    ) -> None:
        self.run, self.name = run, context.assets_def.node_def.name
        self.selected = {key.to_user_string() for key in context.selected_asset_keys}
        self.source: str | None = None
        self.drafts: dict[str, Path] = {}
        self.error: str | None = None
        self._context, self._cleanup = context, drafts
        self._spec = next(iter(context.assets_def.specs_by_key.values()))
        self._settings = [path for path in self._spec.metadata[SETTINGS].split(", ") if path]
        self._inputs = dict(inputs)

    def borrow(self, asset: str, experiment: str) -> None:
        """Also load a declared input from another experiment, if that one has it."""
        with suppress(TelemetryError):
            if asset in self._inputs:
                self._inputs[f"{asset}@{experiment}"] = load(self.run.home, asset, experiment)

    @cached_property
    def experiment(self) -> Experiment:
        """The declared inputs and settings, and nothing else."""
        return Experiment(self.run.name, only(self.run.settings, self._settings), self._inputs)

    @cached_property
    def provenance(self) -> Provenance:
        record, inputs = records.read(self.run.home, self.run.name), {}
        lineage: dict[str, str] = {}
        for key, content in self._inputs.items():
            asset, _, other = key.partition("@")
            owner = records.read(self.run.home, other) if other else record
            inputs[key] = "" if content is None else owner.version(asset)
            lineage |= record.assets[key].lineage if inputs[key] and not other else {}
        code, settings = str(self._spec.code_version), digests(self.run.settings, self._settings)
        made_from = json.dumps([self.name, code, inputs, settings, self.source], sort_keys=True)
        version = hashlib.sha256(made_from.encode()).hexdigest()[:20]
        return Provenance(
            version,
            self._spec.metadata[CODE],
            code,
            inputs,
            settings,
            self.source,
            lineage | {self.name: version},
        )

    def draft(self, outputs: Iterable[tuple[str, Content]]) -> None:
        """Write each selected output beside its place, as it comes."""
        for asset, content in outputs:
            if asset not in self.selected:
                # The outputs that follow may be gathered while these batches are made.
                deque(content.batches if isinstance(content, ReadingBatches) else (), maxlen=0)
                continue
            file = self._cleanup.enter_context(files.drafting(path_of(self.run.home, asset, self.run.name)))
            if isinstance(content, msgspec.Struct):
                file.write_bytes(msgspec.json.encode(content, enc_hook=lambda value: value.tolist()))
            elif isinstance(content, bytes):
                file.write_bytes(content)
            else:
                write_table(file, TABLES[asset], self.run.name, content, self.provenance.version)
            files.flush(file)
            self.drafts[asset] = file

    def outputs(self, metadata: Mapping[str, Any] = {}) -> Iterator[dg.MaterializeResult[Draft]]:
        """Hand the drafts to the IO manager."""
        made, record = self.provenance, records.read(self.run.home, self.run.name)
        if changing := [asset for asset in self.drafts if record.version(asset) not in ("", made.version)]:
            self.run.before_replacing()
            # After a kill between a file's replacement and its record, the asset must not pass for the old one.
            with records.editing(self.run.home, self.run.name) as record:
                record.assets = {asset: was for asset, was in record.assets.items() if asset not in changing}
        marks = {"simulated": True} if record.summary.get("simulated") or self.run.settings.simulated else {}
        while self.drafts:
            asset = next(iter(self.drafts))
            draft = Draft(self.drafts.pop(asset), self.name, made)
            yield dg.MaterializeResult(
                asset_key=asset,
                value=draft,
                metadata={**marks, **metadata},
                data_version=dg.DataVersion(made.version),
            )

    def fail(self, error: BaseException) -> str:
        """Record why the step failed, as far as the disk allows."""
        self.error, self.run.has_failed = explained(error, self.name, self.run.home), True
        with suppress(OSError), records.editing(self.run.home, self.run.name) as record:
            record.errors[self.name] = self.error
        return self.error


@contextmanager
def running(
    context: Context, run: ExperimentRun, inputs: Mapping[str, Any], mixed_inputs: bool = False
) -> Iterator[Step]:
    """Unless `mixed_inputs` allows it, a step is refused whose inputs were made from different data."""
    record = records.read(run.home, run.name)
    try:
        if not mixed_inputs and (pair := record.conflict(inputs)):
            raise TelemetryError(
                f"`{pair[0]}` and `{pair[1]}` were made from different data, so nothing can be computed from both. "
                f"Materialize all of {run.name}, or include the upstream assets."
            )
        run.start()
    except (TelemetryError, OSError) as error:
        message = explained(error, context.assets_def.node_def.name, run.home)
        context.log.error(message)
        raise dg.Failure(message, allow_retries=False) from None
    with ExitStack() as drafts:
        step = Step(context, run, inputs, drafts)
        run.progress(step.name.removesuffix("_step"))
        try:
            yield step
        except ERRORS as error:
            context.log.error(message := step.fail(error))
            raise dg.Failure(message, allow_retries=False) from (
                None if isinstance(error, TelemetryError) else error
            )
    if step.name in record.errors and step.selected and not step.error:
        with records.editing(run.home, run.name) as record:
            record.errors.pop(step.name, None)
