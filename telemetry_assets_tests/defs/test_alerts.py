import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from telemetry_assets.defs import alerts
from telemetry_assets.storage import records
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.incidents.test_incidents import write_hosts
from telemetry_assets_tests.samples import meter, write


@pytest.fixture
def webhook(monkeypatch):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.working:
                server.received.append(message)
            self.send_response(200 if server.working else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.working = [], True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TELEMETRY_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/a-secret-path")
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_failed_check_is_told_once_and_a_clean_run_not_at_all(tmp_path, home, webhook, caplog):
    def run():
        support.analyse(tmp_path / "site", home=home).report()

    meter(tmp_path / "site")
    run()
    assert webhook.received == []
    write(tmp_path / "site" / "bad.json", '{"status":"error","error":"timed out"}')
    webhook.working = False
    run()
    assert "HTTP 503" in caplog.text and "a-secret-path" not in caplog.text
    webhook.working = True
    run(), run()
    assert [(m["event"], m["experiment"], list(m["problems"])) for m in webhook.received] == [
        ("checks_failed", "site", ["skipped_files", "energy_coverage"])
    ]


def test_a_failed_run_is_told_once(tmp_path, call, webhook):
    broken = write(tmp_path / "bad.json", '{"status":"error","error":"timed out"}')
    assert [call("run", broken)[0] for _ in range(2)] == [1, 1]
    assert [message["event"] for message in webhook.received] == ["run_failed"]
    assert "timed out" in webhook.received[0]["text"]


@pytest.mark.slow
def test_an_incident_is_told_once_and_a_later_one_too(tmp_path, home, call, webhook):
    def told():
        messages = [message for message in webhook.received if message["event"] == "incident"]
        return [[(each["entity"], each["start"][11:16]) for each in m["incidents"]] for m in messages]

    hogs = [*range(100, 130), *range(260, 290)]
    call("run", write_hosts(tmp_path / "site", 120, hog=hogs))
    assert told() == [[("h2", "01:40")]]
    longer = support.analyse(write_hosts(tmp_path / "site", 320, hog=hogs), "incidents", home=home)
    for webhook.working in (False, True, True):
        alerts.notify_of_incidents(home, "site", longer.table("incidents"))
        assert records.read(home, "site").has_untold_incidents != webhook.working
    assert told() == [[("h2", "01:40")], [("h2", "04:20")]]
