"""Each analysis as assets: its tables, and `<analysis>_result` with its findings, measures and report section."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg

from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Outputs, Result, Stage
from telemetry_assets.defs import checks, metadata
from telemetry_assets.defs.assets.declaration import stored_assets
from telemetry_assets.defs.assets.step import ERRORS, Content, Step, running
from telemetry_assets.defs.failures import is_resource_error
from telemetry_assets.defs.resources import ExperimentResource
from telemetry_assets.errors import TelemetryError
from telemetry_assets.schemas.table import Artifact, SchemaError, Table
from telemetry_assets.storage import inputs as sources


def _complete(declared: Sequence[Table | Artifact], given: Outputs) -> list[tuple[str, Content]]:
    """An output that is left out is stored empty."""
    if undeclared := given.keys() - {output.name for output in declared}:
        raise SchemaError(f"An analysis gave outputs that it does not declare: {sorted(undeclared)}.")
    return [
        (each.name, given.get(each.name, each.empty() if isinstance(each, Table) else b""))
        for each in declared
    ]


@contextmanager
def _sparing_the_others(context: dg.AssetExecutionContext, step: Step) -> Iterator[None]:
    """Dagster abandons all that follows a failed step, and users should still get the report.

    So a step that breaks ends without its outputs, and the `analyses` check fails the run afterwards.
    In a run without that check, the step itself fails.
    """
    try:
        yield
    except ERRORS as error:
        planned = context.run.step_keys_to_execute or context.job_def.graph.node_dict
        if is_resource_error(error) or checks.ANALYSES_STEP not in planned:
            raise
        message = step.fail(error)
        context.log.error(
            message if isinstance(error, TelemetryError) else f"{message}\n{traceback.format_exc()}"
        )


def stage_assets(stage: Stage, code: str) -> dg.AssetsDefinition:
    @stored_assets(
        stage.outputs,
        name=f"{stage.name}_step",
        description=stage.description,
        group=stage.group,
        code=code,
        reads=stage.reads,
        settings=stage.settings,
    )
    def assets(
        context: dg.AssetExecutionContext, telemetry_job: ExperimentResource, **inputs: Any
    ) -> Iterator[Any]:
        with running(context, telemetry_job.run, inputs) as step, _sparing_the_others(context, step):
            try:
                outputs, note = stage.compute(step.experiment), {}
            except NotApplicableError as missing:
                outputs, note = {}, {"did not apply": str(missing)}
            step.draft(_complete(stage.outputs, outputs))
            yield from step.outputs(note)

    return assets


def analysis_assets(analysis: Analysis[Any]) -> dg.AssetsDefinition:
    reads = {dg.AssetKey(name) for name in analysis.reads}
    own = {dg.AssetKey(table.name) for table in analysis.tables}

    @stored_assets(
        (*analysis.tables, analysis.result),
        name=f"{analysis.name}_step",
        description=analysis.question,
        group=analysis.group,
        code=analysis.module,
        reads=analysis.reads,
        settings=analysis.settings,
        checks=analysis.checks,
        internal_asset_deps={table.name: reads for table in analysis.tables}
        | {analysis.result.name: own or reads},
    )
    def assets(
        context: dg.AssetExecutionContext, telemetry_job: ExperimentResource, **inputs: Any
    ) -> Iterator[Any]:
        with running(context, telemetry_job.run, inputs) as step, _sparing_the_others(context, step):
            run = step.run
            for asset, other in analysis.borrows(run.name, run.settings, lambda: sources.names(run.home)):
                step.borrow(asset, other)
            try:
                work = analysis.compute(step.experiment)
            except NotApplicableError as missing:
                step.draft(
                    [
                        *_complete(analysis.tables, {}),
                        (analysis.result.name, Result(ran=False, reason=str(missing))),
                    ]
                )
                yield from step.outputs({"did not apply": str(missing)})
                return
            step.draft(_complete(analysis.tables, analysis.frames(work)))
            # The tables are stored first, so that a fault in a finding or a chart cannot cost one.
            yield from step.outputs()
            if analysis.result.name in step.selected or context.selected_asset_check_keys:
                result = analysis.result_of(work)
                step.draft([(analysis.result.name, result)])
                yield from step.outputs(metadata.result_metadata(result))
                yield from checks.results(context, result.checks)

    return assets
