import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.ingest.reading import read
from telemetry_assets_tests.ingest.samples import TABLES


def test_units_come_from_the_header_and_bracketed_notes_are_missing():
    result = read(TABLES["nvidia-smi"][2])
    assert result.units == {"power.draw": "W", "utilization.gpu": "%", "memory.used": "MiB"}
    assert (result.values("power.draw"), result.rejects) == ([250.75, 34.1, 251.2], [])
    assert result.samples[1]["labels"] == {"index": "1", "name": "NVIDIA L40S", "serial": "0132503"}


def test_states_and_versions_are_no_readings_but_throttle_reasons_are():
    result = read(
        "timestamp, driver_version, pstate, pci.device_id, power.draw [W], clocks_throttle_reasons.active, "
        "clocks_event_reasons.sw_power_cap\n"
        "2025/01/31 12:00:00.123, 595.80, P0, 0x233010DE, 61, 0x0000000000000024, Active\n"
    )
    assert result.values() == [61, 36, 1]


@pytest.mark.parametrize("cards", [1, 4])
def test_a_log_without_ids_is_numbered_by_position(cards):
    rows = [
        f"2025/01/31 12:00:0{second}.10{card}, {card}0 W\n" for second in range(5) for card in range(cards)
    ]
    result = read("".join(["timestamp, power.draw [W]\n", *rows]), timezone="UTC")
    assert all(sample["value"] == 10 * int(sample["labels"].get("index", 0)) for sample in result.samples)
    assert result.checks == ({"assumptions"} if cards > 1 else set())


def test_only_a_single_query_may_lack_times():
    text = "index, power.draw [W]\n0, 61 W\n1, 62 W\n"
    assert (read(text).times, read(text, "smi_20250131_120000.csv").times[0]) == (
        [None, None],
        "2025-01-31 12:00:00",
    )
    assert "Add timestamp" in read(text + text).reason


def test_public_logs():
    folder = support.public("nvidia-smi")
    log, mig = (
        read((folder / name).read_bytes()) for name in ("v100_log.csv", "h100-mig__590.48.01_load.csv")
    )
    assert (len(log.values("utilization.gpu")), log.values("power.draw"), log.rejects) == (107, [], [])
    assert (mig.values("power.draw"), mig.values("utilization.gpu"), mig.rejects) == ([433.78], [], [])
