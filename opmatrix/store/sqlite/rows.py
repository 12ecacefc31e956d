"""The statements that move settings and sheets into and out of their tables."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Table, delete, insert, select, union_all, update

from opmatrix.model import Setting
from opmatrix.store.encoding import canonical
from opmatrix.store.sheet import DatedSetting, Place, Section, Sheet, combine, histories
from opmatrix.store.sqlite import index
from opmatrix.store.sqlite.schema import mentions, names, outcomes, settings, sheets, sightings, snippets
from opmatrix.store.sqlite.snapshot import SHEETS, setting_from_row, sheet_from_row
from opmatrix.store.timeline import latest

_PUT_NAMES = """
    INSERT INTO names VALUES (?, ?, ?, ?) ON CONFLICT (probe) DO UPDATE
    SET rank = excluded.rank, apis = excluded.apis, ordinary_apis = excluded.ordinary_apis
    WHERE excluded.rank >= rank
"""


def find_setting(connection: Connection, place: Place) -> tuple[int, DatedSetting] | None:
    query = select(settings).filter_by(stack=place.stack, evidence=place.evidence, **vars(place.host))
    row = connection.execute(query).first()
    return None if row is None else (row.id, setting_from_row(row))


def put_setting(connection: Connection, dated: DatedSetting, *, observed: bool = False) -> int:
    """Its id. Versions that were just `observed` replace the stored ones whatever the clock says."""
    setting = dated.setting
    values = {**vars(setting), **vars(setting.host), "seen": dated.seen}
    values["packages"] = canonical(dict(setting.packages))
    del values["host"]
    found = find_setting(connection, Place.of(setting))
    if found is None:
        return connection.execute(insert(settings), values).lastrowid
    number, stored = found
    if dated.rank() > stored.rank() or (observed and setting.packages):
        connection.execute(update(settings).filter_by(id=number), values)
    return number


def history(connection: Connection, setting_id: int, probe: str, part: str = "") -> list[Sheet]:
    found = connection.exec_driver_sql(f"{SHEETS} AND probe = ? AND part = ?", (setting_id, probe, part))
    return combine(list(map(sheet_from_row, found)))


def merge(connection: Connection, sections: Iterable[Section]) -> int:
    """Join sheets from elsewhere with the stored ones. Returns how many told something new."""
    news = 0
    with SheetWriter(connection) as writer:
        for dated, arrived in sections:
            number = put_setting(connection, dated)
            stored = {one[0][:2]: one for one in _histories(connection, number)}
            changed, overtaken = [], []
            for new in histories(arrived):
                before = stored.get(new[0][:2], [])
                after = combine([*before, *new])
                if after != before:
                    changed.append(after)
                    news += sum(sheet not in before for sheet in after)
                    if before and not new[0].part and latest(before).state != latest(after).state:
                        overtaken.append((number, new[0].probe))
            writer.put(number, dated.setting, changed, replacing=bool(stored))
            # Another machine's result never stands in for a run on this one.
            _each(connection, "DELETE FROM done WHERE setting_id = ? AND probe = ?", overtaken)
    return news


def index_again(connection: Connection) -> None:
    """Work out all that follows from the sheets."""
    for table in (mentions, names):
        connection.execute(delete(table))
    with SheetWriter(connection) as writer:
        for row in connection.execute(select(settings)).all():
            writer.put(row.id, setting_from_row(row).setting, _histories(connection, row.id))
    drop_unused(connection)


def drop_unused(connection: Connection) -> None:
    current = select(sheets.c.current_id).where(sheets.c.current_id.is_not(None))
    for table, column, used in (
        (sightings, "id", select(sheets.c.sightings_id)),
        (snippets, "id", select(sheets.c.snippets_id)),
        (outcomes, "id", union_all(select(sheets.c.outcomes_id), current)),
        (mentions, "outcomes_id", select(outcomes.c.id)),
    ):
        connection.execute(delete(table).where(table.c[column].not_in(used)))


class SheetWriter:
    """Writes whole histories with their indexes, within one transaction. The names are written on leaving."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._written: dict[Table, set[int]] = {table: set() for table in (sightings, snippets, outcomes)}
        self._rows: dict[Table, list[tuple[Any, ...]]] = {
            table: [] for table in (*self._written, mentions, sheets)
        }
        # For each probe, the highest rank of a setting that names it, and what that setting says about it.
        self._named: dict[str, tuple[str, str]] = {}

    def __enter__(self) -> SheetWriter:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if not error:
            named = [(probe, rank, *_apis(about)) for probe, (rank, about) in self._named.items()]
            _each(self._connection, _PUT_NAMES, named)

    def put(
        self, setting_id: int, setting: Setting, batch: Sequence[list[Sheet]], *, replacing: bool = True
    ) -> None:
        """Each history takes the place of the stored one."""
        if replacing:
            keys = [(setting_id, *history[0][:2]) for history in batch]
            _each(
                self._connection, "DELETE FROM sheets WHERE setting_id = ? AND probe = ? AND part = ?", keys
            )
        rank = index.name_rank(setting)
        for history in batch:
            self._add(setting_id, setting, history)
            self._name(history, rank)
        for table, pending in self._rows.items():
            places = ", ".join("?" * len(table.c))
            _each(self._connection, f"INSERT OR IGNORE INTO {table.name} VALUES ({places})", pending)
            pending.clear()

    def _add(self, setting_id: int, setting: Setting, history: list[Sheet]) -> None:
        newest, shared, rows = latest(history), self._shared, self._rows[sheets]
        for sheet in history:
            probe, part, probe_hash, seen, found, about, scripts = sheet
            ids = shared(sightings, _times(seen)), shared(outcomes, found), shared(snippets, scripts)
            current_id = None
            if sheet is newest:
                current = index.current_outcomes(history, setting)
                current_id = ids[1] if current is found else shared(outcomes, current)
            rows.append((setting_id, probe, part, probe_hash, *ids, about, current_id))

    def _name(self, history: list[Sheet], rank: str) -> None:
        """A probe that is gone keeps its last names, and a sweep's sheets give none."""
        best = self._named.setdefault(history[0].probe, ("", "{}"))
        if rank >= best[0] and (named := [sheet for sheet in history if sheet.hash and not sheet.part]):
            self._named[history[0].probe] = rank, latest(named).about

    def _shared(self, table: Table, content: str | bytes) -> int:
        number = content_id(content)
        if number not in self._written[table]:
            self._written[table].add(number)
            self._rows[table].append((number, content))
            if table is outcomes:
                self._rows[mentions] += [(*mention, number) for mention in index.mentions_in(str(content))]
        return number


@lru_cache(maxsize=8192)
def content_id(content: str | bytes) -> int:
    data = content.encode() if isinstance(content, str) else content
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big", signed=True)


def _histories(connection: Connection, setting_id: int) -> list[list[Sheet]]:
    return histories(map(sheet_from_row, connection.exec_driver_sql(SHEETS, (setting_id,))))


def _apis(about: str) -> tuple[str, str]:
    facts = json.loads(about)
    return canonical(facts.get("apis", [])), canonical(facts.get("ordinary_apis", []))


_times = lru_cache(maxsize=256)(canonical)


def _each(connection: Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """As tuples, which are several times quicker than SQLAlchemy's named parameters."""
    if rows:
        connection.exec_driver_sql(statement, list(rows))
