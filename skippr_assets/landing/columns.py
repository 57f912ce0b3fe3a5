"""The column options `exclude`, `hash` and `columns`, which act before anything else sees a value."""

import difflib
import hmac
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.changes import Changes, Inference
from skippr_assets.contract.condition import tested_by
from skippr_assets.contract.errors import Refused, listing, refusal, together
from skippr_assets.contract.memory import Inheritance, Memory
from skippr_assets.contract.naming import letters
from skippr_assets.contract.refusals import unfit
from skippr_assets.contract.secrets import reveal
from skippr_assets.contract.state import State
from skippr_assets.contract.table import TableOptions, TableSpec
from skippr_assets.contract.values import MOST_FAILING, Column, Inexact, blank, exact, mask, matching, single
from skippr_assets.formats import numbers
from skippr_assets.landing.fields import FieldMask


def apply_options(spec: TableSpec, changes: Changes) -> Changes:
    """Drop, hash and type the columns as the spec says. Those it does not name take their normal Arrow type."""
    changes = changes.without([name for name in changes.rows.column_names if spec.drops(name)])
    kept, inference = changes.rows.column_names, changes.inference
    settled = {name for name in kept if spec.declared_type(name) is not None or spec.hides(name)}
    previous = changes.previous_key
    if previous is not None:
        moved = replace(changes, rows=previous, deleted=np.zeros(len(changes), np.bool_), inference=Inference())
        previous = pa.table({name: _prepared(spec, moved, name) for name in previous.column_names})
    texts = {name: text for name, text in inference.texts.items() if name not in settled}
    return replace(
        changes.with_columns(each_column(changes, lambda name: _prepared(spec, changes, name))),
        previous_key=previous,
        inference=Inference(inference.columns - settled, texts, inference.padded),
    )


def covering(spec: TableSpec, state: State | None, former: Mapping[str, str]) -> TableSpec:
    """The spec with its privacy options extended to the columns that the config cannot know of.

    One that keeps another's earlier values is as private as that other. One that the source has dropped stays hashed.
    """
    former = {**(state.memory.former if state else {}), **former}
    leaving = [name for name in state.memory.leaving if name.lower() in state.hashed_columns] if state else []
    if not (former or leaving):
        return spec
    options = {
        option: (*listed, *(name for name, origin in former.items() if spec.lists(listed, origin)))
        for option, listed in (("hash", spec.hash), ("exclude", spec.exclude))
    }
    included = [name for name, origin in former.items() if spec.include and spec.reads(origin)]
    return spec.model_copy(
        update={**options, "hash": (*options["hash"], *leaving), "include": (*spec.include, *included)}
    )


def privacy(options: TableOptions | Memory | Inheritance) -> dict[str, tuple[str, ...]]:
    return {"exclude": options.exclude, "hash": options.hash, "include": options.include}


def spelt_privacy(options: Mapping[str, Collection[str]]) -> str:
    """As a message gives them. Empty if there are none."""
    spelt = [f"`{option}: {json.dumps([*entries])}`" for option, entries in options.items() if entries]
    return listing(spelt) if spelt else ""


def each_column(changes: Changes, convert: Callable[[str], Column]) -> dict[str, Column]:
    """Every column, converted. A refusal tells of all the columns at fault, so that one correction is enough."""
    columns, refusals = {}, []
    for name in changes.rows.column_names:
        try:
            columns[name] = convert(name)
        except Refused as error:
            refusals.append(error)
    if refusals:
        raise together(refusals)
    return columns


def converted(spec: TableSpec, changes: Changes, name: str, column: Column, target: pa.DataType) -> Column:
    """A column of these changes as `target`. What a delete holds outside its key cannot get in the way."""
    try:
        return exact(column, target)
    except Inexact:
        if spec.spelling(name, spec.business_key) or not changes.deleted.any():
            raise
    if types.normal(column.type) in (types.TEXT, pa.binary()):
        column = exact(column, types.normal(column.type))  # Arrow cannot take rows from its view types
    return exact(blank(column, changes.deleted), target)


def salt_fingerprints(spec: TableSpec, columns: Iterable[str]) -> dict[str, str]:
    """For those of these columns that are hashed, by their names in lower case."""
    return {name.lower(): _digest(_salt(spec), b"skippr-assets salt")[:8] for name in columns if spec.hashes(name)}


def hashed_text(spec: TableSpec, text: str) -> str:
    return _digest(_salt(spec), text.encode())


def field_mask(spec: TableSpec) -> FieldMask:
    salt = _salt(spec) if spec.hash else b""
    return FieldMask(spec, lambda text: _digest(salt, text.encode()))


def refuse_escaping_columns(
    spec: TableSpec, changes: Changes, state: State | None, stored: Collection[str], present: Collection[str]
) -> None:
    """A private column would land in the open if its name were misspelt, or if the source had renamed it."""
    if spec.has_documents:  # an option holds for a field whether or not that is a column
        return
    _refuse_fields(spec, changes)
    known = [*stored, *changes.former, *spec.columns, *spec.named(spec.include), *spec.business_key]
    new = [name for name in changes.rows.column_names if not (spec.spelling(name, known) or spec.hides(name))]
    seen = [*stored, *(state.memory.private if state else ())]
    entries = spec.exclude + spec.hash
    lacks_only_nulls = spec.omitted == "is_null" and changes.inference.columns.issuperset(new)  # there is no schema
    retired = [*changes.former, *state.memory.former, *state.memory.leaving] if state else []
    for column in (*spec.named(entries), *(name for name in seen if spec.lists(entries, name))) if new else ():
        if spec.spelling(column, [*present, *retired]):
            continue
        near = difflib.get_close_matches(letters(column), [*map(letters, new)], n=1, cutoff=0.75)
        if near or (spec.spelling(column, seen) and not lacks_only_nulls):
            other = next(name for name in new if not near or letters(name) == near[0])
            cause = f'exclude or hash names "{column}", which {changes.origin} lacks, while it has the new "{other}"'
            fix = f'If it is the same column, correct the name. If "{other}" may land, declare it under `columns`.'
            raise refusal(spec.name, cause, fix, "config")


