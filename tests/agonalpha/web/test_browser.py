"""The dashboard and an export in a real Chromium, which all the tests share."""

import asyncio
import json
import os
import queue
import shlex
import shutil
import signal
import sys
import time
from contextlib import asynccontextmanager

import psutil
import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

import agonalpha
from agonalpha.export import export
from agonalpha.store import folder as run_folder
from agonalpha.web import hosting
from agonalpha.web.app import server_for
from agonalpha.web.audience import Audience
from agonalpha.web.hosting import Dashboard, listen
from tests.agonalpha.web.runs import HOSTILE, SCRIPT, TOKEN, Synthetic, address
from tests.support.commands import finish, launch, wait_until
from tests.support.markets import write_market
from tests.support.runs import problems
from tests.support.toy import ToyProposer, toy_search

pytestmark = pytest.mark.asyncio(loop_scope="module")

PATIENCE = 200
"""Seconds after which a wait fails its test. Nothing else in these tests looks at a clock."""
STALL = """
import asyncio
from agonalpha.cli.main import main
from agonalpha.daemon.daemon import Daemon
work = Daemon._work
Daemon._work = lambda self, node: work(self, node) if node == "0001" else asyncio.Event().wait()
main()
"""
STALLING = (sys.executable, "-c", STALL)
"""The command, with a search that never gets past its second node, however long a signal takes to come."""
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
THIN = {"COLUMNS": "40"}
NARROW = {"width": 390, "height": 600}
OVERFLOWING = """() => {
    for (const fold of document.querySelectorAll("details")) fold.open = true;
    for (const exported of document.querySelectorAll("article")) exported.style.display = "flex";
    return [document.documentElement, ...document.querySelectorAll(".scroll")]
        .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.innerText.slice(0, 40));
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    names = (os.environ.get("AGONALPHA_BROWSER", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        stop = pytest.fail if os.environ.get("AGONALPHA_NO_SKIPS") else pytest.skip
        stop("no Chromium is on the PATH, or named by AGONALPHA_BROWSER")
    expect.set_options(timeout=1000 * PATIENCE)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """It fails its test if a script does, or if it asks for anything from elsewhere."""
    page, faults = await browser.new_page(color_scheme="light"), []
    page.set_default_timeout(1000 * PATIENCE)
    page.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(asked.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    yield page
    await page.close()
    assert faults == []


@asynccontextmanager
async def served(folder, audience=None):
    """The address of a dashboard in this process."""
    (listener, said), server = listen(0, TOKEN), server_for(folder, TOKEN, audience or Audience())
    serving = asyncio.create_task(asyncio.to_thread(server.run, [listener]))
    try:
        yield said.split()[1]
    finally:
        server.should_exit = True
        await serving


class Held(Synthetic):
    def __init__(self):
        super().__init__()
        self.go = asyncio.Event()

    async def result(self, handle):
        await self.go.wait()
        return await super().result(handle)


async def background(page):
    return await page.evaluate("getComputedStyle(document.body).backgroundColor")


async def overflowing(page):
    """What would have to be scrolled sideways, with every fold open and every page of an export shown."""
    await page.wait_for_load_state()
    return await page.evaluate(OVERFLOWING)


async def until(page, expression, wanted):
    """Playwright's own wait for an expression needs `eval`, which the pages' policy forbids."""
    deadline = time.monotonic() + PATIENCE
    while (found := await page.evaluate(expression)) != wanted and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    assert found == wanted


async def is_left_with(page, state):
    """Once its server has gone a page cannot change, so what it shows then is what the user is left with."""
    await expect(page.locator("#offline")).to_be_visible()
    assert await page.inner_text("#run .state") == state


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
async def test_one_hidden_page_follows_a_search_through_a_kill_ctrl_c_and_a_finish(page, tmp_path, monkeypatch):
    config, folder = tmp_path / "search.yaml", tmp_path / "my run"
    write_market(tmp_path / "market", 40, 300)
    small = {"workers": 1, "tournament": {"candidates": 2}, "portfolio": {"combine": "pnl"}}
    config.write_text(json.dumps(small | {"run": "my run", "simulator": {"market": "market", "threads": 1}}), "utf-8")
    with listen(20_000 + os.getpid() % 1000 * 10, TOKEN)[0] as busy:  # among ports that no system hands out by itself
        wanted = busy.getsockname()[1]
        with launch("serve", config, "--port", wanted, "--nodes", 2, program=STALLING, env=THIN) as process:
            try:
                url, said = address(process)
                search = psutil.Process(process.pid)
                [listener] = [each.laddr for each in search.net_connections() if each.status == "LISTEN"]
                assert (listener.ip, search.children(), f"port {wanted} is not free" in said) == ("127.0.0.1", [], True)
                await page.goto(url)
                await expect(page.locator("#tree .mark.pending + text")).to_have_text("2")
                search.suspend()
                wait_until(lambda: search.status() == psutil.STATUS_STOPPED, process)
                assert await asyncio.to_thread(problems, folder) == []
                await page.evaluate("Object.defineProperty(document, 'hidden', {value: true}); window.sameVisit = true")
                assert "token" not in await page.evaluate("location.href")
                os.utime(folder / "run.pid", (0, time.time() - run_folder.SILENCE))
                await expect(page.locator("#caveats")).to_contain_text(f"Process {process.pid} has shown no sign")
            finally:
                process.kill()
            await is_left_with(page, "crashed")
    await expect(page.locator("#workers")).to_be_hidden()
    assert await asyncio.to_thread(problems, folder) == []

    program, *typed = shlex.split(await page.inner_text("#caveats .command"))
    with launch(*typed, "--port", listener.port, program=STALLING) as process:
        try:
            assert (program, address(process)[0]) == ("agonalpha", url)
            await expect(page.locator("#run .state")).to_have_text("running")
            await expect(page.locator("#offline")).to_be_hidden()
        finally:
            process.send_signal(signal.SIGINT)
        await asyncio.to_thread(finish, process)
    await is_left_with(page, "stopped")

    seen, dashboard = [], Dashboard(folder, listener.port)
    with agonalpha.open_run(folder) as run:

        def watch(event):
            if event["type"] == "end":
                seen.append((event["state"], run.findings(test=False)["validation"]["untested"]))

        (await agonalpha.search(run.reader.meta()["config"] | {"run": folder}, watch=watch)).close()
        monkeypatch.setattr(hosting, "RETURN_TIME", PATIENCE)
        dashboard.open()  # as for a search so short that it ends before the page has found it again
        await asyncio.to_thread(dashboard.close)
        await is_left_with(page, "finished")
        assert seen == [("finished", 0)]
        assert run.findings(test=False)["verdict"] in await page.inner_text("#caveats")
    assert await page.evaluate("window.sameVisit")


async def test_a_refresh_keeps_focus_scrolling_a_selection_and_a_click(page, tmp_path):
    folder, simulator = tmp_path / "run", Held()
    (await toy_search(folder, Synthetic(), ToyProposer(rationale=HOSTILE))).close()
    searching = asyncio.create_task(toy_search(folder, simulator, ToyProposer(rationale=HOSTILE), nodes=3, workers=2))
    async with served(folder) as url:
        await page.set_viewport_size({"width": 1000, "height": 500})
        await page.goto(url)
        await expect(page.locator("#workers li")).to_have_text([f"000{n} 16 simulations of pass 1" for n in (2, 3)])
        await expect(page.locator("#tree .mark.pending")).to_have_count(2)
        for _ in range(7):
            await page.keyboard.press("Tab")
        assert await page.evaluate("document.activeElement.closest('.tile').innerText.startsWith('Best score')")

        unanswered = asyncio.Queue()
        await page.route("**/pulse?*", unanswered.put, times=1)  # as by a server that is suspended
        pulse = await unanswered.get()
        await page.evaluate("const now = performance.now.bind(performance); performance.now = () => now() + 5000")
        await expect(page.locator("#silent")).to_be_visible()
        await expect(page.locator("#run .tag:visible, #workers:visible")).to_have_text(["state unknown"])
        await pulse.continue_()
        await expect(page.locator("#silent")).to_be_hidden()

        link = page.locator("tr[data-key='0001'] a").first
        await link.focus()
        await page.evaluate("getSelection().selectAllChildren(document.querySelector('#run b'))")
        await page.evaluate("window.focused = document.activeElement; scrollTo(0, 200)")
        simulator.go.set()
        (await searching).close()
        await expect(page.locator("#run .state")).to_have_text("finished")
        await expect(page.locator("#tree .mark:not(.pending)")).to_have_count(4)
        kept = "[document.activeElement === window.focused, getSelection().toString(), scrollY]"
        await until(page, kept, [True, "run", 200])

        await page.hover("#tree a[href='/nodes/0002']")
        await expect(page.locator("#tip")).to_contain_text("0002: score")
        await page.mouse.down()
        (await toy_search(folder, Synthetic(), nodes=5, tournament={"candidates": 2})).close()  # the marks would move
        for _ in range(2):  # it asks again only once it has dealt with the first answer
            await page.wait_for_event("request", lambda asked: asked.url.endswith("/"))
        await page.mouse.up()
        await expect(page.locator(".words")).to_contain_text(SCRIPT)
        assert await page.title() == "0002 · run · agonalpha"
        assert await page.locator("main img, main script").count() == 0

        shutil.rmtree(folder)
        await expect(page.locator("#unreadable")).to_be_visible()


async def test_after_back_the_controls_match_the_list_and_nothing_is_wider_than_a_phone(page, model_run):
    closed, audience = queue.Queue(), Audience()
    audience.confirm = lambda name, as_of=None: as_of or closed.put(name)
    async with served(model_run, audience) as url:
        await page.goto(url.replace("/?", "/nodes?"))
        await page.fill("[name=q]", "#2")
        await page.select_option("[name=kind]", "pending")
        await page.click("form button")
        await expect(page.locator("#found h2")).to_have_text("0 nodes")
        assert await asyncio.to_thread(closed.get, timeout=PATIENCE)  # so no search would wait for the page it left
        await page.go_back()
        await expect(page.locator("#found h2")).to_have_text("4 nodes")
        await expect(page.locator("[name=q]")).to_have_value("")
        await expect(page.locator("[name=kind]")).to_have_value("all")

        light = await background(page)
        await page.emulate_media(color_scheme="dark")
        assert await background(page) != light
        await page.click("#theme")
        await page.set_viewport_size(NARROW)
        await page.goto(url.replace("/?", "/nodes/1?"))
        assert (await overflowing(page), await background(page)) == ([], light)


async def test_the_portfolio_gets_its_exposures_and_the_ledger_leads_to_a_day(page, walked):
    await page.set_viewport_size(NARROW)
    async with served(walked[0]) as url:
        await page.goto(url.replace("/?", "/portfolio?"))
        await expect(page.locator("#exposures table")).to_contain_text("Momentum")
        await expect(page.locator("#costs table")).to_contain_text("50 bp")
        assert await overflowing(page) == []
        await page.click("nav [href='/forward']")
        await expect(page.locator("#ledger")).to_be_visible()
        assert await overflowing(page) == []
        await page.click("#ledger tr a")
        await expect(page.locator("#stocks table")).to_be_visible()
        assert await overflowing(page) == []


async def test_an_export_works_alone_and_back_keeps_the_place(page, model_run, tmp_path):
    report, asked = export(model_run, "html", tmp_path / "report.html").as_uri(), []
    page.on("request", lambda request: asked.append(request.url))
    await page.set_viewport_size(NARROW)
    await page.goto(report)
    await expect(page.locator("#node-0001")).to_be_hidden()
    link = page.locator(".home tr[data-key='0001'] a").first
    await link.scroll_into_view_if_needed()
    place = await page.evaluate("scrollY")
    await link.click()
    await expect(page.locator("#node-0001 .words")).to_be_visible()
    await expect(page.locator("#tree")).to_be_hidden()
    await until(page, "scrollY", 0)
    await page.locator("#node-0001 .children a").first.click()
    await expect(page.locator("#node-0001")).to_be_hidden()
    await page.go_back()
    await page.go_back()
    await expect(page.locator("#tree")).to_be_visible()
    assert place > NARROW["height"]
    await until(page, "scrollY", place)
    before = await background(page)
    await page.click("#theme")
    assert await background(page) != before
    assert (asked, await overflowing(page)) == ([report], [])
