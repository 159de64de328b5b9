"""One sentence for whatever stops a step."""

import errno

from telemetry_assets.errors import TelemetryError
from telemetry_assets.storage.home import Home


def is_resource_error(error: BaseException) -> bool:
    """Whether the machine failed, and not the code. Polars reports a full disk only in its message."""
    return isinstance(error, OSError | MemoryError) or f"os error {errno.ENOSPC}" in str(error)


def explained(error: BaseException, step: str, home: Home) -> str:
    if isinstance(error, TelemetryError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return f"The disk that holds {home.root} is full. The last good tables are kept: free some space and run again."
    cause = str(error).partition("\n")[0][:300].rstrip(".")
    return f"The step {step.removesuffix('_step')} failed: {type(error).__name__}: {cause}."
