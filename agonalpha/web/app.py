"""The routes of the dashboard. It only reads, answers only to its token, and lets pages load nothing else."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError, StarletteHTTPException  # type: ignore[attr-defined]
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse

from agonalpha.run import Run
from agonalpha.store.reader import NODE_ORDERS
from agonalpha.web.audience import SILENCE, Audience
from agonalpha.web.forward import DAY_KINDS
from agonalpha.web.pages import KINDS, Pages
from agonalpha.web.rendering import asset, render
from agonalpha.wording import command
from sim_adapters.base_model import digest
from sim_adapters.errors import StopError

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
ASSETS = {"style.css": "text/css", "icon.svg": "image/svg+xml"}
ASSETS |= dict.fromkeys(("page.js", "live.js", "ticker.js"), "text/javascript")
_NO_TOKEN = "This dashboard is private. Open the whole address that `serve` or `view` printed, with its token."

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]


def create_app(folder: Path, token: str, audience: Audience) -> FastAPI:
    """The dashboard of the run in a folder. A new page is a route here, a method of `Pages` and a template."""
    folder = folder.resolve()  # a command that is copied from a page may be typed in any folder
    app, commands = FastAPI(openapi_url=None), partial(command, folder)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)

    def problem(status: int, message: str) -> Response:
        return _html(render("problem.html", message=message, command=commands), status)

    @app.middleware("http")
    async def confine(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        audience.notice_request()
        # A browser shares a host's cookies among all its ports.
        cookie = f"agonalpha-{digest(request.headers.get('Host', ''))[:8]}"
        offered = request.query_params.get("token") or request.cookies.get(cookie, "")
        if secrets.compare_digest(offered.encode(), token.encode()):
            # The end of a search does not wait for what a page can do without.
            with nullcontext() if "X-Optional" in request.headers else audience.serving(_page_name(request)):
                response = await call_next(request)
            if "token" in request.query_params:
                response.set_cookie(cookie, token, httponly=True, samesite="lax")
        elif request.scope["path"].removeprefix("/static/") in ASSETS:
            response = await call_next(request)
        else:
            response = _html(render("problem.html", message=_NO_TOKEN, command=None), 403)
        response.headers.update(HEADERS)
        return response

    def page(name: str, shape: Callable[[Pages], dict[str, Any]]) -> Response:
        try:
            with Run(folder) as run:
                pages = Pages(run)
                values = pages.frame() | shape(pages) | {"pulse": pages.pulse(), "command": commands}
        except StopError as error:
            return problem(404, str(error))
        return _html(
            render("dashboard.html", page=name, link="/nodes/{}".format, member_link="/members/{}".format, **values)
        )

    @app.get("/pulse", response_model=None)
    def pulse(request: Request, version: str = "") -> dict[str, str] | Response:
        began = time.monotonic()
        try:
            with Run(folder) as run:
                pages = Pages(run)
                found, ended = pages.pulse(), pages.has_ended()
        except StopError:
            return Response(status_code=404)
        if ended and version == found["version"]:
            audience.confirm(_page_name(request), began)
        return found

    @app.get("/farewell", status_code=204)
    def farewell(request: Request) -> None:
        if closed := _page_name(request):
            audience.confirm(closed)

    @app.get("/")
    def overview() -> Response:
        return page("overview", Pages.overview)

    @app.get("/portfolio")
    def portfolio() -> Response:
        return page("portfolio", Pages.portfolio)

    @app.get("/portfolio/tear-sheet")
    def portfolio_tear_sheet() -> Response:
        return page("tear_sheet", Pages.tear_sheet)

    @app.get("/members/{source:path}")
    def member(source: str) -> Response:
        return page("member", lambda pages: pages.member(source))

    @app.get("/alphas")
    def alphas(number: PageNumber = 1) -> Response:
        return page("alphas", lambda pages: pages.alphas(number))

    @app.get("/nodes")
    def nodes(
        q: Annotated[str, Query(max_length=1000)] = "",
        kind: Annotated[str, _one_of(KINDS)] = "all",
        order: Annotated[str, _one_of(NODE_ORDERS)] = "score",
        number: PageNumber = 1,
    ) -> Response:
        return page("nodes", lambda pages: pages.nodes(q.strip(), kind, order, number))

    @app.get("/nodes/{node}")
    def node(node: str) -> Response:
        return page("node", lambda pages: pages.node(node))

    @app.get("/nodes/{node}/tear-sheet")
    def tear_sheet(node: str) -> Response:
        return page("tear_sheet", lambda pages: pages.tear_sheet(node))

    @app.get("/forward")
    def latest_loop() -> Response:
        return page("forward", Pages.forward)

    @app.get("/forward/{loop}")
    def forward(loop: str, kind: Annotated[str, _one_of(DAY_KINDS)] = "all", number: PageNumber = 1) -> Response:
        return page("forward", lambda pages: pages.forward(loop, kind, number))

    @app.get("/forward/{loop}/{date}")
    def day(loop: str, date: str) -> Response:
        return page("day", lambda pages: pages.day(loop, date))

    @app.get("/worldlines")
    def worldlines() -> Response:
        return page("worldlines", Pages.worldlines)

    @app.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in ASSETS:
            raise HTTPException(404)
        return Response(asset(name), media_type=ASSETS[name])

    @app.exception_handler(StarletteHTTPException)
    def refused(_: Request, error: StarletteHTTPException) -> Response:
        return problem(error.status_code, "There is no such page." if error.status_code == 404 else "It only reads.")

    @app.exception_handler(RequestValidationError)
    def misasked(_: Request, error: RequestValidationError) -> Response:
        return problem(400, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()))

    return app


def server_for(folder: Path, token: str, audience: Audience) -> uvicorn.Server:
    """A server of the dashboard, to be run on a socket that is already open."""
    app = create_app(folder, token, audience)
    return uvicorn.Server(
        uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", proxy_headers=False, timeout_keep_alive=SILENCE
        )
    )


def _page_name(request: Request) -> str:
    return request.headers.get("X-Page", "")


def _one_of(choices: Iterable[str]) -> Any:
    return Query(pattern=f"^({'|'.join(choices)})$")


def _html(text: str, status: int = 200) -> Response:
    return HTMLResponse(text.encode(errors="backslashreplace"), status)
