"""The routes. Bodies have BRAIN's keys and no others; what BRAIN cannot say is under /local and in one header."""

import asyncio
import base64
import json
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from agonalpha.brain_server import queries, super_alphas
from agonalpha.brain_server.account import Account
from agonalpha.brain_server.alphas import RECORDSETS, USER, HttpRefusal, StoredAlpha, extras, not_found
from agonalpha.brain_server.catalogue import DELAYS, REGION
from sim_adapters.brain.account import DEEPEST_ALPHA, LOCAL
from sim_adapters.brain.datasets import DEEPEST_FIELD
from sim_adapters.brain.settings import Json
from sim_adapters.brain.simulator import LARGEST_BATCH, LOCAL_HEADER
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import fields_of, parse

Handler = Callable[[Request], Awaitable[Any]]

LARGEST_BODY = 2_000_000
_TOO_DEEP = "Cannot display more than the first 1,000 alphas. Apply filters to narrow results and see more."


def application(account: Account) -> Starlette:
    """The ASGI application that serves an account."""
    api = _Api(account)
    routes: list[tuple[str, str, Handler]] = [
        ("/simulations/super-selection", "GET", api.super_selection),
        ("/simulations/{id}", "GET DELETE", api.simulation),
        ("/simulations", "POST OPTIONS", api.simulations),
        ("/alphas/{id}", "GET PATCH", api.alpha),
        ("/alphas/{id}/recordsets", "GET", api.recordsets),
        ("/alphas/{id}/recordsets/{name}", "GET", api.recordset),
        ("/alphas/{id}/check", "GET", api.check),
        ("/alphas/{id}/correlations/{name}", "GET", api.correlations),
        ("/alphas/{id}/submit", "GET POST", api.submit),
        ("/alphas", "POST", api.forbidden),
        ("/users/self", "GET", api.user),
        ("/users/self/alphas", "GET", api.alphas),
        ("/users/self/alphas/summary", "GET", api.summary),
        ("/users/self/activities/pyramid-{figure}", "GET", api.pyramids),
        ("/operators", "GET", api.operators),
        ("/data-sets", "GET", api.data),
        ("/data-sets/{id}", "GET", api.data),
        ("/data-fields", "GET", api.data),
        ("/data-fields/{id}", "GET", api.data),
        ("/local", "GET", api.local),
        ("/local/vet", "POST", api.vet),
    ]
    guarded = [Route(path, api.guarded(handler, methods), methods=methods.split()) for path, methods, handler in routes]
    login = Route("/authentication", api.authentication, methods=["GET", "POST", "DELETE"])
    return Starlette(routes=[*guarded, login], exception_handlers={HttpRefusal: _refused, HTTPException: _refused})


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        detail = "Not found." if error.status_code == 404 else f'Method "{request.method}" not allowed.'
        return JSONResponse({"detail": detail}, error.status_code, error.headers)
    assert isinstance(error, HttpRefusal)
    return JSONResponse(error.body, error.status, error.headers)


