"""The server's credentials. They are read from the environment, and kept out of every message and file."""

import base64
import json
import os
from dataclasses import dataclass, field

from telemetry_assets.errors import UsageError
from telemetry_assets.ingest.redaction import redact

TOKEN = "TELEMETRY_PROMETHEUS_TOKEN"
USERNAME = "TELEMETRY_PROMETHEUS_USERNAME"
PASSWORD = "TELEMETRY_PROMETHEUS_PASSWORD"
TENANT = "TELEMETRY_PROMETHEUS_TENANT"
TENANT_HEADER = "TELEMETRY_PROMETHEUS_TENANT_HEADER"


@dataclass(frozen=True)
class Credentials:
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def hidden(self, text: str) -> str:
        """A server's text without our secrets, which gateways like to quote back."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def _header_text(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{variable} holds a line break or another character that HTTP cannot carry.")
    return value


def from_environment() -> Credentials:
    token, tenant = _header_text(TOKEN).removeprefix("Bearer "), _header_text(TENANT)
    username, password = os.environ.get(USERNAME, ""), os.environ.get(PASSWORD, "")
    if token and (username or password):
        raise UsageError(f"Set {TOKEN}, or {USERNAME} and {PASSWORD}, but not both.")
    basic = base64.b64encode(f"{username}:{password}".encode()).decode() if username or password else ""
    headers = {}
    if token or basic:
        headers["Authorization"] = f"Bearer {token}" if token else f"Basic {basic}"
    if tenant:
        headers[_header_text(TENANT_HEADER) or "X-Scope-OrgID"] = tenant
    return Credentials(headers, tuple(filter(None, (token, password, basic, tenant))))


def redacted_labels(labels: dict[str, str]) -> dict[str, str]:
    """A probe's target label can hold a password or a token, and replies are stored."""
    return json.loads(redact(json.dumps(labels, ensure_ascii=False)))
