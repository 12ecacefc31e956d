"""Move results between machines and into git."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.files import taking_turns
from opmatrix.model import STORED_EVIDENCE
from opmatrix.store.bundle.folder import update_folder
from opmatrix.store.bundle.reader import SUFFIX, bundles_in, read_bundle, read_verified
from opmatrix.store.bundle.writer import write_bundle
from opmatrix.store.reader import open_results
from opmatrix.store.results import Results
from opmatrix.store.sharing import CLOCK_TOLERANCE, fit_to_share
from opmatrix.store.sheet import Section, time_from_now
from opmatrix.store.sqlite.copies import temporary_database


def export_results(
    target: Path,
    db: Path | None = None,
    *,
    stacks: Collection[str] | None = None,
    evidence: str | None = None,
    by_stack: bool = False,
) -> list[Path]:
    """Write one bundle, or with `by_stack` merge into a folder that holds a bundle for each stack.

    Returns the bundles written. A file is replaced only if all its results are written again.
    """
    target, stacks = Path(target), [stacks] if isinstance(stacks, str) else stacks
    if evidence not in (None, *STORED_EVIDENCE):
        raise InputError(f"unknown evidence {evidence!r}; stored results are {', '.join(STORED_EVIDENCE)}")
    if target.is_dir() and not by_stack:
        raise InputError(f"{target} is a folder; name a file, or add --by-stack")
    if by_stack and target.exists() and not target.is_dir():
        raise InputError(f"{target} is not a folder, which --by-stack needs")
    with open_results(db) as everything:
        results = fit_to_share(everything.only(stacks, evidence))
        if not results.settings():
            held = dict.fromkeys(f"{one.stack} ({one.evidence})" for one in everything.settings())
            raise InputError(f"no results to export; stored: {', '.join(held) or 'none'}")
        if by_stack:
            return update_folder(target, results)
        with taking_turns(target.resolve().parent):
            _refuse_to_lose(target, everything.only(stacks, evidence).merged_with(results))
            write_bundle(target, results)
        return [target]


def import_bundles(paths: Sequence[Path], db: Path) -> int:
    """Add bundles, or folders of them, to a database: all or none. Returns how many sheets were news."""
    from opmatrix.store.sqlite.database import Database

    results = read_arrivals(paths)
    with Database(db) as database:
        return database.merge(results.sections())


def read_bundles(paths: Sequence[Path]) -> Results:
    """The checked and merged results of bundles, or of folders of them."""
    return Results([temporary_database(section for _, section in _sections(paths))])


def read_arrivals(paths: Sequence[Path]) -> Results:
    """`read_bundles` for results that are about to join a history."""
    return Results([temporary_database(_not_in_the_future(_sections(paths)))])


def _sections(paths: Sequence[Path]) -> Iterator[tuple[Path, Section]]:
    for path in map(Path, [paths] if isinstance(paths, (str, Path)) else paths):
        if not (files := bundles_in(path) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no bundle (*{SUFFIX})")
        # The later sightings of a bundle from a results folder are in the file beside it.
        verified = read_verified(files[0].parent, if_sound=not path.is_dir())
        yield from ((file, section) for file in files for section in read_bundle(file, verified))


def _not_in_the_future(sections: Iterable[tuple[Path, Section]]) -> Iterator[Section]:
    horizon = time_from_now(CLOCK_TOLERANCE)
    for path, (dated, sheets) in sections:
        if (newest := max([dated.seen, *(sheet.seen[-1] for sheet in sheets)])) > horizon:
            raise InputError(
                f"{path} holds results dated {newest}, in the future; check both machines' clocks"
            )
        yield dated, sheets


def _refuse_to_lose(target: Path, results: Results) -> None:
    if not target.is_file() or not target.stat().st_size:
        return
    if target.name in read_verified(target.parent, if_sound=True):
        raise InputError(
            f"{target} is part of a history, so it is left alone; export to {target.parent} with --by-stack"
        )
    try:
        kept = all(_holds_all_of(section, results) for section in read_bundle(target, {}))
    except InputError as error:
        raise InputError(f"{error}, so it is left alone; export to another file") from error
    if not kept:
        raise InputError(
            f"{target} holds results that this export lacks, so it is left alone;"
            " export to another file, or `opmatrix import` it first"
        )


def _holds_all_of(section: Section, results: Results) -> bool:
    dated, sheets = section
    held = {
        (*one[:2], one.state): one.seen for history in results.histories(dated.setting) for one in history
    }
    return all(
        (seen := held.get((*sheet[:2], sheet.state)))
        and seen[0] <= sheet.seen[0]
        and sheet.seen[-1] <= seen[-1]
        for sheet in sheets
    )
