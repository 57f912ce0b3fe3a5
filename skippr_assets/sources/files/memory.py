"""What a table has landed of each file. The marks are stored with its batches, as their position."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from skippr_assets.contract.state import new_id
from skippr_assets.sources.files.places import File


@dataclass(frozen=True)
class Extent:
    """The start of a file's content."""

    length: int
    digest: str
    records: int
    """The last line or row that need not be read again."""
    open_ended: bool = False
    """One more record was landed, which had no line end and may yet grow."""

    def within(self, file: File) -> "Extent":
        """This extent, if the file still starts with it."""
        if not self.length:
            return self
        digest, left = hashlib.sha256(), self.length
        with file.open() as stream:
            while left and (data := stream.read(min(left, 2**22))):
                digest.update(data)
                left -= len(data)
            ended = self.open_ended and stream.read(1) in (b"\r", b"\n")
        if digest.hexdigest() != self.digest:
            return NOTHING
        return Extent(self.length, self.digest, self.records + 1) if ended else self


NOTHING = Extent(0, hashlib.sha256().hexdigest(), 0)


@dataclass(frozen=True)
class Mark:
    name: str
    extent: Extent
    stamp: str = ""
    """The file's stamp, once the extent is all of it."""
    modified: float = 0
    source: str | None = None
    """The source's name for the table that records were taken from. None if there were none."""
    sought: str = ""
    """The name that was looked for."""


def position(marks: Sequence[Mark]) -> str:
    """Unique, so that a batch can tell whether another has committed since the one that it follows."""
    return json.dumps({"id": new_id(), "files": [asdict(mark) for mark in marks]}, separators=(",", ":"))


class Memory:
    def __init__(self, positions: Iterable[str], sought: str) -> None:
        self.last_position = ""
        self.sources: set[str] = set()
        self._latest: dict[str, Mark] = {}
        self._by_digest: dict[str, list[Mark]] = {}
        self._last_digest = ""
        for self.last_position in positions:
            with suppress(ValueError, KeyError, TypeError):  # another kind of source wrote it
                for entry in json.loads(self.last_position)["files"]:
                    mark = Mark(**entry | {"extent": Extent(**entry["extent"])})
                    if mark.source is not None or mark.sought == sought:
                        self.add(mark)

    def add(self, mark: Mark) -> None:
        self._latest[mark.name] = mark
        if mark.source is not None:
            self.sources.add(mark.source)
        if mark.stamp:
            self._by_digest.setdefault(mark.extent.digest, []).append(mark)
            if mark.source is not None:
                self._last_digest = mark.extent.digest

    def unchanged(self, file: File) -> bool:
        return file.name in self._latest and self._latest[file.name].stamp == file.stamp

    def took_whole(self, file: File) -> bool:
        """Whether the file, as it is now, has landed here and names no tables, so that no other need look at it."""
        if not self.unchanged(file):
            return False
        return any(mark.source == "" for mark in self._by_digest[self._latest[file.name].extent.digest])

    def extent(self, file: File) -> Extent:
        """How much landed of the file that last had this name."""
        return self._latest[file.name].extent if file.name in self._latest else NOTHING

    def is_copy(self, file: File, digest: str, *, snapshot: bool) -> bool:
        """Whether this content has landed already. A file that goes back to what it once held is no copy.

        Nor is a new snapshot that happens to equal an older one: it says that the table went back.
        """
        others = [mark for mark in self._by_digest.get(digest, ()) if mark.name != file.name]
        if snapshot:
            return digest == self._last_digest or any(mark.modified == file.modified for mark in others)
        own = self._latest.get(file.name)
        if own and own.stamp and own.extent.digest == digest:
            return True
        return bool(others) and len(others) == len(self._by_digest[digest])
