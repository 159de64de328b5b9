import builtins
import io

from telemetry_assets.storage.watch import fingerprints, settled
from telemetry_assets_tests.samples import meter, write


def test_an_experiment_is_ready_once_after_it_stands_still():
    ticks = [(0, "a"), (5, "b"), (8, "b"), (10, "b"), (15, "b"), (20, "a"), (25, "a")]
    seen, ready_at = {}, []
    for now, fingerprint in ticks:
        ready, seen = settled({"site": fingerprint}, seen, now, settle=5)
        ready_at += [now] * len(ready)
    assert ready_at == [10, 25]


def test_fingerprints_follow_files_and_settings_and_read_no_content(home, monkeypatch):
    folder = meter(home.root / "landing" / "site")
    (home.root / "landing" / "empty").mkdir()
    write(home.root / "landing" / "single.csv.gz", "x")
    write(home.root / "landing" / "copying.csv.part", "x")
    opened, real_open = [], io.open
    for module in (builtins, io):
        monkeypatch.setattr(
            module, "open", lambda file, *a, **k: opened.append(str(file)) or real_open(file, *a, **k)
        )
    first = fingerprints(home)
    assert set(first) == {"site", "single"}
    assert opened and not [path for path in opened if "landing" in path]
    write(folder / ".DS_Store", "x")
    assert fingerprints(home) == first
    write(folder / "experiment.toml", 'grid.step = "5s"')
    assert fingerprints(home)["site"] != first["site"]
