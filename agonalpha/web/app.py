"""The routes of the dashboard. It only reads, answers only to a loopback name, and lets pages load nothing else."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError, StarletteHTTPException  # type: ignore[attr-defined]
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse

from agonalpha.run import Run
from agonalpha.store.reader import NODE_KINDS, NODE_ORDERS
from agonalpha.web.pages import Pages
from agonalpha.web.rendering import asset, render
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
ASSETS = {"style.css": "text/css", "page.js": "text/javascript", "live.js": "text/javascript"}
ASSETS |= {"icon.svg": "image/svg+xml"}

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]


def _problem(status: int, message: str) -> Response:
    return HTMLResponse(render("problem.html", message=message), status)


def _version(pages: Pages) -> str:
    """A tag that changes whenever any page could."""
    return f'"{digest(str([pages.run.reader.version(), pages.status]))[:16]}"'


def create_app(folder: Path) -> FastAPI:
    """The dashboard of the run in a folder. A new page is a route here, a method of `Pages` and a template."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)

    @app.middleware("http")
    async def confine(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call_next(request)
        response.headers.update(HEADERS)
        return response

    def page(request: Request, name: str, shape: Callable[[Pages], dict[str, Any]]) -> Response:
        try:
            with Run(folder) as run:
                pages = Pages(run)
                version = _version(pages)
                if request.headers.get("If-None-Match") == version:
                    return Response(status_code=304)
                values = pages.frame() | shape(pages)
        except StopError as error:
            return _problem(404, str(error))
        html = render("dashboard.html", page=name, version=version, link=lambda node: f"/nodes/{node}", **values)
        return HTMLResponse(html.encode(errors="backslashreplace"), headers={"ETag": version})

    @app.get("/")
    def overview(request: Request) -> Response:
        return page(request, "overview", Pages.overview)

    @app.get("/alphas")
    def alphas(request: Request, number: PageNumber = 1) -> Response:
        return page(request, "alphas", lambda pages: pages.alphas(number))

    @app.get("/nodes")
    def nodes(
        request: Request,
        q: Annotated[str, Query(max_length=1000)] = "",
        kind: Annotated[str, Query(pattern=f"^({'|'.join(NODE_KINDS)})$")] = "all",
        order: Annotated[str, Query(pattern=f"^({'|'.join(NODE_ORDERS)})$")] = "score",
        number: PageNumber = 1,
    ) -> Response:
        return page(request, "nodes", lambda pages: pages.nodes(q.strip(), kind, order, number))

    @app.get("/nodes/{node}")
    def node(request: Request, node: str) -> Response:
        return page(request, "node", lambda pages: pages.node(node))

    @app.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in ASSETS:
            raise HTTPException(404)
        return Response(asset(name), media_type=ASSETS[name])

    @app.exception_handler(StarletteHTTPException)
    def refused(_: Request, error: StarletteHTTPException) -> Response:
        return _problem(error.status_code, "There is no such page." if error.status_code == 404 else "It only reads.")

    @app.exception_handler(RequestValidationError)
    def misasked(_: Request, error: RequestValidationError) -> Response:
        return _problem(400, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()))

    return app


def server_for(folder: Path) -> uvicorn.Server:
    """A server of the dashboard, to be run on a socket that is already open."""
    config = uvicorn.Config(create_app(folder), log_level="error", lifespan="off", ws="none", proxy_headers=False)
    return uvicorn.Server(config)
