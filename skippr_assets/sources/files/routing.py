"""Which table a flat file, or a record that names its table, belongs to."""

import re
from collections.abc import Sequence

from skippr_assets.contract.errors import listing
from skippr_assets.contract.table import TableSpec
from skippr_assets.sources.files.faults import BadInput
from skippr_assets.sources.files.places import File


def sought(spec: TableSpec) -> str:
    return (spec.source_name or spec.name).lower()


def takes(spec: TableSpec, qualified: str) -> bool:
    """`orders`, `public.orders` and `shop.public.orders` all name the last."""
    return f".{qualified.lower()}".endswith(f".{sought(spec)}")


def owns(spec: TableSpec, file: File, tables: Sequence[TableSpec]) -> bool:
    """Whether a file under a shared path, whose records name no table, is this table's."""
    if spec.path or len(tables) < 2:
        return True
    own = _named(file.name.rpartition("/")[2], tables)
    folders = {name for folder in file.folders[1:] for name in _named(folder, tables)}
    owners = own | folders or _named(file.folders[0], tables)
    if not owners and sum(not table.path for table in tables) == 1:
        return not any(table.path == file.name for table in tables)
    if len(owners) != 1:
        found = f"{file.name} could belong to {listing(sorted(owners) or [table.name for table in tables])}"
        if owners and spec.name not in owners:
            return False
        raise BadInput(found, "Give each table its own `path:`, or start the file's name with its table's.")
    return spec.name in owners


def _named(text: str, tables: Sequence[TableSpec]) -> set[str]:
    """The tables with the longest name that `text` starts with, so that `order_items.csv` is not `order`'s."""
    lengths = {
        (len(name), table.name)
        for table in tables
        for name in (table.name.lower(), sought(table), sought(table).rpartition(".")[2])
        if text.lower().startswith(name) and not re.match(r"[^\W\d_]", text[len(name) :])
    }
    return {table for length, table in lengths if length == max(lengths)[0]}
