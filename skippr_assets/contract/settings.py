"""What all settings share: frozen options, durations, lists of names, and one kind of error."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from skippr_assets.contract.errors import ConfigError, redacted, suggestion

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|m|h|d|w|(?:sec|second|min|minute|hour|day|week)s?)", value.lower())
    if not match:
        raise ValueError(f'"{value}" is not a duration. Write one such as 90s, 15m, 2h or 1d')
    return timedelta(**{"milliseconds" if match[2] == "ms" else _UNITS[match[2][0]]: float(match[1])})


Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]
Duration = Annotated[timedelta, BeforeValidator(_duration, json_schema_input_type=Annotated[str | float, Field()])]


class Settings(BaseModel):
    """Frozen options, where a misspelt key is an error with a suggestion."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, hide_input_in_errors=True, use_attribute_docstrings=True
    )

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        options = cls.option_names()
        for key in data if isinstance(data, Mapping) else ():
            if key not in options and key not in cls.model_fields:
                hint = suggestion(str(key).lower(), options)
                raise ValueError(f'unknown key "{key}".{hint or " The keys are: " + ", ".join(options)}')
        return data


@contextmanager
def reading_settings(where: str) -> Iterator[None]:
    """Turn a validation failure into one `ConfigError`, which never repeats a value."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(str(part) for part in first["loc"])
        cause = "this key is required" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join(filter(None, [where, path, cause]))) from redacted(error)