class _Api:
    def __init__(self, account: Account) -> None:
        self._account, self._alphas = account, account.alphas
        self._catalogue, self._limits = account.catalogue, account.limits

    def guarded(self, handler: Handler, methods: str) -> Handler:
        async def endpoint(request: Request) -> Response:
            try:
                if not self._account.life_of(request.cookies.get("t")):
                    raise HttpRefusal(401, {"detail": "Incorrect authentication credentials."})
                content = await handler(request)
            except HttpRefusal as refusal:
                content = await _refused(request, refusal)
            reply = content if isinstance(content, Response) else JSONResponse(content)
            reply.headers["Allow"] = methods.replace(" ", ", ")
            return reply

        return endpoint

    async def authentication(self, request: Request) -> Response:
        token = request.cookies.get("t")
        life = self._account.life_of(token)
        if request.method == "POST":
            return await self._log_in(request)
        if request.method != "DELETE":
            return JSONResponse(self._login(round(life, 3))) if life else Response(status_code=204)
        if not life:
            raise HttpRefusal(401, {"detail": "INVALID_CREDENTIALS"})
        del self._account.tokens[token or ""]
        reply = Response(status_code=204)
        reply.delete_cookie("t")
        return reply

    async def simulations(self, request: Request) -> Any:
        if request.method == "OPTIONS":
            return self._catalogue.options()
        asked = await _json(request)
        if isinstance(asked, list):
            self._check_batch(asked)
        elif faults := self._catalogue.faults(asked):
            raise HttpRefusal(400, faults)
        posted = self._account.post(asked if isinstance(asked, list) else [asked])
        headers = {"Location": f"{request.base_url}simulations/{posted.id}", "Retry-After": str(self._limits.poll)}
        return HTMLResponse("", 201, headers | self._account.quota_headers())

    async def simulation(self, request: Request) -> Any:
        name = request.path_params["id"]
        if posted := self._account.running.get(name):
            latency = self._limits.latency * len(posted.requests)
            if request.method == "DELETE":
                self._account.cancel(posted)
            elif not latency and posted.task:
                await asyncio.wait([posted.task], timeout=0.5)  # with no latency asked for, spare the client its polls
            if name in self._account.running:
                progress = min(0.1 + 0.8 * (time.monotonic() - posted.began) / latency, 0.9) if latency else 0.1
                return JSONResponse({"progress": round(progress, 2)}, headers={"Retry-After": str(self._limits.poll)})
        if name not in self._account.finished:
            raise not_found()
        return Response(status_code=204) if request.method == "DELETE" else self._account.finished[name]

    async def alpha(self, request: Request) -> Response:
        stored = self._stored(request)
        if request.method == "PATCH":
            self._alphas.edit(stored, await _json(request))
        return JSONResponse(stored.json, headers={LOCAL_HEADER: extras(stored)})

    async def recordsets(self, request: Request) -> Json:
        self._stored(request)
        results = [{"name": name, "title": title} for name, title in RECORDSETS.items()]
        return {"count": len(results), "next": None, "previous": None, "results": results}

    async def recordset(self, request: Request) -> Any:
        stored, name = self._stored(request), request.path_params["name"]
        if name not in RECORDSETS:
            raise not_found()
        ready = not self._limits.latency or self._alphas.is_ready(stored, name)
        return self._alphas.recordset(stored, name) if ready else self._pending()

    async def check(self, request: Request) -> Any:
        stored = self._stored(request)
        ready = self._alphas.is_ready(stored, "check")
        return {"is": {"checks": self._alphas.checks(stored)}} if ready else self._pending()

    async def correlations(self, request: Request) -> Any:
        stored, name = self._stored(request), request.path_params["name"]
        if name not in ("self", "prod", "power-pool"):
            raise not_found()
        if name != "self":
            self._require_consultant()
        if not self._alphas.is_ready(stored, name):
            return self._pending()
        if name != "self":
            self._alphas.count_correlation()
        return self._alphas.correlated(stored, name)

    async def super_selection(self, request: Request) -> Json:
        self._require_consultant()
        asked = {"region": REGION, "delay": DELAYS[0], **request.query_params}
        try:
            chosen = super_alphas.select(request.query_params.get("selection", "1"), asked, self._alphas.active)
        except (RepairError, LookupError, ValueError):
            raise HttpRefusal(400, ["Invalid query"]) from None
        masked = [each.json | {"author": None, "regular": each.json["regular"] | {"code": None}} for each in chosen]
        return {"count": len(masked), "next": None, "previous": None, "results": masked}

    async def summary(self, request: Request) -> Json:
        return {"is": len(self._alphas.stored) - len(self._alphas.active), "os": len(self._alphas.active), "prod": 0}

    async def pyramids(self, request: Request) -> Json:
        self._require_consultant()
        if request.path_params["figure"] == "multipliers":
            return self._catalogue.pyramids()
        if request.path_params["figure"] != "alphas":
            raise not_found()
        first, last = request.query_params.get("startDate", "0"), request.query_params.get("endDate", "9")
        held = (each.json for each in self._alphas.active if first <= each.json["dateSubmitted"][:10] <= last)
        return self._catalogue.pyramids([pyramid["name"] for alpha in held for pyramid in alpha["pyramids"] or ()])

    async def submit(self, request: Request) -> Response:
        """A verdict is given once, to a GET or to a repeated POST."""
        stored, here = self._stored(request), {"Location": str(request.url)}
        if stored.submission and stored.submission.done():
            (status, verdict), stored.submission = stored.submission.result(), None
            return JSONResponse(verdict, status)
        if stored.submission:
            return HTMLResponse("", 303, here) if request.method == "POST" else self._pending()
        if request.method != "POST":
            raise not_found()
        self._alphas.submit(stored)
        return HTMLResponse("", 201, here | {"Retry-After": str(self._alphas.delay)})

    async def alphas(self, request: Request) -> Json:
        items = [stored.json for stored in reversed(self._alphas.stored.values())]
        page, limit, offset = queries.page(items, request.url.query, 100, DEEPEST_ALPHA, _TOO_DEEP)
        terms = [term for term in request.url.query.split("&") if term and not term.startswith("offset=")]

        def link(place: int) -> str:
            return str(request.url.replace(query="&".join([*terms, f"offset={place}"])))

        later = link(offset + limit) if offset + limit < page["count"] else None
        return page | {"next": later, "previous": link(max(offset - limit, 0)) if offset else None}

    async def data(self, request: Request) -> Json:
        catalogue, of_datasets = self._catalogue, request.url.path.startswith("/data-sets")
        used = [fields_of(parse(each.record.alpha.expression)) for each in self._alphas.active]
        if name := request.path_params.get("id"):
            items = catalogue.datasets({"region": REGION, "delay": DELAYS[0], "universe": catalogue.universes[0]}, used)
            found = (
                next((x for x in items if x["id"] == name), None) if of_datasets else catalogue.field_detail(name, used)
            )
            if found is None:
                raise not_found()
            return found
        kind, region, delay, universe = map(request.query_params.get, ("instrumentType", "region", "delay", "universe"))
        if not (kind and region and delay and universe):
            raise HttpRefusal(400, ["Invalid query"])
        known = kind == "EQUITY" and region in catalogue.regions and delay in map(str, DELAYS)
        listing = catalogue.datasets if of_datasets else catalogue.fields
        scope = {"region": region, "delay": int(delay) if known else None, "universe": universe}
        items = listing(scope, used) if known and universe in catalogue.universes else []
        return queries.page(items, request.url.query, 50, DEEPEST_FIELD, "Invalid query")[0]

    async def operators(self, request: Request) -> list[Json]:
        return self._catalogue.operators()

    async def user(self, request: Request) -> Json:
        return {"id": USER}

    async def forbidden(self, request: Request) -> None:
        raise _forbidden()

    async def local(self, request: Request) -> Json:
        return self._catalogue.local().model_dump(mode="json")

    async def vet(self, request: Request) -> Json:
        asked = await _json(request)
        if faults := self._catalogue.faults(asked):
            raise HttpRefusal(400, faults)
        try:
            await self._account.simulator.vet(self._catalogue.alpha_of(asked))
        except RepairError as error:
            return {"refusal": str(error)}
        return {"refusal": None}

    async def _log_in(self, request: Request) -> Response:
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            given = base64.b64decode(encoded) if scheme.lower() == "basic" else b""
        except ValueError:
            given = b""
        login = self._limits.login
        if b":" not in given or (login and not secrets.compare_digest(given, ":".join(login).encode("utf-8"))):
            raise HttpRefusal(401, {"detail": "INVALID_CREDENTIALS"})
        asked = await _json(request)
        life = asked.get("expiry", 14400) if isinstance(asked, dict) else 14400
        if not isinstance(life, int | float) or not 1 <= life <= 14400:
            raise HttpRefusal(400, {"expiry": ["Ensure this value is between 1 and 14400."]})
        life = float(min(life, self._limits.session))
        reply = JSONResponse(self._login(life), 201)
        reply.set_cookie("t", self._account.log_in(life), httponly=True)
        return reply

    def _login(self, life: float) -> Json:
        permissions = [LOCAL, *["MULTI_SIMULATION"] * self._limits.multi]
        permissions += ["CONSULTANT", "PROD_ALPHAS"] * self._limits.consultant
        return {"user": {"id": USER}, "token": {"expiry": life}, "permissions": permissions}

    def _check_batch(self, items: Sequence[Any]) -> None:
        if not self._limits.multi:
            raise HttpRefusal(403, {"detail": "Multi-simulations need the server to be started with --multi."})
        if not 2 <= len(items) <= LARGEST_BATCH:
            raise HttpRefusal(400, {"detail": f"A multi-simulation has 2 to {LARGEST_BATCH} items."})
        if any(faults := [self._catalogue.faults(item) for item in items]):
            raise HttpRefusal(400, faults)
        if len({(item["settings"]["region"], item["settings"]["delay"]) for item in items}) > 1:
            raise HttpRefusal(400, {"detail": "The items of a multi-simulation must have the same region and delay."})
        if any(item["type"] != "REGULAR" for item in items):
            raise HttpRefusal(400, {"detail": "The items of a multi-simulation must be regular alphas."})

    def _require_consultant(self) -> None:
        if not self._limits.consultant:
            raise _forbidden()

    def _stored(self, request: Request) -> StoredAlpha:
        return self._alphas[request.path_params["id"]]

    def _pending(self) -> Response:
        return HTMLResponse("", headers={"Retry-After": str(self._alphas.delay)})


def _forbidden() -> HttpRefusal:
    return HttpRefusal(403, {"detail": "You do not have permission to perform this action."})


async def _json(request: Request) -> Any:
    """The body, or None if there is none."""
    content = b""
    async for chunk in request.stream():
        content += chunk
        if len(content) > LARGEST_BODY:
            raise HttpRefusal(413, {"detail": f"The body is over {LARGEST_BODY:,} bytes."})
    try:
        value = json.loads(content) if content else None
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode("utf-8")  # it may be echoed
    except (ValueError, RecursionError):
        raise HttpRefusal(400, {"detail": "JSON parse error."}) from None
    return value
