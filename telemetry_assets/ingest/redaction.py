"""Takes credentials out of what the readers hand over, so that nothing later can store or show them."""

import json
import re
from dataclasses import replace

import polars as pl

from telemetry_assets.ingest.parsed import FRAMES, Note, Parsed

_SECRET = r"password|passwd|passphrase|(?:api|access|account|private|secret)[_-]?key|client[_-]?secret"
_VALUE = r"""(?:'[^'"\\]*'|\\"[^"\\]*\\"|[^\s"\\&;]+)"""
_JSON_TEXT = r'(?:[^"\\]|\\.)+'
_IN_PASSWORD = r'(?:[^\s"\\]|\\["\\])'
# Labels and fields are JSON, so no rule reaches past a quotation mark or splits an escape.
_RULES = tuple(
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        # `https://bob:pw@host`, then the same with a `/`, `?` or `#` in the password, then percent-encoded.
        (rf"://(?:(?![/?#]){_IN_PASSWORD}){{0,4096}}@", "://"),
        (rf'://[^\s"\\/:@\[]{{0,256}}:(?!\d*[/?#,]){_IN_PASSWORD}{{1,256}}?@', "://"),
        (r'(%3A%2F%2F)(?:(?!%2F)[^\s"\\&/]){1,4096}%40', r"\1"),
        # A database's address has no scheme. An image's `name:tag@sha256:...` is no such address.
        (r'(?<![\w./:\\-])[\w.-]{1,256}:[^\s"\\@/:]{1,256}@(?!sha\d+:)(?=tcp\(|[\w.-]+[:/])', ""),
        (rf"((?:[?&;]|%3F|%26)(?:key|sig|auth|pwd|pass|jwt|token)(?:=|%3D)){_VALUE}", r"\1***"),
        (rf"((?:{_SECRET}|secret|signature|credentials?)(?:=|%3D)){_VALUE}", r"\1***"),
        # A short number is a count, as in `max_token=128`.
        (rf"(token(?:=|%3D))(?![\d.]{{1,6}}(?![\w.-])){_VALUE}", r"\1***"),
        (rf"(--[\w-]{{0,64}}(?:{_SECRET}|token) +)(?!-|\d{{1,6}}\b){_VALUE}", r"\1***"),
        (r"(\bbearer +|\bauthorization: *basic +)[\w.~+/=-]{8,}", r"\1***"),
        (r"(hooks\.slack\.com/services/)[\w/]+", r"\1***"),
        (rf'((?:{_SECRET}|authorization|(?:access|api|auth|bearer)[_-]?token)": ?"){_JSON_TEXT}', r"\1***"),
        # A word or a number under `token` is a kind or a position, which tells series apart.
        (rf'("token": ?")(?!(?-i:[a-z_]{{1,12}}|-?\d+)"){_JSON_TEXT}', r"\1***"),
    )
)
# Whatever a rule matches holds one of these.
_SUSPECT = r"(?i)@|%40|pass|pwd|key|secret|sig|auth|jwt|token|credential|bearer|hooks\.slack"


def redact(text: str) -> str:
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text


def _redacted_frame(frame: pl.DataFrame) -> pl.DataFrame:
    texts = pl.col(pl.String)
    suspects = frame.select(texts.filter(texts.str.contains(_SUSPECT)).unique().implode())
    changes = {text: clean for column in suspects for text in column[0] if (clean := redact(text)) != text}
    return frame.with_columns(texts.replace(changes)) if changes else frame


def redacted(parsed: Parsed) -> Parsed:
    clean = replace(
        parsed,
        trial_labels=json.loads(redact(json.dumps(parsed.trial_labels, ensure_ascii=False))),
        notes=[Note(check, redact(detail)) for check, detail in parsed.notes],
        reason=parsed.reason and redact(parsed.reason),
    )
    for name in FRAMES.keys() - {"samples"}:
        if (frame := getattr(parsed, name)).height:
            setattr(clean, name, _redacted_frame(frame))
    return clean
