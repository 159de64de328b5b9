"""What went wrong, when, and where did it start?

Each series is judged against its own past and its peers. Changes of load are set aside, and the alarms that remain
are merged into incidents. There are no labels, no training and no settings.
"""

from itertools import groupby

import polars as pl

from telemetry_assets.analyses.incidents.findings import conclude
from telemetry_assets.analyses.incidents.jumps import HELD_CELLS
from telemetry_assets.analyses.incidents.loading import judged_series, panels
from telemetry_assets.analyses.incidents.merging import Incident, alarms_of, merge
from telemetry_assets.analyses.incidents.panel import MIN_CELLS, Alarm
from telemetry_assets.analyses.incidents.section import section
from telemetry_assets.analyses.incidents.tables import INCIDENTS, Incidents, frames
from telemetry_assets.analyses.incidents.windows import BORROWED, borrows, earlier_windows, worsening
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment

_NEEDS = f"Needs a history of at least {MIN_CELLS} readings of a host, GPU, pod or service"


def _is_current(alarm: Alarm) -> bool:
    """The window before has told what began in it, unless that was too late for it to see, or still grows."""
    own = alarm.panel.own
    return alarm.last > own and (alarm.first > own - HELD_CELLS[-1] or alarm.pattern in ("drift", "outlier"))


def compute(experiment: Experiment) -> Incidents:
    series = judged_series(experiment)
    if series.is_empty():
        raise NotApplicableError(f"{_NEEDS}.")
    earlier = earlier_windows(experiment)
    found: list[Incident] = []
    judged, topics, step = 0, set(), 0
    for _, own in groupby(panels(experiment, earlier), lambda panel: panel.trial):
        alarms: list[Alarm] = []
        watched = 0
        for panel in own:
            enough = (panel.present.sum(axis=1) >= MIN_CELLS).nonzero()[0]
            if len(enough):
                alarms += filter(_is_current, alarms_of(panel))
                watched += len(enough)
                topics |= {
                    panel.series[row].role.topic
                    for row in enough
                    if panel.series[row].role.part != "follower"
                }
                step = max(step, panel.step)
        found += merge(alarms, watched)
        judged += watched
    if not judged:
        longest = series.select(pl.col("samples").max()).item()
        raise NotApplicableError(
            f"{_NEEDS}{f'; the longest series has {longest}' if longest < MIN_CELLS else ', spread over the trial'}."
        )
    short = series.height - judged
    limits = [f"{short:,} of {series.height:,} series had too short a history to judge."] if short else []
    if clocks_differ(experiment.find(), experiment.scan("spans").select("trial", "clock").unique().collect()):
        limits.append(needs_zone("any comparison of the two kinds"))
    found.sort(key=lambda incident: incident.lead.start)
    trends = worsening(experiment, earlier) if earlier else pl.DataFrame({"entity": []})
    return Incidents(found, judged, topics, step, len(earlier), trends, " ".join(limits) or None)


ANALYSIS = Analysis(
    name="incidents",
    title="Incidents",
    question="What went wrong, when, and where did it start?",
    group="incidents",
    reads=(*BORROWED, "entities", "trials"),
    tables=(INCIDENTS,),
    module=__name__,
    settings=("grid.step",),
    borrows=borrows,
    compute=compute,
    frames=frames,
    conclude=conclude,
    section=section,
)
