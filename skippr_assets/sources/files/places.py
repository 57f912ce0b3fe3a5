"""Files, folders, globs and bucket URLs, as a list of files that can be opened."""

import glob
import gzip
import re
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath
from typing import IO, Any, cast

import fsspec

from skippr_assets.contract.errors import ConfigError, SkipprError, SourceError
from skippr_assets.sources.files.faults import BadInput, Unfinished

QUIET_SECONDS = 600
"""A file that has not changed for this long is no longer being written."""

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
_NOT_DATA = re.compile(r"^[._~]|^readme(\.\w+)?$|(\.(md|crc|tmp|part|partial|crdownload|inprogress)|~)$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    name: str
    """The path or URL."""
    folders: tuple[str, ...]
    """The folder that was searched, and those between it and the file."""
    size: int
    modified: float
    stamp: str
    """Changes whenever the content may have."""
    system: Any = field(compare=False, repr=False)

    @property
    def fresh(self) -> bool:
        return time.time() - self.modified < QUIET_SECONDS

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, with gzip undone."""
        with _reaching(self.name):
            raw = self.system.open(self.name, "rb")
        try:
            with raw:
                packed = raw.read(2) == b"\x1f\x8b"
                raw.seek(0)
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if packed else raw
        except EOFError:
            raise Unfinished(f"{self.name} is a gzip file that is cut off", "Copy or export it again.") from None
        except (gzip.BadGzipFile, zlib.error):
            raise BadInput(f"{self.name} is a damaged gzip file", "Copy or export it again.") from None
        except OSError as error:
            raise SourceError(f"{self.name} cannot be read: {error}") from None


def find(path: str, *, may_be_empty: bool) -> list[File]:
    """The files at a path, in the order of their names."""
    protocol = path.partition("://")[0] if "://" in path else "file"
    with _reaching(path):
        system = _system(protocol, path)
        root = system._strip_protocol(path)
        if system.isfile(root):
            root, found = root.rpartition("/")[0], {root: system.info(root)}
        else:
            pattern = glob.has_magic(root) and not system.isdir(root)
            found = system.glob(root, detail=True) if pattern else {root: {"type": "directory"}}
            root = re.split(r"[*?\[]", root)[0].rpartition("/")[0] if pattern else root
            for folder in [name for name, info in found.items() if info["type"] == "directory"]:
                found |= system.find(folder, detail=True)
            found = {name: info for name, info in found.items() if _is_data(name, root, path)}
        found = {name: system.info(name) if info.get("islink") else info for name, info in found.items()}
        prefix = "" if protocol == "file" else f"{protocol}://"
        files = [_file(system, prefix, root, name, info) for name, info in found.items() if info["type"] == "file"]
        # A bucket has no folders, so an empty prefix is as good as an empty folder.
        if not files and not (may_be_empty and system.exists(root.partition("/")[0] if prefix else root)):
            raise ConfigError(f"{path}: no file is there. Correct the path.", "location")
    return sorted(files, key=_natural)


def _system(protocol: str, path: str) -> Any:
    if protocol == "file":
        return fsspec.filesystem("file")
    if protocol not in _EXTRAS:
        raise ConfigError(f"{protocol}:// is not a place that can be read. Give a local path, s3:// or gs://.")
    try:
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except ImportError:
        raise ConfigError(f'{path} needs an extra: pip install "skippr-assets[{_EXTRAS[protocol]}]"') from None


@contextmanager
def _reaching(path: str) -> Iterator[None]:
    try:
        yield
    except SkipprError:
        raise
    except PermissionError as error:
        raise SourceError(f"{path} may not be read: {error}", "permissions") from None
    except Exception as error:  # each bucket's client has its own tree of errors
        missing = "credentials" in f"{type(error).__name__} {error}".lower()
        raise SourceError(f"{path} cannot be read: {error}", "credentials" if missing else "source") from None


def _is_data(name: str, root: str, path: str) -> bool:
    asked_for = PurePosixPath(path).parts
    return not any(_NOT_DATA.search(part) and part not in asked_for for part in name[len(root) :].split("/"))


def _file(system: Any, prefix: str, root: str, name: str, info: Mapping[str, Any]) -> File:
    written = info.get("LastModified") or info.get("mtime") or 0
    modified = written.timestamp() if isinstance(written, datetime) else float(written)
    version = info.get("ETag") or info.get("generation") or info.get("created")
    folders = (PurePosixPath(root).name, *name[len(root) :].strip("/").split("/")[:-1])
    return File(prefix + name, folders, info["size"], modified, f"{info['size']}:{modified}:{version}", system)


def _natural(file: File) -> list[str | int]:
    """`2.csv` comes before `10.csv`, and a DMS full load before the changes that follow it."""
    name = re.sub(r"/(?=LOAD[0-9A-F]{8}\.)", "/0!", file.name)
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]
