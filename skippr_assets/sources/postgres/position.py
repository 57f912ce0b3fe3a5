"""How far a table has got in the log, and the tokens of its changes."""

import json
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from skippr_assets.contract import tokens
from skippr_assets.contract.state import State
from skippr_assets.contract.tokens import Scheme
from skippr_assets.contract.values import Column, Rows

SCHEME = Scheme("postgres", log=True)
_EPOCH_BYTES = 2


@dataclass(frozen=True)
class Position:
    """Every transaction whose commit record starts before `lsn` has landed."""

    system: str
    lsn: int
    epoch: int
    """Rises when a snapshot comes from a log that is behind the table's tokens, as another server's can be."""
    shape: str | None
    """The table's columns and its entry in the publication. None until the snapshot is complete."""
    altered: str
    files: str

    @classmethod
    def of(cls, state: State | None) -> Self | None:
        if state is None or state.token_scheme != SCHEME.name or state.source_position is None:
            return None
        return cls(**json.loads(state.source_position))

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def token(epoch: int, commit: int, place: int = 0) -> str:
    """A change's place in its transaction counts from 1, so that a snapshot at the same position sorts first."""
    return tokens.encode_one((epoch, _EPOCH_BYTES), (commit, 8), (place, 4))


def log_tokens(epoch: int, commits: Rows, places: Rows) -> Column:
    return tokens.encode((np.full(len(commits), epoch), _EPOCH_BYTES), (commits, 8), (places, 4))


def snapshot_epoch(state: State | None, lsn: int) -> int:
    """The epoch in which a snapshot at `lsn` is newer than all that the table holds."""
    if state is None or state.token_scheme != SCHEME.name or state.watermark is None:
        return 0
    epoch = int(state.watermark[: 2 * _EPOCH_BYTES], 16)
    return epoch + (token(epoch, lsn) <= state.watermark)
