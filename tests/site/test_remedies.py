"""What a reader leaves with: the bugs, metalfix, a command that installs, and a way to contribute."""

import os
import re
import shutil
import subprocess
import sys
from html import unescape

import pytest

from opmatrix.analysis.faults import all_faults, faults_on
from opmatrix.answers.install import install_choice
from opmatrix.errors import InputError
from opmatrix.fix import metalfix_source
from opmatrix.paths import PACKAGE
from opmatrix.site.remedies.install import repository_address
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database
from tests.site.sample import M3, MACS, TRACE, setting

REPOSITORY = PACKAGE.parent


def test_the_bugs_page_opens_on_the_newest_release_and_gives_each_fault_in_full(visit):
    page = visit("bugs.html")
    page.eval_on_selector_all("details", "(all) => all.forEach((one) => (one.open = true))")
    current = faults_on("1.2.0")
    faults = [*current, *(fault for fault in all_faults() if fault not in current)]
    assert page.inner_text("#current") == f"{len(current)} known bugs in 1.2.0"
    cards = page.eval_on_selector_all(
        ".bug",
        "(all) => all.map((one) => [one.id, one.innerText, one.querySelector('.filing pre').textContent])",
    )
    assert [card[0] for card in cards] == [fault.id for fault in faults]
    for (_, text, filing), fault in zip(cards, faults):
        for part in (fault.trigger, fault.cause, fault.remedy, fault.releases[-1], "Emulated"):
            assert part.replace("`", "") in text
        for part in (
            fault.source.strip(),
            fault.cause,
            repr(fault.right),
            "TensorFlow 2.",
            "Actual:",
            "In emulation",
        ):
            assert part in filing
    assert visit("index.html").inner_text("#faults") == f"{len(current)} known bugs in 1.2.0"


def test_a_bug_shows_its_proof_and_offers_metalfix_only_where_it_ran(visit):
    page = visit("bugs.html")
    proven = page.locator("#fused-matmul-drops-activation")
    assert proven.locator(".proof pre").text_content() == "\n".join(TRACE.operations)
    assert "fused_ops=[BiasAdd, Relu]" in proven.locator(".proof").text_content()
    assert (
        "Of the 1 failing case with this fault on 1.2.0, metalfix mends 1"
        in proven.locator(".remedy").inner_text()
    )
    untried = page.inner_text("#batch-norm-refuses-5d")
    assert "metalfix" not in untried
    assert "hold no run that shows it" in untried


def test_the_home_page_offers_the_fix_with_the_count_of_the_release_page(visit, site):
    failing = re.match(r"(\d+) cases in all", visit("releases/1.2.0.html").inner_text("#failing"))[1]
    card = visit("index.html").locator("section:has(#fix)")
    assert (
        f"Of the {failing} failing cases on 1.2.0, metalfix mends 3, and has no verdict on"
        in card.inner_text()
    )
    assert "has not yet run on a Mac" in card.inner_text()
    assert (site / card.locator("a[download]").get_attribute("href")).read_text("utf-8") == metalfix_source()


def test_a_probe_offers_metalfix_first_and_each_remedy_for_its_own_dtypes(visit):
    first, second = visit("workloads/slice-assign.html").locator(".advice").all_inner_texts()
    assert "Download metalfix.py" in first
    assert "mends default in float32, float64 (simulated)" in first
    assert "mends default in float32 (simulated)" in second


def test_the_page_of_a_blamed_op_says_so_before_anything_else(visit):
    notice = visit("ops/ReadVariableOp.html").locator("h1 + *")
    assert "usually caused by another op" in notice.inner_text()
    assert notice.get_by_role("link", name="ResourceStridedSliceAssign").is_visible()


def test_each_python_and_mac_gets_one_command_or_the_reason(visit):
    page = visit("index.html")
    commands = {}
    for python in page.locator("[name=python] option").all_text_contents():
        for arch in ("arm64", "x86_64"):
            page.select_option("[name=python]", python)
            page.select_option("[name=arch]", arch)
            shown, choice = page.locator("[data-choice]:visible"), install_choice(python, arch)
            commands[python, arch] = shown.locator("pre").all_text_contents()
            assert commands[python, arch] == [choice.command] * bool(choice.command)
            assert choice.command or choice.reason.replace("`", "") in shown.inner_text()
    assert "tensorflow-metal==1.2.0" in commands["3.12", "arm64"][0]
    assert commands["3.13", "arm64"] == commands["3.12", "x86_64"] == []


