"""The dashboard and an export in a real Chromium."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from agonalpha.export import export
from agonalpha.web.hosting import Dashboard
from tests.agonalpha.web.runs import HOSTILE, SCRIPT, Synthetic
from tests.support.toy import ToyProposer, toy_search

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def browsing():
    """A page, the addresses that it asked for, and what went wrong in it."""
    names = (os.environ.get("AGONALPHA_BROWSER", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        stop = pytest.fail if os.environ.get("AGONALPHA_NO_SKIPS") else pytest.skip
        stop("no Chromium is on the PATH, or named by AGONALPHA_BROWSER")
    expect.set_options(timeout=60_000)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        page, asked, faults = await browser.new_page(color_scheme="light"), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "ERR_CONNECTION" in said.text or faults.append(said.text))
        yield page, asked, faults


class Held(Synthetic):
    def __init__(self):
        super().__init__()
        self.go = asyncio.Event()

    async def result(self, handle):
        await self.go.wait()
        return await super().result(handle)


async def background(page):
    return await page.evaluate("getComputedStyle(document.body).backgroundColor")


async def test_a_search_is_followed_live_and_its_export_works_alone(tmp_path):
    folder, simulator = tmp_path / "run", Held()
    dashboard = Dashboard(folder, 0)
    async with browsing() as (page, asked, faults):
        proposer = ToyProposer(rationale=HOSTILE)
        searching = asyncio.create_task(toy_search(folder, simulator, proposer, nodes=4, workers=2))
        while not simulator.started:
            await asyncio.sleep(0.01)
        url = dashboard.open().split()[1]
        try:
            await page.goto(url)
            await expect(page.locator("#workers li")).to_have_text([f"000{n} pass1 simulation x16" for n in (1, 2)])
            await expect(page.locator("#tree .mark.pending")).to_have_count(2)
            await page.evaluate("window.sameVisit = true")
            simulator.go.set()
            (await searching).close()
            await expect(page.locator("#run .state")).to_have_text("finished")
            await expect(page.locator("#tree .mark:not(.pending)")).to_have_count(5)
            assert await page.evaluate("window.sameVisit")

            await page.hover("#tree a[href='/nodes/0002']")
            await expect(page.locator("#tip")).to_contain_text("0002: score")
            await page.click("#tree a[href='/nodes/0002']")
            await expect(page.locator(".words")).to_contain_text(SCRIPT)
            assert (await page.title(), await page.locator("main img, main script").count()) == (
                "0002 · run · agonalpha",
                0,
            )

            light = await background(page)
            await page.emulate_media(color_scheme="dark")
            assert await background(page) != light
            await page.click("#theme")
            await page.set_viewport_size({"width": 390, "height": 800})
            await page.click("nav >> text=Alphas")
            await page.wait_for_url("**/alphas")
            assert await background(page) == light
            assert await page.evaluate("document.documentElement.scrollWidth") == 390
        finally:
            dashboard.close()
        await expect(page.locator("#offline")).to_be_visible()
        assert all(address.startswith(url) for address in asked)

        report = export(folder, "html", tmp_path / "report.html").as_uri()
        await page.goto(report)
        asked.clear()
        await page.reload()
        await expect(page.locator("#node-0002")).to_be_hidden()
        await page.click("#tree a[href='#node-0002']")
        await expect(page.locator("#node-0002 .words")).to_be_visible()
        await expect(page.locator("#tree")).to_be_hidden()
        before = await background(page)
        await page.click("#theme")
        assert await background(page) != before
        assert (await page.title(), asked, faults) == ("run · agonalpha", [report], [])
