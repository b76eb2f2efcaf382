"""What /openapi.json says. A prediction's fields are read off a real one, so the two cannot part."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field

from vlssl.models.predictions import Prediction
from vlssl.web.access import Access

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_MEANINGS = {
    "path": "The name of the uploaded file.",
    "label": "The answer, or null below min_confidence.",
    "confidence": "The probability of guess.",
    "guess": "The likeliest class. top_k adds guess_2, confidence_2 and so on.",
    "error": "Why the file could not be read. The other fields are then null.",
    "confirmed": "Always no beside a label, which marks it as a model's and not a person's.",
    "outsider": "Whether the image seems to be of no class. label is the likeliest class all the same.",
    "outsider_score": "How unlike every class it is, in standard deviations. Over 2.5 is an outsider.",
    "labels": "From a multi-label model: the classes in label, as a list.",
    "probabilities": "Of every class, by its name. Only if asked for.",
}


class Health(BaseModel):
    status: str
    version: str = Field(description="Of vlssl.")
    model: str = Field(description="The name of its folder.")
    classes: list[str]
    waiting: int = Field(description="Requests to /predict that are under way.")
    limits: dict[str, int | float]


class Error(BaseModel):
    error: str = Field(description="The cause and the cure.")


def _content(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {kind: {"schema": schema}}}


def of_predict(example: Prediction, limits: dict[str, float]) -> dict[str, Any]:
    """Arguments for the route, which parses its own form so that it can refuse one before receiving it."""
    fields = {
        name: {"type": [_TYPES.get(type(value), "string"), "null"], "description": _MEANINGS.get(name, "")}
        for name, value in example.to_dict(probabilities=True).items()
    }
    one = {"title": "Prediction", "type": "object", "properties": fields, "required": [*example.to_dict()]}
    files = {"type": "array", "items": {"type": "string", "format": "binary"}, "maxItems": limits["files"]}
    files["description"] = f"Images of up to {limits['megapixels']:g} megapixels."
    form = {"type": "object", "properties": {"files": files}, "required": ["files"]}
    refusals = {
        400: f"The form is damaged, or has more than {limits['files']:,} files.",
        408: f"The upload took over {limits['upload_seconds']:g} seconds.",
        413: f"The request is larger than {limits['megabytes']:g} MB.",
        422: "There are no files, or an option is out of range.",
        503: f"{limits['waiting']:,} requests are under way already. Try again after Retry-After.",
    }
    answer = {
        "description": "One entry a file.",
        **_content("application/json", {"type": "array", "items": one}),
    }
    return {
        "responses": {200: answer}
        | {code: {"description": t, "model": Error} for code, t in refusals.items()},
        "openapi_extra": {"requestBody": {"required": True, **_content("multipart/form-data", form)}},
    }


def declare_token(app: FastAPI, access: Access) -> None:
    """Once every route is there."""
    if access.token:
        whole = app.openapi()  # which FastAPI keeps
        whole["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        whole["security"] = [{"token": []}]