def commands_on(html):
    blocks = re.findall(r'<pre[^>]* aria-label="Command[^>]*>(.*?)</pre>', html, flags=re.S)
    return [line for block in blocks for line in unescape(re.sub(r"<[^>]*>", "", block)).splitlines()]


def trips_zsh(command):
    """Pasted into zsh, a # starts no comment, and a pattern that matches no file is an error."""
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", command)
    return bool(re.search(r"(^|\s)[#=]|[][*?!<]", unquoted))


@pytest.mark.parametrize(
    "command", ["make matrix  # all", "pip install .[dev]", "pip install tensorflow<2.19"]
)
def test_what_zsh_misreads_is_noticed(command):
    assert trips_zsh(command)


def test_every_command_on_the_site_pastes_into_zsh(site):
    commands = {line for path in site.rglob("*.html") for line in commands_on(path.read_text("utf-8"))}
    assert len(commands) > 20
    assert list(filter(trips_zsh, commands)) == []


def test_every_command_in_the_readme_pastes_into_zsh():
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text("utf-8"), flags=re.S)
    assert blocks
    assert list(filter(trips_zsh, "".join(blocks).splitlines())) == []


def test_a_page_that_says_to_run_opmatrix_says_how_to_get_it(site):
    mains = {
        path.name: path.read_text("utf-8").partition("<main")[2].partition("</main>")[0]
        for path in site.rglob("*.html")
    }
    asking = {
        name
        for name, main in mains.items()
        if re.search(r"<(code|pre|span)[^>]*>opmatrix( [a-z]|</span>)", main)
    }
    assert {"paste.html", "data.html", "method.html"} <= asking
    assert [name for name in asking if '#get"' not in mains[name]] == []


def test_a_site_names_its_repository(monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.com")
    monkeypatch.setenv("GITHUB_REPOSITORY", "OWNER/opmatrix")
    assert repository_address(None) == "https://github.com/OWNER/opmatrix"
    assert repository_address(" https://example.org/lab/matrix.git/ ") == "https://example.org/lab/matrix"


@pytest.mark.parametrize(
    "address", ["javascript:alert(1)", "https://me:secret@example.org/a/b", "https://a/b/$(c)"]
)
def test_an_address_that_is_unfit_for_a_link_or_a_shell_is_refused_and_not_repeated(address):
    with pytest.raises(InputError, match="web address") as raised:
        repository_address(address)
    assert address not in str(raised.value)


def test_the_steps_for_contributing_work_as_written(visit, tmp_path):
    """All but the measuring, for which a Mac's made-up database stands in."""
    page = visit("method.html")
    assert re.search(r"minutes and \d+ GB", page.inner_text(".steps"))
    quick, full, export, report, *git = "\n".join(page.locator(".steps pre").all_text_contents()).splitlines()
    (tmp_path / "reports").mkdir()
    with Database(tmp_path / "reports/matrix.sqlite") as database:
        database.record_many(setting("1.2.0", "measured", M3), MACS[M3])
    shutil.copy(REPOSITORY / "Makefile", tmp_path)
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    variables = {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.org"}

    def run(command):
        options = {"cwd": tmp_path, "env": os.environ | variables, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-c", command], input=f"{tmp_path}/fork.git\n", **options)
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    assert "git clone https://example.org/owner/opmatrix opmatrix" in page.inner_text("#get ~ div")
    links = page.eval_on_selector_all("main a", "(all) => all.map((a) => a.href)")
    assert {"fork", "compare", "issues/new?template=results.yml"} <= {
        one.partition("owner/opmatrix/")[2] for one in links
    }
    run("git init --bare fork.git")
    for command in ("git init", f"{quick} --help", f"{full} --dry-run", export, f"{report} --help", *git):
        run(command)
    assert "reports/results/1.2.0.jsonl.gz" in run("git -C fork.git show --name-only my-mac")
    run(page.text_content("#bundle + div pre"))
    for number, bundle in enumerate(("reports/results/1.2.0.jsonl.gz", "my-mac.jsonl.gz")):
        run(f"opmatrix import {bundle} --db {number}.sqlite")
        with open_results(tmp_path / f"{number}.sqlite") as results:
            assert [one.host for one in results.settings()] == [M3]
