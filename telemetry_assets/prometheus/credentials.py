"""The server's credentials. They are read from the environment, and kept out of every message and file."""

import base64
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from requests import PreparedRequest

from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.ingest.redaction import redact

TOKEN = "TELEMETRY_PROMETHEUS_TOKEN"
TOKEN_FILE = "TELEMETRY_PROMETHEUS_TOKEN_FILE"
TOKEN_COMMAND = "TELEMETRY_PROMETHEUS_TOKEN_COMMAND"
AWS_REGION = "TELEMETRY_PROMETHEUS_AWS_REGION"
CERTIFICATE = "TELEMETRY_PROMETHEUS_CERTIFICATE"
KEY = "TELEMETRY_PROMETHEUS_KEY"
USERNAME = "TELEMETRY_PROMETHEUS_USERNAME"
PASSWORD = "TELEMETRY_PROMETHEUS_PASSWORD"
TENANT = "TELEMETRY_PROMETHEUS_TENANT"
TENANT_HEADER = "TELEMETRY_PROMETHEUS_TENANT_HEADER"
MAX_COMMAND_SECONDS = 60


class Credentials:
    def __init__(self) -> None:
        ways = [name for name in (TOKEN, TOKEN_FILE, TOKEN_COMMAND, AWS_REGION) if _setting(name)]
        ways += [name for name in (USERNAME, PASSWORD) if os.environ.get(name)][:1]
        if len(ways) > 1:
            raise UsageError(f"Set {ways[0]} or {ways[1]}, but not both.")
        self.authorizes = bool(ways)
        tenant = _header_text(TENANT)
        self.headers = {_header_text(TENANT_HEADER) or "X-Scope-OrgID": tenant} if tenant else {}
        self.secrets = {tenant, os.environ.get(PASSWORD, "")} - {""}
        self.certificate = _certificate()
        self._sign = _signer(_header_text(AWS_REGION), self.secrets) if AWS_REGION in ways else None
        self._authorization = ""
        self.renew()

    def renew(self) -> bool:
        """Read the token again, and say whether it has changed."""
        before = self._authorization
        username, password = os.environ.get(USERNAME, ""), os.environ.get(PASSWORD, "")
        if username or password:
            scheme, secret = "Basic", base64.b64encode(f"{username}:{password}".encode()).decode()
        else:
            scheme, secret = "Bearer", _token().removeprefix("Bearer ")
        if secret:
            self.secrets.add(secret)
            self._authorization = f"{scheme} {secret}"
        return self._authorization != before

    def authorized(self, request: PreparedRequest) -> PreparedRequest:
        request.headers.update(self._sign(request) if self._sign else {"Authorization": self._authorization})
        return request

    def hidden(self, text: str) -> str:
        """A server's text without our secrets, which gateways like to quote back."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _header_text(variable: str, text: str | None = None) -> str:
    value = _setting(variable) if text is None else text.strip()
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{variable} gives a line break or another character that HTTP cannot carry.")
    return value


def _file(variable: str) -> Path:
    path = Path(_setting(variable)).expanduser()
    if not (path.is_file() and os.access(path, os.R_OK)):
        # The value is not quoted, since it may be the secret itself.
        raise UsageError(f"{variable} does not name a file that can be read.")
    return path


def _token() -> str:
    if _setting(TOKEN_FILE):
        variable, text = TOKEN_FILE, _file(TOKEN_FILE).read_bytes()
    elif command := _setting(TOKEN_COMMAND):
        try:
            run = subprocess.run(command, shell=True, stdout=subprocess.PIPE, timeout=MAX_COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            raise TelemetryError(f"{TOKEN_COMMAND} did not end in {MAX_COMMAND_SECONDS} seconds.") from None
        if run.returncode:
            raise TelemetryError(f"{TOKEN_COMMAND} failed with exit status {run.returncode}.")
        variable, text = TOKEN_COMMAND, run.stdout
    else:
        return _header_text(TOKEN)
    if not (token := _header_text(variable, text.decode("utf-8-sig", errors="replace"))):
        raise UsageError(f"{variable} gives an empty token.")
    return token


def _certificate() -> tuple[str, str] | None:
    if not (_setting(CERTIFICATE) or _setting(KEY)):
        return None
    return str(_file(CERTIFICATE)), str(_file(KEY if _setting(KEY) else CERTIFICATE))


def _signer(region: str, secrets: set[str]) -> Callable[[PreparedRequest], dict[str, str]]:
    """Gives a request's SigV4 headers for Amazon Managed Service for Prometheus. botocore renews the keys."""
    try:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
        from botocore.session import Session
    except ImportError:
        raise UsageError(f"{AWS_REGION} needs the `aws` extra: install telemetry-assets[aws].") from None
    session = Session()

    def sign(request: PreparedRequest) -> dict[str, str]:
        try:
            if not (found := session.get_credentials()):
                raise NoCredentialsError
            keys = found.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise TelemetryError(f"{AWS_REGION} is set, but there are no AWS credentials: {error}.") from None
        secrets.update(filter(None, (keys.secret_key, keys.token)))
        signed = AWSRequest(request.method, request.url, data=request.body)
        SigV4Auth(keys, "aps", region).add_auth(signed)
        return dict(signed.headers)

    return sign


def redacted_labels(labels: dict[str, str]) -> dict[str, str]:
    """A probe's target label can hold a password or a token, and replies are stored."""
    return json.loads(redact(json.dumps(labels, ensure_ascii=False)))