def _refuse_fields(spec: TableSpec, changes: Changes) -> None:
    """An entry such as user.ssn would hide nothing."""
    columns = changes.rows.column_names
    for entry in (entry for entry in (*spec.exclude, *spec.hash) if "." in entry):
        column = spec.spelling(entry.partition(".")[0], columns)
        if column and not spec.hides(column) and not any(spec.lists([entry], name) for name in columns):
            cause = f'exclude or hash names "{entry}", but they take whole columns, and "{column}" would land with it'
            raise refusal(spec.name, cause, f'Exclude or hash "{column}".', "config")


def private_columns_seen(spec: TableSpec, changes: Changes, state: State) -> tuple[str, ...]:
    """What to remember, so that a renamed column can be told from one that was never there."""
    seen = {name.lower() for name in changes.rows.column_names if spec.excludes(name)}
    return tuple(sorted(seen.union(state.memory.private)))


def tested_columns(spec: TableSpec, changes: Changes) -> pa.Table | None:
    """The columns that `where` tests but that do not land as they are, in their declared types."""
    if spec.where is None:
        return None
    tested, plain = {}, spec.model_copy(update={"hash": (), "exclude": ()})
    for name in changes.rows.column_names:
        if (spec.hides(name) or spec.masks(name, changes.rows[name].type)) and spec.spelling(name, tested_by(spec)):
            for cells in (changes.gaps.unsent.get(name), changes.gaps.omitted.get(name)):
                if cells is not None and (rows := np.flatnonzero(cells & ~changes.deleted).tolist()):
                    cause = "is tested by `where`, but the record leaves it out and the table does not keep it"
                    raise unfit(spec, changes, name, rows, cause, "Have the source send it, or let it land.")
            tested[name] = _prepared(plain, changes, name)
    return pa.table(tested)


def _prepared(spec: TableSpec, changes: Changes, name: str) -> Column:
    column, target = changes.rows[name], spec.declared_type(name)
    is_hashed = spec.hashes(name)
    if name in changes.inference.texts and (target == types.TEXT or (is_hashed and target is None)):
        column = changes.inference.texts[name]
    try:
        as_sent = column
        column = converted(spec, changes, name, column, types.normal(column.type) if target is None else target)
        if name in changes.inference.columns and as_sent.type == types.TEXT and pa.types.is_floating(column.type):
            _require_every_digit(blank(as_sent, changes.deleted | mask(column.is_null())))
        return hashed(spec, column) if is_hashed else _without_private_fields(spec, changes, name, column)
    except Inexact as error:
        if target is not None:
            cause = f"is declared as {types.name(target)}, which cannot hold its {types.name(column.type)} value"
            fix = "Fix those records, or declare a type that takes them, such as text."
        else:
            cause = f"holds a {column.type} value that {types.name(types.normal(column.type))} cannot hold exactly"
            fix = "Declare it under `columns` as text or, for nanoseconds on DuckDB, as timestamp_ns."
        raise unfit(spec, changes, name, error.rows, cause, fix) from error


def _require_every_digit(text: Column) -> None:
    """A file's numbers stay text where no type holds them all, and Arrow would round that to a float."""
    is_numeral = matching(text, r"[-+]?[\d.]+([eE][-+]?\d+)?")
    if rows := np.flatnonzero(numbers.rounded(single(blank(text, ~is_numeral))))[:MOST_FAILING].tolist():
        raise Inexact(rows)


def _without_private_fields(spec: TableSpec, changes: Changes, name: str, column: Column) -> Column:
    """A key must stay whole, so one with a private field in it is refused."""
    path = spec.column_names.origin(name)
    if spec.masks(name, column.type):
        return field_mask(spec).column(column, path)
    is_key = spec.has_documents and (spec.exclude or spec.hash) and spec.spelling(name, ["_id"])
    has_fields = is_key and column.type == types.TEXT and mask(pc.starts_with(column, "{")).any()
    if has_fields and mask(pc.not_equal(field_mask(spec).column(column, path), column)).any():
        cause = f'its key "{name}" is a document, with a field in it that exclude or hash names'
        raise refusal(spec.name, cause, f'Add "{name}" to hash.', "config")
    return column


def hashed(spec: TableSpec, column: Column) -> Column:
    salt = _salt(spec)
    raw = column if column.type == pa.binary() else exact(column, types.TEXT).cast(pa.binary())
    distinct = pc.unique(raw).drop_null()
    digests = pa.array([_digest(salt, value) for value in distinct.to_pylist()], types.TEXT)
    return digests.take(pc.index_in(raw, distinct))


def _digest(salt: bytes, value: bytes) -> str:
    return hmac.digest(salt, value, "sha256").hex()


def _salt(spec: TableSpec) -> bytes:
    return reveal(spec.hash_salt, "config").encode()
