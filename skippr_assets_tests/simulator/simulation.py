"""One example: a script's steps, run against a source and the product, with the oracle watching."""

import json
import re
import shlex
import signal
import time
from contextlib import suppress
from copy import deepcopy

import yaml

from skippr_assets_tests.simulator import remedies
from skippr_assets_tests.simulator.oracle import erasures, feeds, stops
from skippr_assets_tests.simulator.oracle.journal import PRIVACY, Erasure, Journal
from skippr_assets_tests.simulator.oracle.judge import Judge
from skippr_assets_tests.simulator.oracle.options import key_of
from skippr_assets_tests.simulator.oracle.values import canonical
from skippr_assets_tests.simulator.oracle.violation import Violation
from skippr_assets_tests.simulator.warehouse import DuckDB, DuckLake

ROUNDS_OF_ADVICE = 5
FOLLOWER_SECONDS = 0.15
"""The follower's pace, and the time that it is given after each commit."""
CATCH_UP_SECONDS = 45


class Simulation:
    """Each public method is a verb of a script."""

    def __init__(self, product, source, folder):
        self.product, self.source, self.folder = product, source, folder
        self.warehouse = DuckDB(folder / "warehouse.duckdb")
        self.config = {"name": "mirror", "warehouse": self.warehouse.settings, "source": source.settings, "tables": {}}
        self.journal = Journal(source)
        self.judge = Judge(self.journal, self.warehouse)
        self.notes = []
        """What the step under way did beyond its own text."""
        self._batch_bytes = self._follower = None
        self._in_ranges = False
        self._has_patterns = False
        self._save_config("start")

    def take(self, step):
        self.notes = []
        getattr(self, step.verb.replace("-", "_"))(step.text)

    def close(self):
        if self._follower:
            self._follower.end(signal.SIGKILL)

    # The source

    def sql(self, text):
        """Several statements are one transaction. One that the source refuses, as after shrinking, is passed over."""
        statements, before = text.split("; "), self.journal.now
        if len(statements) > 1:
            self.source.execute("BEGIN")
            statements.append("COMMIT")
        savepoint = self.journal.savepoint()
        try:
            for statement in statements:
                self.source.execute(statement)
                self.journal.record(statement, self.config, is_committed=statement == statements[-1])
        except self.source.refusal as error:
            self.notes.append(f"refused: {str(error).splitlines()[0]}")
            if len(statements) > 1:
                self.source.execute("ROLLBACK")
            self.journal.roll_back(savepoint)
        self.source.committed(before, self.journal.now)
        if self._file != self._config_file():  # its columns are declared, and a follower does not read them again
            self.stop("kill")
            self._write_config()
        if self._follower:
            time.sleep(FOLLOWER_SECONDS)

    def session(self, text):
        """Statements that change no table, and between which the oracle must not look."""
        for statement in text.split("; "):
            try:
                self.source.execute(statement)
            except self.source.refusal as error:
                self.notes.append(f"refused: {error}")
                break
        self.journal.record(f"session {text}", self.config)

    def lose_log(self, _):
        self.stop()
        self.source.lose_log()
        self.journal.record("lose-log", self.config)

    def restart(self, how):
        self.source.restart(crash=how == "crash")

    def file_format(self, name):
        self.source.format = name

    def redeliver(self, text):
        table, number = text.split()
        self.source.redeliver(table, int(number))

    def bad_file(self, table):
        self.source.deliver_bad_file(table)
        self.journal.record(f"bad-file {table}", self.config)

    def topic(self, text):
        """`topic compact t` calls that method of the source. One for a topic that shrinking removed is passed over."""
        action, *arguments = text.replace("-", "_").split()
        with suppress(KeyError):
            getattr(self.source, action)(*arguments)
        if action == "forget_deletes":
            self.journal.record("lose-log", self.config)

    # The config

    def set(self, text):
        """`set tables.t.hash [email]`, where null removes the key."""
        self.stop()
        self._set(text)

    def overtake(self, text):
        """As `set`, but a follower goes on with its old config while a sync applies the new."""
        self._set(text)
        self._run(["sync"])
        time.sleep(10 * FOLLOWER_SECONDS if self._follower else 0)
        self.stop("kill")

    def _set(self, text):
        path, value = text.split(" ", 1)
        *parents, key = path.split(".")
        place = self.config
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = yaml.safe_load(value)
        if place[key] is None:
            del place[key]
        self._save_config(f"set {text}")

    def ducklake(self, _):
        """Before anything has landed."""
        self.warehouse = self.judge.warehouse = DuckLake(self.folder / "warehouse.sqlite")
        self.set(f"warehouse {json.dumps(self.warehouse.settings)}")

    def patterns(self, _):
        """From here on the config's file says with patterns what is private."""
        self._has_patterns = True
        self._write_config()

    def batch(self, size):
        self._batch_bytes = int(size)

    def ranges(self, _):
        """From here on even a small table is copied by ranges."""
        self._in_ranges = True

    # The product

    def run(self, command):
        self._run(shlex.split(command))

    def kill(self, text):
        """`kill 12 sync` kills the command before its twelfth write. What `status` then claims must hold."""
        number, *arguments = shlex.split(text)
        self.stop()
        self._run(arguments, fatal_write=int(number))
        self._run(["status"])

    def erase(self, text):
        """`erase t 7`, where 7 is the key or, in an `append` table, a record's `id`. Flags may follow."""
        self.stop()
        name, value, *flags = text.split()
        if name not in self.journal.now.tables:
            return
        table, options, keys = self.journal.now.tables[name], self.journal.now.options(name), [value]
        if options.get("append"):
            keys = [
                row["_skippr_record"] for row in self.warehouse.read().get(name, []) if canonical(row["id"]) == value
            ]
        if keys and (receipt := self._run(["erase", name, *keys, *flags, "--yes"])).status == 0:
            key, index = {key_of(table, options)[0]: value}, len(self.journal.states) - 1
            erasure = Erasure([name, *self.journal.earlier_names(name)], key, index, "--forever" in flags)
            self._erase_by_hand(erasure, receipt, flags)
            self.journal.erasures.append(erasure)
            self.judge.privacy()
            if "--purge" in flags:
                self.judge.purged(erasure)
            time.sleep(0 if self.source.has_exact_clock else 1)  # so that the next change is provably later

    def follow(self, _):
        if not self._follower and self._has_tables():
            self.journal.record("follow", self.config)
            self._follower = self._start(["sync", "--follow", "--every", f"{FOLLOWER_SECONDS}s"])

    def stop(self, how=""):
        """Stop the follower once it has caught up, or at once with `stop kill`."""
        if not self._follower:
            return
        has_caught_up = how == "kill" or self._await_follower()
        follower, self._follower = self._follower, None
        result = follower.end(signal.SIGKILL if how == "kill" else signal.SIGTERM)
        self.journal.record("follow, killed" if how == "kill" else "follow, stopped", self.config)
        self.judge.command(result)
        if not has_caught_up and result.status != 2:
            raise Violation(5, "the follower does not catch up", result.output[-1000:])
        time.sleep(0.1)  # or a lag could round to zero
        self._run(["status"])

    def rival(self, text):
        """`rival warehouse t` copies the config for another warehouse, and `rival name t u` lands u in this one's t."""
        self.stop()
        difference, name, *origin = text.split()
        if not self.journal.claims[name] or any(state.hides_changes(name) for state in self.journal.since_claim(name)):
            return
        config = {key: value for key, value in deepcopy(self.config).items() if key != "discover"}
        if difference == "warehouse":
            config["warehouse"] = DuckDB(self.folder / "rival.duckdb").settings
            config["tables"] = {name: self.journal.now.options(name)}
        else:
            config |= {"name": "rival", "tables": {name: {"from": origin[0]}}}
        (self.folder / "rival.yaml").write_text(yaml.safe_dump(self.source.configured(config)))
        before = self.warehouse.read().get(name)
        for flags in ([], ["--resnapshot"]):
            stops.check_ending(self._start(["sync", "-c", "rival.yaml", *flags]).wait())
        if self.warehouse.read().get(name) != before:
            raise Violation(1, "another config wrote the table", name)

    def disown(self, name):
        """Leave of a table only the source's columns and a layout's, as another program would have made it."""
        with self.warehouse.connect() as connection:
            for kind, other in connection.execute(
                "SELECT table_type, table_name FROM information_schema.tables"
            ).fetchall():
                if re.fullmatch(rf"_skippr_\w+_{name}|{name}_(history|changes)\w*", other):
                    connection.execute(f'DROP {"VIEW" if kind == "VIEW" else "TABLE"} "{other}"')
            for column in ("_skippr_order_token", "_skippr_batch"):
                connection.execute(f'ALTER TABLE IF EXISTS "{name}" DROP COLUMN IF EXISTS {column}')
        self.journal.claims[name].clear()

    def settle(self, _):
        """Sync, and do what a person would about each stop, until every table is current."""
        self.stop()
        if not self._has_tables():
            return None
        for _ in range(ROUNDS_OF_ADVICE):
            self._retire_gone_tables()
            if not self._has_tables() or not (errors := self.judge.errors(self._run(["sync"]))):
                return self.judge.all_are_current()
            self.notes += [f"stopped: {message}" for message in dict.fromkeys(errors.values())]
            if not self._remove_causes(errors):
                self._follow_advice(errors)
        message = next(iter(errors.values()))
        raise Violation(5, f"advice does not move a table: {stops.gist(message)}", message)

    def _erase_by_hand(self, erasure, receipt, flags):
        """Under the earlier names that the receipt lists, and those that a person has called another table's."""
        is_disowned = any(map(self.journal.is_disowned, erasure.tables))
        for name in erasure.tables[1:]:
            if is_disowned or any(place.startswith(f"{name}, ") for place in receipt.report["out_of_reach"]):
                for key in erasures.keys_in(self.journal, erasure, name):
                    self._start(["erase", name, key, *flags, "--yes"]).wait()

    def _retire_gone_tables(self):
        if gone := self.judge.gone_tables():
            errors = self.judge.errors(self._run(["sync"]))
            has_waited = any(name in errors and f"retire {name}" not in errors[name] for name in gone)
            if self.config.get("commit_together") and has_waited:
                return  # they wait with their group, and the next round sees to them
            self.judge.gone(self._run(["status"]))
        for name in gone:
            self.notes.append(f"run retire {name}")
            self._run(["retire", name])
        for name in self.config["tables"].keys() - self.journal.now.tables.keys():
            self._remedy("set", f"tables.{name} null")

    def _remove_causes(self, errors):
        """Says whether there was any."""
        count = len(self.notes)
        for name in sorted(errors.keys() & self.journal.now.tables.keys()):
            for option, value in remedies.corrected_options(self.journal, name).items():
                self._remedy("set", f"tables.{name}.{option} {json.dumps(value)}")
            if "`formerly: false`" in errors[name]:
                self._remedy("set", f"tables.{name}.formerly {remedies.formerly(self.journal, name, errors[name])}")
            if "lift-erasures" in errors[name]:
                self._lift(name)
            for statement in list(remedies.mending_statements(self.journal, name)):
                self._remedy("sql", statement)
        self.notes += [f"removed {path.name}" for path in self.source.remove_bad_files()]
        return len(self.notes) > count

    def _lift(self, name):
        for erasure in (erasure for erasure in self.journal.erasures if name in erasure.tables):
            erasure.is_lifted = True
        self._remedy("run", f"lift-erasures {name} --yes")

    def _follow_advice(self, errors):
        for name, path, value in dict.fromkeys(filter(None, map(remedies.advised_setting, errors.values()))):
            self._remedy("set", f"tables.{name}.{path} {value}")
        commands = filter(None, map(remedies.advised_command, errors.values()))
        for command in dict.fromkeys(map(shlex.join, commands)):
            self.notes.append(f"run {command}")
            failures = self.judge.errors(self._run(shlex.split(command)))
            if any("lift-erasures" in message for message in failures.values()):
                self._remove_causes(failures)
            further = map(remedies.advised_command, failures.values())
            for other in dict.fromkeys(map(shlex.join, filter(None, further))).keys() - {command}:
                self._remedy("run", other)

    def _remedy(self, verb, text):
        self.notes.append(f"{verb} {text}")
        getattr(self, verb)(text)

    def _await_follower(self):
        deadline = time.monotonic() + CATCH_UP_SECONDS
        while time.monotonic() < deadline and self._follower.is_running():
            time.sleep(2 * FOLLOWER_SECONDS)
            tables = self._start(["status"]).wait().report.get("tables", [])
            is_waiting = self.config.get("commit_together") and any(table["state"] == "stuck" for table in tables)
            if is_waiting or all(table["state"] in ("stuck", "gone") or table["lag_seconds"] == 0 for table in tables):
                return True
        return False

    def _has_tables(self):
        return bool(self.config["tables"] or (self.config.get("discover") and self.journal.now.tables))

    def _run(self, arguments, fatal_write=None):
        if arguments[0] in ("reset", "drop-slot"):
            self.stop()
        result = self._start(arguments, fatal_write).wait()
        self.journal.record(shlex.join(arguments) + ", killed" * (result.status == -signal.SIGKILL), self.config)
        self.judge.command(result)
        for name in self.judge.feeds:
            readers = self.product.start(["read-feed", name, str(self.warehouse.path)], self.folder)
            feeds.check_readers(name, readers.wait())
        return result

    def _start(self, arguments, fatal_write=None):
        return self.product.start([*arguments, "--json"], self.folder, self._batch_bytes, fatal_write, self._in_ranges)

    def _save_config(self, event):
        self._write_config()
        self.journal.record(event, self.config)

    def _config_file(self):
        return self.source.configured(_with_patterns(self.config) if self._has_patterns else deepcopy(self.config))

    def _write_config(self):
        self._file = self._config_file()
        (self.folder / "skippr-assets.yaml").write_text(yaml.safe_dump(self._file))


def _with_patterns(config):
    """Each pattern fits just the table or the column that it stands for."""
    config = deepcopy(config)
    for name, options in list(config["tables"].items()):
        if private := {one: [f"*{column}" for column in options.pop(one)] for one in PRIVACY if one in options}:
            config["tables"][f"*{name}"] = private
    return config
