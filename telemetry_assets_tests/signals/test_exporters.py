"""Small inputs in real exporters' formats, with invented values and known answers."""

import json
import re
from pathlib import Path

import duckdb
import pytest

from telemetry_assets_tests import support

CASES = Path(__file__).with_name("cases")
ANSWERS = json.loads((CASES / "answers.json").read_text())
ANALYSIS_OF = {
    "energy_totals": "energy",
    "pod_energy": "energy",
    "gpu_summary": "efficiency",
    "findings": "efficiency",
    "pod_summary": "pods",
    "fleet_waits": "fleet",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", ANSWERS)
def test_a_case_gives_its_answer(case):
    checks = ANSWERS[case]["checks"]
    tables = {re.search(r"from (\w+)", check["sql"])[1] for check in checks}
    analyses = sorted({ANALYSIS_OF[table] for table in tables & ANALYSIS_OF.keys()})
    result = support.analyse(CASES / case, *analyses) if analyses else support.load(CASES / case)
    signals = result.experiment.readings(result.experiment.series, "metric")
    with duckdb.connect() as database:
        for table in tables:
            database.register(table, (signals if table == "signals" else result.table(table)).to_arrow())
        for check in checks:
            ((value,),) = database.sql(check["sql"]).fetchall()
            if value is None:
                assert check.get("or_withheld") and "energy_meters" in result.warnings
            else:
                assert check["low"] <= value <= check["high"], check["sql"]
