"""From every analysis' result to the summary tables, the report and the overview.

An analysis that fails yields no result, and the others must still be reported. The one kind of input that
Dagster lets go missing is a fan-in, and it cannot load assets through one. So these steps wait for the results
on a fan-in, and then load the same list through the IO manager's `load`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg
import polars as pl

from telemetry_assets.analyses.incidents.tables import INCIDENTS
from telemetry_assets.analyses.registry import RESULTS
from telemetry_assets.defs import alerts, metadata
from telemetry_assets.defs.assets.declaration import asset_options
from telemetry_assets.defs.assets.step import Step, running
from telemetry_assets.defs.experiment_run import ExperimentRun
from telemetry_assets.defs.io_manager import REPORT, WAREHOUSE, load
from telemetry_assets.defs.partitions import EXPERIMENTS
from telemetry_assets.defs.resources import ExperimentResource
from telemetry_assets.report import publish, summary
from telemetry_assets.report.overview import entity_facts
from telemetry_assets.report.server import url_of
from telemetry_assets.schemas import tables
from telemetry_assets.schemas.table import Artifact, Table
from telemetry_assets.storage import freshness, records


def _results(run: ExperimentRun) -> dict[str, Any]:
    """After a failure, a result that is from earlier data is left out, so that no finding describes other data."""
    record = records.read(run.home, run.name)
    earlier = {
        name for name in RESULTS if record.errors and record.conflict([tables.SIGNALS_RESULT.name, name])
    }
    return {name: None if name in earlier else load(run.home, name, run.name) for name in RESULTS}


@dg.op(out=dg.Out(dg.Nothing, io_manager_key=WAREHOUSE))
def no_result() -> None:
    """Gives a fan-in one member that is always there. Dagster skips a step whose fan-in is empty."""


def _gathering_asset(
    output: Table | Artifact, code: str, reads: Sequence[str], compute: Callable[[Step], Iterator[Any]]
) -> dg.AssetsDefinition:
    """An asset that reads some tables, and whichever results there are."""
    name = output.name

    @dg.op(
        name=f"write_{name}",
        ins={table: dg.In() for table in reads} | {"results": dg.In(dg.Nothing)},
        out={name: dg.Out(io_manager_key=WAREHOUSE)},
    )
    def write(
        context: dg.OpExecutionContext, telemetry_job: ExperimentResource, **inputs: Any
    ) -> Iterator[Any]:
        with running(
            context, telemetry_job.run, inputs | _results(telemetry_job.run), mixed_inputs=True
        ) as step:
            yield from compute(step)

    @dg.graph_multi_asset(
        name=f"{name}_step",
        ins={table: dg.AssetIn(table) for table in reads}
        | {each: dg.AssetIn(each, dagster_type=dg.Nothing) for each in RESULTS},
        outs={name: dg.AssetOut(**asset_options(output, "results", code, summary.SETTINGS))},
        partitions_def=EXPERIMENTS,
        group_name="results",
    )
    def asset(**inputs: Any) -> dict[str, Any]:
        results = [no_result(), *(inputs.pop(each) for each in RESULTS)]
        return {name: write(results=results, **inputs)}

    return asset


def _summary_table(step: Step) -> Iterator[Any]:
    (name,) = step.selected
    rows = summary.summary_table(name, step.experiment, records.read(step.run.home, step.run.name).errors)
    step.draft([(name, rows)])
    yield from step.outputs(metadata.headline_metadata(rows) if name == "measures" else {})


def _incidents(run: ExperimentRun) -> pl.DataFrame:
    """For the overview and the webhook. The report depends on this table through the analysis' result."""
    return run.home.warehouse.scan(INCIDENTS.name, run.name).collect()


def _report(step: Step) -> Iterator[Any]:
    run, experiment = step.run, step.experiment
    with records.editing(run.home, run.name) as record:
        record.errors.pop(step.name, None)
    status = freshness.status(run.home, run.name, own_run=True, ignoring=[REPORT])
    results = summary.analysis_results(experiment, record.errors)
    incidents = (
        _incidents(run) if any(a.name == "incidents" and r.ran for a, r in results) else INCIDENTS.empty()
    )
    step.draft([(REPORT, publish.report_html(experiment, results, status.banner))])
    yield from step.outputs(metadata.report_metadata(experiment, url_of(run.home, run.name)))
    with records.editing(run.home, run.name) as record:
        record.summary = publish.key_facts(experiment, results) | entity_facts(experiment, incidents)
    run.has_reported = True
    if status.state == "complete":
        failed = experiment.table("checks").filter(passed=False).select("name", "detail")
        alerts.notify(run.home, run.name, "checks_failed", dict(failed.iter_rows()))
        alerts.notify_of_incidents(run.home, run.name, incidents)


summary_assets = [
    _gathering_asset(table, summary.__name__, summary.READS, _summary_table)
    for table in tables.SUMMARY_TABLES
]
# It does not read `coverage`, whose blocking check fails when an analysis has.
report = _gathering_asset(tables.REPORT, "telemetry_assets.report", publish.READS, _report)


@dg.asset(deps=[REPORT], group_name="results")
def overview(telemetry_job: ExperimentResource) -> dg.MaterializeResult[None]:
    """One page that lists every experiment with its state, checks and top finding, and shows trends."""
    listed = publish.write_overview(telemetry_job.home, own_run=telemetry_job.experiment)
    return dg.MaterializeResult(
        metadata={"overview": dg.MetadataValue.url(url_of(telemetry_job.home)), "experiments": listed}
    )
