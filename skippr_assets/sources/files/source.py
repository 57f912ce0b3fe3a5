"""The file source. It parses each new file once, for all its tables, and then hands over each table's batches."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from skippr_assets.contract.changes import Changes
from skippr_assets.contract.errors import ConfigError, SkipprError, refusal
from skippr_assets.contract.table import TableSpec
from skippr_assets.sources.files import formats, places, routing
from skippr_assets.sources.files.batching import Batcher, Piece
from skippr_assets.sources.files.faults import BadInput, Unfinished
from skippr_assets.sources.files.intake import Intake, Taken
from skippr_assets.sources.files.memory import NOTHING, Extent, Memory
from skippr_assets.sources.files.places import File
from skippr_assets.sources.files.records import Reader, Tables
from skippr_assets.sources.files.spool import Spool
from skippr_assets.sources.source import Delivery, Ledger, Progress, Source

_THREADS = min(os.cpu_count() or 1, 4)


class FileSource(Source):
    """`paths` are the files, folders, globs or URLs shared by those of `tables` that have no path of their own.

    With `only_new`, content that has landed is skipped and a file may still be growing. Without it, every file lands.
    """

    def __init__(self, paths: Sequence[str], tables: Sequence[TableSpec], *, only_new: bool) -> None:
        self.paths, self.tables, self.only_new = paths, tables, only_new
        self._unfinished = 0

    def read(self, specs: Sequence[TableSpec], ledger: Ledger, progress: Progress) -> Generator[Delivery, None, None]:
        router = routing.Router(self.tables)
        with Spool() as spool:
            intakes = []
            for spec in specs:
                memory = Memory(ledger.positions(spec.name) if self.only_new else (), routing.sought(spec))
                intakes.append(Intake(spec, router, memory, spool, self.only_new))
            work = self._new_files(intakes)
            meter = _Meter(progress, 2 * sum(file.size for file, _ in work))
            with ThreadPoolExecutor(_THREADS) as pool:
                for file, takers in work:
                    self._parse(file, [intake for intake in takers if not intake.stopped], pool, meter)
            self._unfinished = sum(intake.unfinished for intake in intakes)
            step = meter.total // 2 // max(sum(len(pieces) for one in intakes for pieces in one.files), 1)
            for intake in intakes:
                intake.close()
                follows = intake.memory.last_position if self.only_new else None
                batcher = Batcher(intake.spec, partial(ledger.state, intake.spec.name), follows)
                for files in self._inputs(intake):
                    batches = batcher.batches(files, lambda: meter.advance(step))
                    yield Delivery(intake.spec, _refusing(intake.spec, batches))
                if intake.error:
                    yield Delivery.failing(intake.spec, intake.error)
            meter.advance(meter.total)

    def acknowledge(self, ledger: Ledger) -> dict[str, int | float]:
        return {"unfinished_files": self._unfinished} if self._unfinished else {}

    def _new_files(self, intakes: Sequence[Intake]) -> list[tuple[File, list[Intake]]]:
        sharing = defaultdict(list)
        for intake in intakes:
            sharing[intake.spec.path].append(intake)
        work = []
        for own, takers in sharing.items():
            try:
                if not (own or self.paths):
                    raise ConfigError(f"{takers[0].spec.name}: it has no files. Give it, or the source, a path.")
                paths = [own] if own else self.paths
                files = [file for path in paths for file in places.find(path, may_be_empty=self.only_new)]
            except SkipprError as error:
                if not own:
                    raise
                files = []
                for intake in takers:
                    intake.fail(error)
            for file in dict.fromkeys(files) if self.only_new else files:
                if any(one.memory.took_whole(file) and one.router.may_own(one.spec, file) for one in takers):
                    continue
                if new := [intake for intake in takers if not intake.memory.unchanged(file)]:
                    work.append((file, new))
        return work

    def _parse(self, file: File, intakes: Sequence[Intake], pool: ThreadPoolExecutor, meter: "_Meter") -> None:
        end = meter.done + file.size
        for named in {intake.spec.format for intake in intakes}:
            takers = [intake for intake in intakes if intake.spec.format == named]
            try:
                content = formats.recognise(file, named, writing=self.only_new and file.fresh)
            except (BadInput, SkipprError) as fault:
                for intake in takers:
                    if intake.router.may_own(intake.spec, file):  # it stops only the table that it is named for
                        intake.cut_short(file, fault)
                continue
            readings: dict[tuple[Reader, Extent], list[Intake]] = defaultdict(list)
            landed: dict[Extent, Extent] = {}
            for intake in takers:
                try:
                    if not content.shared and not intake.router.owns(intake.spec, file):
                        continue
                    claimed = NOTHING if intake.spec.snapshot else intake.memory.extent(file)
                    if claimed not in landed:
                        landed[claimed] = claimed.within(file)
                    readings[content.reader(intake.spec), landed[claimed]].append(intake)
                except (BadInput, SkipprError) as fault:
                    intake.cut_short(file, fault)
            for (reader, start), readers in readings.items():
                _read(
                    file, reader, start, readers, pool, lambda length: meter.reach(min(end - file.size + length, end))
                )
        meter.reach(end)

    def _inputs(self, intake: Intake) -> list[list[list[Piece]]]:
        """For each delivery, its files."""
        files = intake.files
        if not intake.spec.snapshot:
            return [files] if files else []
        if not self.only_new:
            return [] if intake.error else [[[piece for pieces in files for piece in pieces]]]
        # A copy, or another table's file, is no snapshot. It is remembered along with the last real one.
        inputs = [[pieces] for pieces in files if pieces[-1].mark.source is not None]
        for last in inputs[-1:]:
            last += [pieces for pieces in files if pieces[-1].mark.source is None]
        return inputs


class _Meter:
    def __init__(self, progress: Progress, total: int) -> None:
        self.progress, self.total, self.done = progress, total, 0

    def advance(self, amount: int) -> None:
        self.reach(self.done + amount)

    def reach(self, done: int) -> None:
        self.done = min(max(done, self.done), self.total)
        self.progress(self.done, self.total)


def _read(
    file: File,
    reader: Reader,
    start: Extent,
    intakes: Sequence[Intake],
    pool: ThreadPoolExecutor,
    reached: Callable[[int], None],
) -> None:
    """Parse a few stretches ahead on the pool, and give them to the tables in the file's order."""
    ahead: deque[tuple[Extent, Future[list[Taken]]]] = deque()

    def parse(tables: Callable[[], Tables]) -> list[Taken]:
        parsed = tables()
        return [intake.take(file, parsed) for intake in intakes]

    def collect(leave: int) -> None:
        while len(ahead) > leave:
            extent, parsing = ahead.popleft()
            for intake, taken in zip(intakes, parsing.result(), strict=True):
                if not intake.error:
                    intake.add(file, extent, taken, corrects=start.open_ended)
            reached(extent.length)

    try:
        try:
            with file.open() as stream:
                for extent, tables in reader(stream, start.records):
                    ahead.append((extent, pool.submit(partial(parse, tables))))
                    collect(_THREADS)
                    if all(intake.error for intake in intakes):
                        return
        except Unfinished:
            collect(0)
            raise
        collect(0)
    except (BadInput, SkipprError) as fault:
        for intake in intakes:
            intake.cut_short(file, fault)
    else:
        for intake in intakes:
            intake.end(file)


def _refusing(spec: TableSpec, batches: Iterator[Changes]) -> Iterator[Changes]:
    try:
        yield from batches
    except BadInput as fault:
        raise refusal(spec.name, fault.found, fault.fix) from None
