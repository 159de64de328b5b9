"""Tokens that are renewed, client certificates and Amazon's signatures."""

import hashlib
import hmac
import os
import ssl
import subprocess
from urllib.parse import quote, urlencode

import pytest

from telemetry_assets.errors import TelemetryError
from telemetry_assets.prometheus import credentials
from telemetry_assets.prometheus.client import Client, Listing
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets_tests import servers
from telemetry_assets_tests.gateway import gateway

GOOD = (200, {"status": "success", "data": ["job"]})


def ask(url, **parameters):
    return Client(PullSettings(url=url, retries=0), print).ask("labels", parameters, Listing).data


@pytest.mark.parametrize(
    ("variable", "value"), [(credentials.TOKEN_FILE, "{}"), (credentials.TOKEN_COMMAND, "cat {}")]
)
def test_a_token_that_expires_is_read_again(tmp_path, monkeypatch, variable, value):
    (token := tmp_path / "token").write_text("s3cret-old\n")
    monkeypatch.setenv(variable, value.format(token))

    def expiring(request):
        token.write_text("s3cret-new\n")
        return GOOD if request.headers["Authorization"] == "Bearer s3cret-new" else (401, "expired")

    with gateway(expiring) as (url, seen):
        assert (ask(url), len(seen)) == (["job"], 2)
    with gateway(lambda r: (401, r.headers["Authorization"])) as (url, seen):
        with pytest.raises(TelemetryError, match=r"refused the credentials.*Bearer \*\*\*"):
            ask(url)
        assert len(seen) == 1


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({credentials.TOKEN_FILE: "s3cret"}, "does not name a file"),
        ({credentials.TOKEN_COMMAND: "exit 3"}, "exit status 3"),
        ({credentials.TOKEN_COMMAND: "true"}, "empty token"),
        ({credentials.TOKEN: "s3cret", credentials.AWS_REGION: "us-east-1"}, "not both"),
        ({credentials.KEY: "s3cret"}, "CERTIFICATE does not name a file"),
    ],
)
def test_credentials_that_cannot_work_are_named(monkeypatch, environment, cause):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TelemetryError, match=cause) as refused:
        credentials.Credentials()
    assert "s3cret" not in str(refused.value)


def test_a_client_certificate_is_presented(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = f"req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:{servers.LOOPBACK}"
    command = [servers.require("openssl", "openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with gateway(lambda _: GOOD, tls) as (url, seen):
        with pytest.raises(TelemetryError):
            ask(url)
        monkeypatch.setenv(credentials.CERTIFICATE, str(certificate))
        monkeypatch.setenv(credentials.KEY, str(key))
        assert (ask(url), len(seen)) == (["job"], 1)


@pytest.mark.parametrize("match", ['up{a=~"b c|d*~"}', "up " * 2000], ids=["GET", "POST"])
def test_a_request_is_signed_as_amazon_documents(monkeypatch, match):
    environment = {
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "s3cret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    environment |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in (environment | {credentials.AWS_REGION: "eu-west-1"}).items():
        monkeypatch.setenv(name, value)
    with gateway(lambda _: GOOD) as (url, seen):
        ask(url, start="1", match=match)
    sent = seen[0]
    headers = {name.lower(): value for name, value in sent.headers.items()}
    names = headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    query = urlencode(sorted(sent.parameters.items()), quote_via=quote) if sent.method == "GET" else ""
    body = "" if query else urlencode(sent.parameters)

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join([sent.method, sent.path, query, signed, names, digest(body)])
    scope, key = f"{headers['x-amz-date'][:8]}/eu-west-1/aps/aws4_request", b"AWS4s3cret"
    for part in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest(canonical)}",
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    assert headers["authorization"].endswith(f"Signature={key.hex()}")
