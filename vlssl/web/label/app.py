"""The routes of the labelling page: a thin front on a session. Only the page relies on them."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, Response

from vlssl.project.result_folder import POOL
from vlssl.reports.page import NAME
from vlssl.web.access import Access, refusal
from vlssl.web.label.results import Marking, PileKind, Unknown
from vlssl.web.label.session import Session
from vlssl.web.label.snapshot import Size
from vlssl.web.server import make_app

Text = Annotated[str, Body(embed=True)]
_FOR_EVER = {"Cache-Control": "private, max-age=31536000, immutable"}  # an id stands for one content
_REPORT = {"Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'"}


def _json(result: Any) -> Response:
    """Many times quicker on a long pile than FastAPI's encoder, and in ASCII, which can hold any name."""
    return Response(json.dumps(result, default=vars), media_type="application/json")


def _unknown(_: Request, error: Exception) -> Response:
    return refusal(404, str(error))


def _api(session: Session) -> APIRouter:
    def same_project(project: str | None = None) -> None:
        if project not in (None, session.key):
            raise HTTPException(409, "This address now serves another project. Reload the page to open that.")

    api = APIRouter(prefix="/api", dependencies=[Depends(same_project)])

    @api.get("/state")
    def state() -> Response:
        return _json(session.status())

    @api.get("/next")
    def queue(also: str = "") -> Response:
        return _json(session.next(also.split(",")))

    @api.get("/cards/{id}")
    def card(id: str) -> Response:
        return _json(session.card(id))

    @api.get("/pile")
    def pile(kind: PileKind, name: str | None = None, other: str | None = None) -> Response:
        return _json(session.pile(kind, name, other))

    @api.get("/doubts")
    def doubts() -> Response:
        return _json(session.doubts())

    @api.post("/answers")
    def answer(key: Text, answers: list[Marking]) -> None:
        session.answer(answers, key)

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
        session.remove_class(name)

    api.post("/retry")(session.start)
    api.post("/finish")(session.finish)
    return api


def labelling_app(session: Session, access: Access) -> FastAPI:
    app = make_app("vlssl label", access, "label/index.html", openapi_url=None)
    app.add_exception_handler(Unknown, _unknown)
    app.include_router(_api(session))

    def result(name: str, headers: dict[str, str] | None = None) -> Response:
        if not (path := session.project.folder / name).is_file():
            raise HTTPException(404, f"There is no {name} yet. Finish writes it.")
        return FileResponse(path, headers=headers)

    @app.get("/images/{id}/{size}")
    def picture(id: str, size: Size) -> Response:
        content, kind = session.album.picture(id, size)
        return Response(content, headers=_FOR_EVER, media_type=kind)

    app.get("/report.html")(lambda: result(NAME, _REPORT))
    app.get("/predictions.csv")(lambda: result(POOL))
    return app
