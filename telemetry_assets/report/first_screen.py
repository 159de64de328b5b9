"""What a report opens with: the order of its sections, a few figures and one picture."""

from collections.abc import Mapping, Sequence

from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats
from telemetry_assets.report.headline import Row

Sections = Mapping[str, Sequence[Block]]

# Analyses that nearly any data gets. They support the ones that say what an experiment is about.
SUPPORTING = ("incidents", "drivers", "regimes", "features", "clusters", "profile")
# The chart of each analysis that shows where the time or the energy went. The first section's is preferred,
# and then the earliest here.
PICTURES = {
    "render": "time-budget",
    "jobs": "users",
    "pods": "sweep-0",
    "efficiency": "classes",
    "energy": "consumers",
    "regimes": "shares",
}
_MAX_TILES, _LEADING_TILES = 6, 4


def in_order(sections: Sections, findings: Sequence[Row]) -> Sections:
    """The sections that have content. The subject of the experiment comes first, and the supporting ones last."""
    foremost = next((row["analysis"] for row in findings if row["analysis"] not in SUPPORTING), None)
    names = sorted(sections, key=lambda name: (name in SUPPORTING, name != foremost))
    return {name: sections[name] for name in names if sections[name]}


def tiles(sections: Sections) -> dict[str, str]:
    """The leading figures of the first section, then the first figure of each other main section."""
    stats = {
        name: list(first.figures.items())
        for name, blocks in sections.items()
        if (first := next((block for block in blocks if isinstance(block, Stats)), None))
    }
    main = [figures for name, figures in stats.items() if name not in SUPPORTING]
    leading, *others = main or [stats.get("profile", [])]
    firsts = [figures[0] for figures in others if figures and figures[0][0] not in dict(leading)]
    kept = max(_LEADING_TILES, _MAX_TILES - len(firsts))
    return dict([*leading[:kept], *firsts][:_MAX_TILES])


def picture(sections: Sections) -> Chart | None:
    """Where the time or the energy went. Failing that, the first chart, and one of a main section before any other."""
    charts = [(name, chart) for name in sections for chart in sections[name] if isinstance(chart, Chart)]
    preferred = sorted(PICTURES.items(), key=lambda pair: pair[0] != next(iter(sections), None))
    places = {pair: place for place, pair in enumerate(preferred)}
    charts.sort(key=lambda pair: (pair[0] in SUPPORTING, places.get((pair[0], pair[1].id), len(places))))
    return charts[0][1] if charts else None
