import os
from datetime import date

import pytest

from benchmarks.browser import chromium
from opmatrix import paths
from opmatrix.errors import EnvironmentBroken
from opmatrix.site.build import build_site
from tests.site.sample import write_sample


@pytest.fixture(scope="session")
def sample_db(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "sample.sqlite"
    write_sample(path)
    return path


@pytest.fixture(scope="session")
def site(sample_db, tmp_path_factory):
    """The sample's site, built the day after its last run."""
    out = tmp_path_factory.mktemp("served") / "sub" / "path"
    return build_site(
        sample_db, out, today=date(2026, 3, 6), repository="https://example.org/owner/opmatrix"
    ).parent


@pytest.fixture(scope="module")
def shipped_alone(tmp_path_factory):
    """Leaves out the results of runs on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "DEFAULT_DATABASE", tmp_path_factory.mktemp("runs") / "none.sqlite")
        yield


@pytest.fixture(scope="module")
def shipped_site(shipped_alone, tmp_path_factory):
    """The site of the shipped results alone, which takes most of half a minute to build."""
    return build_site(None, tmp_path_factory.mktemp("shipped")).parent


@pytest.fixture(scope="module")
def browser():
    try:
        with chromium() as started:
            yield started
    except EnvironmentBroken as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(missing))


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page()


@pytest.fixture
def page(shared_page):
    """A script error, or anything that the browser refuses to load, fails the test."""
    complaints = []
    listeners = {
        "pageerror": lambda error: complaints.append(str(error)),
        "console": lambda message: message.type == "error" and complaints.append(message.text),
    }
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    shared_page.set_viewport_size({"width": 1400, "height": 800})
    shared_page.emulate_media(color_scheme="light")
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    assert complaints == []


@pytest.fixture
def visit(page, site):
    def go(address):
        page.goto(f"{site.as_uri()}/{address}")
        return page

    return go
