"""Which of the documented text encodings some bytes are in."""

import math

from telemetry_assets.errors import UnreadableError

_ENCODINGS = ["ascii", "utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be"]


def encoding_of(content: bytes) -> str:
    from charset_normalizer import from_bytes

    # Telemetry is not prose, so no amount of digits and punctuation rules an encoding out.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if (match := matches.best()) is None:
        raise UnreadableError("It is binary, or text in an encoding that we do not read. Save it as UTF-8.")
    # Any UTF-8 is also valid Windows-1252, and the ranking can prefer that for a short text such as "CO₂".
    return (
        "utf_8"
        if match.encoding == "cp1252" and any(each.encoding == "utf_8" for each in matches)
        else match.encoding
    )
