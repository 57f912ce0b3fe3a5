"""Looking at the bytes of a column of text, which is quicker than Arrow's kernels are."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from skippr_assets.contract.values import Column, Mask, Rows, mask

Bytes = npt.NDArray[np.uint8]
_CACHED_BYTES = 2**18


def buffers(cells: Column) -> tuple[npt.NDArray[np.int32], Bytes]:
    _, offsets, data = cells.buffers()
    return np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset), np.frombuffer(data or b"", np.uint8)


def first_bytes(cells: Column) -> Bytes:
    """Each cell's first byte, which tells its kind; 0 for a null."""
    offsets, data = buffers(cells)
    if not len(data):
        return np.zeros(len(cells), np.uint8)
    firsts = data.take(offsets[:-1], mode="clip")
    return firsts * mask(cells.is_valid()) if cells.null_count else firsts


def holds(cells: Column, characters: bytes) -> bool:
    """Whether any of these bytes is in any cell."""
    offsets, data = buffers(cells)
    text = data[offsets[0] : offsets[-1]].tobytes()
    return any(character in text for character in characters)


def places(test: Callable[..., Mask], *texts: Bytes) -> Rows:
    """Where the test holds for these texts, which are of one length. It takes pieces that fit the processor's cache."""
    pieces = ((at, [text[at : at + _CACHED_BYTES] for text in texts]) for at in range(0, len(texts[0]), _CACHED_BYTES))
    return np.concatenate([np.zeros(0, np.int64), *(np.flatnonzero(test(*own)) + at for at, own in pieces)])
