"""`${NAME}` references. A secret travels as its reference, and is read only at the moment of use."""

import os
import re

from skippr_assets.contract.errors import Boundary, ConfigError, SkipprError

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


def require_reference(value: str, example: str) -> str:
    """For validators: refuse a secret that was typed in, without repeating it."""
    if not REFERENCE.fullmatch(value):
        raise ValueError(
            "a secret must not be typed here, since Dagster stores and shows configuration. "
            f"Put it in an environment variable and write ${{{example}}}"
        )
    return value


def reveal(value: str, boundary: Boundary = "credentials") -> str:
    """The secret behind a reference. Any other text is the secret itself."""
    match = REFERENCE.fullmatch(value)
    if not match:
        return value
    if secret := os.environ.get(match[1]):
        return secret
    kind = ConfigError if boundary == "config" else SkipprError
    raise kind(f"The environment variable {match[1]} is not set. Set it where the runs start.", boundary)
