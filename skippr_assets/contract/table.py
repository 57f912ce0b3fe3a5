"""A table's options. The config, asset metadata and flags all become one `TableSpec`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from skippr_assets.contract import names, secrets, types
from skippr_assets.contract.errors import ConfigError, suggestion

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|h|d|w|(?:sec|second|min|minute|hour|day|week)s?)", value.lower())
    if not match:
        raise ValueError(f'"{value}" is not a duration. Write one such as 90s, 15m, 2h or 1d')
    return timedelta(**{_UNITS[match[2][0]]: float(match[1])})


def _type_name(name: str) -> str:
    types.parse(name)
    return name


Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]
Duration = Annotated[timedelta, BeforeValidator(_duration, json_schema_input_type=Annotated[str | float, Field()])]
Format = Literal["csv", "jsonl", "parquet", "debezium", "dms"]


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
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.option_names() and key not in cls.model_fields:
                hint = suggestion(str(key).lower(), cls.option_names())
                raise ValueError(f'unknown key "{key}".{hint or " The keys are: " + ", ".join(cls.option_names())}')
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
        raise ConfigError(": ".join(filter(None, [where, path, cause]))) from None


class DeleteWhen(Settings):
    column: str
    value: bool | int | str | None = None
    """The value that marks a delete. Without it the column is a flag, or a time of deletion."""


class TableOptions(Settings):
    business_key: Names = ()
    """The columns that identify a row. A Postgres table defaults to its primary key."""
    source_name: str | None = Field(None, alias="from")
    """The source's name for the table, if that differs."""
    order_by: Names = ()
    """Integer or timestamp columns that say which of two changes is newer."""
    snapshot: bool = False
    """Each input is the whole table: keys that it lacks are removed."""
    allow_empty: bool = False
    """Let an empty snapshot empty the table."""
    delete_when: DeleteWhen | None = None
    """The column, or the column and value, that marks a row as a delete."""
    columns: dict[str, Annotated[str, AfterValidator(_type_name)]] = Field(default_factory=dict)
    """Declared types by column, such as text, bigint, decimal(10,2) or timestamptz."""
    exclude: Names = ()
    """Columns that never reach the warehouse."""
    hash: Names = ()
    """Columns that land as a salted hash."""
    hash_salt: str = "${SKIPPR_HASH_SALT}"
    """The environment variable that holds the salt, as ${NAME}."""
    loaded_at: bool = False
    """Add _skippr_loaded_at, the time at which each row was last written."""
    fresh_within: Duration | None = None
    """How old the last sync may be, such as 15m or 2h."""
    path: str | None = None
    """This table's own files."""
    format: Format | None = None
    """The files' format, where their content does not tell."""
    header: Names = ()
    """Column names for files that have no header."""
    date_format: str | None = None
    """How the files spell dates, such as %d/%m/%Y."""
    decimal_separator: Literal[".", ","] | None = None
    """The decimal mark of the files' numbers."""

    @field_validator("delete_when", mode="before", json_schema_input_type=str | DeleteWhen | None)
    @classmethod
    def _bare_column(cls, value: object) -> object:
        return {"column": value} if isinstance(value, str) else value

    @field_validator("hash_salt")
    @classmethod
    def _salt_is_secret(cls, value: str) -> str:
        return secrets.require_reference(value, "SKIPPR_HASH_SALT")

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if len({column.lower() for column in self.business_key}) < len(self.business_key):
            raise ValueError("business_key names a column twice")
        for column in self.business_key:
            if names.spelling(column, self.exclude):
                raise ValueError(f'"{column}" is in business_key, so it cannot be excluded. It can be hashed')
        for column in self.order_by:
            if self.hides(column):
                raise ValueError(f'"{column}" is in order_by, so the token would show it. Do not exclude or hash it')
        return self

    def hides(self, column: str) -> bool:
        """Whether this column's values must stay out of the warehouse and out of messages."""
        return names.spelling(column, self.exclude + self.hash) is not None


class TableSpec(TableOptions):
    name: str = Field(min_length=1)

    @field_validator("name")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name.lower().startswith(names.PREFIX) and not name.startswith(names.CANARY):
            raise ValueError(f"table names that start with {names.PREFIX} are reserved")
        return name
