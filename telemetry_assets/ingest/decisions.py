"""What readers decide once and then keep, so that every piece of a file is read the same way."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from telemetry_assets.ingest.readers.zerosum.period import Period
    from telemetry_assets.ingest.tabular.headers import Header
    from telemetry_assets.ingest.tabular.layout import Layout
    from telemetry_assets.ingest.tabular.roles import Roles


@dataclass
class FileDecisions:
    """`marks` are the decimal marks that the whole table shows. `roles` is set for any table of readings."""

    layout: Layout | None = None
    roles: Roles | None = None
    host_column: Header | None = None
    service_column: Header | None = None
    owners: dict[str, str] | None = None
    event_columns: dict[str, Header | None] | None = None
    date_order: str | None = None
    energy_unit: str | None = None
    marks: set[str] = field(default_factory=set)
    column_marks: dict[str, str] = field(default_factory=dict)
    column_units: dict[str, str] = field(default_factory=dict)
    metric_units: dict[str, str | None] = field(default_factory=dict)
    # Under a profile: its name, the rule that feeds each metric of an entity, and the series that it left out.
    profile: str | None = None
    feeding_rules: dict[tuple[str | None, ...], int] = field(default_factory=dict)
    left_out: dict[str, None] = field(default_factory=dict)


@dataclass
class FolderDecisions:
    """What was learnt from several files of one folder."""

    zerosum_period: Period | None = None
    gpu_hosts: set[str] | None = None

    def __bool__(self) -> bool:
        return self != FolderDecisions()
