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


class KnownRestrictions:
    """A process reads its config once, so it must not undo what a sync with a newer config has since kept out."""

    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}

    def newer(self, spec: TableSpec, state: State | None) -> list[str]:
        """Those of the table that are not in the spec, and that it did not have when it was last seen."""
        stored = _restrictions(state.memory) if state else set()
        known = self._known[spec.name] = (self._known.get(spec.name, stored) & stored) | _restrictions(spec)
        return sorted(stored - known)

    def refuse_newer(self, spec: TableSpec, state: State | None) -> None:
        if newer := self.newer(spec, state):
            raise ConfigError(
                f"{spec.name}: another sync has given it {listing(newer)}, which was not in the config when this "
                "process read it.\nNothing was written. Restart this process with the newer config."
            )


def _restrictions(options: TableSpec | Memory) -> set[str]:
    each = {f'exclude of "{entry}"' for entry in options.exclude} | {f'hash of "{entry}"' for entry in options.hash}
    each |= {f"include of {', '.join(options.include)}"} if options.include else set()
    return each | ({f"`where: {options.where}`"} if options.where else set())
