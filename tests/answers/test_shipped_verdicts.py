"""No cell, sentence, count, diff or piece of advice contradicts the shipped cases.

The expected values are worked out here from the stored statuses alone, without the rule's code.
"""

import re
from collections import defaultdict

import pytest

from opmatrix.analysis.advice.upgrades import EVERYDAY, destinations_for
from opmatrix.analysis.faults import faults_behind
from opmatrix.analysis.history.moves import NEWLY_STOPS, NEWLY_WORKS, NEWLY_WRONG, TO_GPU, Histories
from opmatrix.analysis.summary import read_summaries
from opmatrix.answers.diff import diff, diff_stored
from opmatrix.model import EVIDENCE, same_test
from opmatrix.stacks.catalog import all_stacks, stack_by_id

FAILING = ("wrong values", "at risk", "stops")
SILENT = {"wrong-result": "wrong values", "unsound": "at risk"}


@pytest.fixture(scope="module")
def summaries(shipped):
    return read_summaries(shipped, shipped.probe_ids())


@pytest.fixture(scope="module")
def strongest(shipped):
    """For each stack and case, the stored result of the strongest evidence that has a verdict."""
    rivals = defaultdict(list)
    for result in shipped.current_undated(shipped.probe_ids()):
        if not result.is_workaround:
            rivals[result.setting.stack, result.case].append(result)
    found = {}
    for key, some in rivals.items():
        judged = [one for one in some if one.outcome.status != "error"] or some
        present = max(judged, key=lambda one: (one.last_seen, one.test_hash))
        speaking = [one for one in judged if same_test(one, present)]
        found[key] = min(speaking, key=lambda one: EVIDENCE.index(one.setting.evidence))
    return found


@pytest.fixture(scope="module")
def histories(summaries):
    return Histories(summaries.values())


def test_every_cell_says_what_its_stored_cases_say(summaries, strongest):
    failing = defaultdict(set)
    for (stack, case), result in strongest.items():
        if result.outcome.status == "fail":
            failing[stack, case.probe].add((case, SILENT.get(result.outcome.reason, "stops")))
    cells = [(probe, *item) for probe, summary in summaries.items() for item in summary.cells.items()]
    assert len(cells) > 20_000 and failing
    for probe, stack, cell in cells:
        where, expected = (stack, probe), failing.get((stack, probe), set())
        assert {(one.case, one.verdict) for one in cell.failures} == expected, where
        assert bool(expected) == bool(cell.verdict in FAILING or ", except " in cell.label), where
        if cell.verdict == "right":
            usual = [strongest[stack, one.case] for one in cell.ordinary if one.verdict != "tf.data"]
            assert {(one.outcome.status, one.setting.evidence) for one in usual} == {("pass", "emulated")}, (
                where
            )
        for failure in cell.failures:
            assert summaries[probe].faults_of(failure) == faults_behind(strongest[stack, failure.case]), where


CLAIMS = {
    "gives wrong values": "wrong values", "is at risk": "at risk", "stops": "stops", "is right": "right",
    "runs partly on the CPU, not checked,": "CPU, not checked", "runs on the CPU": "CPU",
    "is on the GPU, not checked,": "not checked",
    "runs on the CPU in tf.data, as on every platform,": "tf.data",
}  # fmt: skip
CLAUSE = re.compile(
    rf"({'|'.join(map(re.escape, CLAIMS))}) "
    r"(?:in every release tested|up to (\S+)|on (\S+)|from (\S+)(?: to (\S+))?)",
    re.IGNORECASE,
)


def claims_of(sentence, cells):
    """Reads a story back into a verdict for each stack that it covers."""
    verbs = {verb.lower(): verdict for verb, verdict in CLAIMS.items()}
    for part in sentence.partition(". It no longer exists")[0].split(". "):
        keras, text = re.fullmatch(r"(?:With Keras (\d), )?(.*)", part).groups("")
        stacks = [stack for stack, cell in cells.items() if cell.lead.result.setting.keras.startswith(keras)]
        for clause in text.split("; "):
            verb, up_to, on, first, last = CLAUSE.fullmatch(clause).groups()
            start, end = (
                stacks.index(on or first or stacks[0]),
                stacks.index(on or up_to or last or stacks[-1]),
            )
            yield from ((stack, verbs[verb.lower()]) for stack in stacks[start : end + 1])


def test_every_story_gives_each_stack_the_verdict_of_its_cell_once(summaries):
    told = {probe: summary for probe, summary in summaries.items() if summary.story}
    assert len(told) > 1000
    for probe, summary in told.items():
        cells = {stack: cell for stack, cell in summary.cells.items() if cell.verdict in CLAIMS.values()}
        expected = sorted((stack, cell.verdict) for stack, cell in cells.items())
        assert sorted(claims_of(summary.story.sentence, cells)) == expected, probe


def test_every_gain_works_afterwards_and_every_new_failure_is_listed(histories, strongest):
    cases = defaultdict(set)
    for (stack, case), result in strongest.items():
        if result.outcome.status == "fail":
            cases[stack].add(case)
    stacks = [stack.id for stack in all_stacks() if stack.id in histories.stacks]
    for before, after in [*zip(stacks, stacks[1:]), (stacks[0], stacks[-1]), (stacks[-1], stacks[0])]:
        moves = histories.moves(before, after)
        listed = {heading: {case for move in some for case in move.cases} for heading, some in moves.items()}
        assert cases[after].isdisjoint(listed[NEWLY_WORKS] | listed[TO_GPU]), (before, after)
        assert (
            listed[NEWLY_WORKS] <= cases[before] and listed[NEWLY_WRONG] | listed[NEWLY_STOPS] <= cases[after]
        )
        ran_before = {
            case for case in cases[after] if (old := strongest.get((before, case))) and old.outcome.ran
        }
        assert ran_before <= set().union(*listed.values()), (before, after)


def test_the_error_that_0_5_1_turns_into_repeating_numbers_is_a_loss(shipped, histories):
    found = diff_stored(stack_by_id("0.5.0"), stack_by_id("0.5.1"), shipped)
    assert "augmentation/RandomFlip" in [move.probe for move in found.moves[NEWLY_WRONG]]
    assert "generator-ignores-state" in [fault.id for fault in found.faults_gained]
    gains = {
        case for heading in (NEWLY_WORKS, TO_GPU) for move in found.moves[heading] for case in move.cases
    }
    assert gains == {change.after.case for change in found.cases.fixed}
    from_everything = diff(found.before, found.after, histories)
    assert (from_everything.headline, from_everything.moves) == (found.headline, found.moves)


def test_no_advice_leads_to_a_failure(shipped, summaries, strongest):
    destinations, advised = destinations_for(shipped), 0
    for stack in destinations:
        assert all(
            summaries[probe].cells[stack].verdict not in FAILING
            for probe in EVERYDAY
            if stack in summaries[probe].cells
        )
    for summary in summaries.values():
        for cell in summary.cells.values():
            if cell.failures and (upgrade := summary.upgrade(cell.failures, destinations)):
                advised += 1
                assert all(strongest[upgrade.stack, one.case].outcome.ran for one in cell.failures)
    assert advised > 100
