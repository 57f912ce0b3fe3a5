"""A table belongs to the config that first synced it, and to the newest version of that."""

from skippr_assets.contract.errors import ConfigError, command, listing
from skippr_assets.contract.memory import Memory
from skippr_assets.contract.state import State
from skippr_assets.contract.table import TableSpec


def is_anothers(spec: TableSpec, state: State) -> bool:
    return bool(spec.owner and state.memory.owner and not state.memory.owner.is_same(spec.owner))


def refuse_another_owner(spec: TableSpec, state: State) -> None:
    if is_anothers(spec, state):
        raise ConfigError(
            f"{spec.name}: it belongs to {state.memory.owner}, and this is {spec.owner}.\n"
            f"Nothing was written. Land it under another name, or take it over on purpose with "
            f"{command('sync', '--take-over', '--table', spec.name)}."
        )


class ConfigWatch:
    """A process reads its config once, so it must not undo what a sync with a newer config has done since.

    It tells by the options that keep something out of a table, since each table remembers those.
    """

    def __init__(self) -> None:
        self._seen: dict[str, tuple[State, set[str]]] = {}
        """Each table's last state, and the restrictions that this process then had for it."""
        self._outdated: dict[str, str] = {}
        """For each table, what the other sync has changed."""

    def notice(self, spec: TableSpec, state: State | None) -> None:
        """A table that has left its source is passed over, since it takes options from its heir."""
        if state is None or state.memory.departure:
            self._seen.pop(spec.name, None)
            return
        own, stored = _restrictions(spec), _restrictions(state.memory)
        earlier, earlier_own = self._seen.get(spec.name, (state, own))
        self._seen[spec.name], before = (state, own), _restrictions(earlier.memory)
        if added := stored - before - own - earlier_own:
            self._outdated[spec.name] = f"given {spec.name} {listing(sorted(added))}"
        is_same_table = state.table_id == earlier.table_id and state.watermark is not None
        if is_same_table and (lifted := (before & own & earlier_own) - stored):
            self._outdated[spec.name] = f"lifted {listing(sorted(lifted))} from {spec.name}"

    def is_outdated(self, table: str) -> bool:
        return table in self._outdated

    def refuse_outdated(self, spec: TableSpec, state: State | None) -> None:
        """The newer config may also have options for a table that has yet to land."""
        self.notice(spec, state)
        change = self._outdated.get(spec.name) or (state is None and next(iter(self._outdated.values()), None))
        if change:
            raise ConfigError(
                f"{spec.name}: a sync with another config has {change}, since this process read its own.\n"
                "Nothing was written. Restart this process with the newer config."
            )


def _restrictions(options: TableSpec | Memory) -> set[str]:
    each = {f'exclude of "{entry}"' for entry in options.exclude} | {f'hash of "{entry}"' for entry in options.hash}
    each |= {f"include of {', '.join(options.include)}"} if options.include else set()
    return each | ({f"`where: {options.where}`"} if options.where else set())
