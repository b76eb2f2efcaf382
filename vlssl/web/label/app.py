"""The routes of the labelling page, each a thin wrapper of a session's method. They are no public API."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, Response

from vlssl.project.pool_table import POOL
from vlssl.reports.page import NAME
from vlssl.web.access import Access, error_response
from vlssl.web.label.auditing import Auditor
from vlssl.web.label.schema import Delivery, NotFound, PageAnswer, SubsetKind
from vlssl.web.label.session import Session
from vlssl.web.label.snapshot import Size
from vlssl.web.server import make_app

Text = Annotated[str, Body(embed=True)]  # a string field of the JSON body
OptionalText = Annotated[str | None, Body(embed=True)]
Ids = Annotated[tuple[str, ...], Body(embed=True)]
Count = Annotated[int, Body(embed=True, ge=1)]
Seconds = Annotated[float, Body(embed=True, ge=0, le=2**31)]

# An image's id is the digest of its content, so the browser may keep it for a year.
_IMAGE_HEADERS = {"Cache-Control": "private, max-age=31536000, immutable"}
# The report has inline styles and thumbnails, and no scripts.
_REPORT_HEADERS = {"Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'"}


def _json(result: Any) -> Response:
    """Encode dataclasses. This is much faster than FastAPI's encoder, and ASCII escapes any file name."""
    return Response(json.dumps(result, default=vars), media_type="application/json")


def _not_found(_: Request, error: Exception) -> Response:
    return error_response(404, str(error))


def _audit_api(auditor: Auditor) -> APIRouter:
    """An audit's answers come through /answers, like all others."""
    api = APIRouter(prefix="/audit")

    @api.post("/draw")
    def draw(number: Count) -> None:
        auditor.draw(number)

    @api.get("/sample")
    def sample(name: str) -> Response:
        return _json(auditor.sample(name))

    @api.get("/results")
    def results(name: str, width: float, class_name: str | None = None) -> Response:
        return _json(auditor.results(name, width, class_name))

    @api.post("/enlarge")
    def enlarge(name: Text, size: Count) -> None:
        auditor.enlarge(name, size)

    @api.post("/release")
    def release(name: Text) -> int:
        return auditor.release(name)

    return api


def _api(session: Session) -> APIRouter:
    def require_same_project(project: str | None = None) -> None:
        """A tab that was left open must not label another project that is now served on its port."""
        if project not in (None, session.key):
            raise HTTPException(409, "This address now serves another project. Reload the page to open that.")

    api = APIRouter(prefix="/api", dependencies=[Depends(require_same_project)])

    @api.get("/state")
    def state() -> Response:
        return _json(session.status())

    @api.get("/next")
    def queue(also: str = "") -> Response:
        return _json(session.next(also.split(",")))

    @api.get("/cards/{id}")
    def card(id: str) -> Response:
        return _json(session.card(id))

    @api.get("/heatmaps/{id}")
    def heatmap(id: str) -> Response:
        return _json(session.heatmap(id))

    @api.get("/subset")
    def subset(kind: SubsetKind, name: str | None = None, other: str | None = None) -> Response:
        return _json(session.subset(kind, name, other))

    @api.post("/search")
    def search(text: OptionalText = None, like: Ids = (), name: OptionalText = None) -> Response:
        return _json(session.search(text, like, name))

    @api.post("/search/file")
    async def search_by_file(request: Request) -> Response:
        return _json(await run_in_threadpool(session.search_by_file, await request.body()))

    @api.get("/review")
    def review() -> Response:
        return _json(session.review())

    @api.post("/answers")
    def answer(key: Text, answers: list[PageAnswer], tab: Text = "", waited: Seconds = 0) -> Response:
        return _json(session.answer(answers, Delivery(key, tab, waited)))

    @api.post("/classes")
    def add(names: Annotated[list[str], Body(embed=True)]) -> Response:
        return _json(session.add_classes(names))

    @api.post("/classes/rename")
    def rename(name: Text, to: Text) -> None:
        session.project.rename_class(name, to)

    @api.post("/classes/merge")
    def merge(name: Text, to: Text) -> None:
        session.project.merge_classes(name, to)

    @api.post("/classes/remove")
    def remove(name: Text) -> None:
        session.project.remove_class(name)

    api.include_router(_audit_api(session.auditor))
    api.post("/search/prepare")(session.prepare_search)
    api.post("/retry")(session.start)
    api.post("/finish")(session.finish)
    return api


def labelling_app(session: Session, access: Access) -> FastAPI:
    """The page, its API under /api, its images, and the files that Finish writes."""
    app = make_app("vlssl label", access, "label/index.html", openapi_url=None)
    app.add_exception_handler(NotFound, _not_found)
    app.include_router(_api(session))

    def saved_file(name: str, headers: dict[str, str] | None = None) -> Response:
        path = session.project.folder / name
        if not path.is_file():
            raise HTTPException(404, f"There is no {name} yet. Finish writes it.")
        return FileResponse(path, headers=headers)

    @app.get("/images/{id}/{size}")
    def picture(id: str, size: Size) -> Response:
        content, media_type = session.picture(id, size)
        return Response(content, headers=_IMAGE_HEADERS, media_type=media_type)

    app.get("/report.html")(lambda: saved_file(NAME, _REPORT_HEADERS))
    app.get("/predictions.csv")(lambda: saved_file(POOL))
    return app
