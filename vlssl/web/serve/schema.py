"""The content of /openapi.json. A prediction's fields are taken from a real one, so they always match."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field

from vlssl.inference.drift import RECENT_IMAGES, Drift
from vlssl.inference.predictions import Prediction
from vlssl.web.access import Access

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_FIELD_DESCRIPTIONS = {
    "path": "The name of the uploaded file.",
    "label": "The answer, or null below min_confidence and for review.",
    "confidence": "The probability of guess.",
    "guess": "The likeliest class, or a threshold's choice. top_k adds guess_2, confidence_2 and so on.",
    "error": "Why the file could not be read. The other fields are then null.",
    "confirmed": "Always no beside a label, which marks it as a model's and not a person's.",
    "outsider": "Whether the image seems to be of no class. label is the likeliest class all the same.",
    "outsider_score": "How unlike every class it is, in standard deviations. Over 2.5 is an outsider.",
    "review": "Whether the model's thresholds leave the image for a person to decide.",
    "labels": "From a multi-label model: the classes in label, as a list.",
    "probabilities": "The probability of every class, by its name. Present only if asked for.",
    "heatmaps": "For each predicted class: its label, the picture as a data URI, the peak as x and y from 0 "
    "to 1, and cropped, which says whether the model missed a part of the frame. Present only if asked for.",
}


class Health(BaseModel):
    status: str
    version: str = Field(description="The version of vlssl.")
    instance: str = Field(description="A random text that changes whenever the server is restarted.")
    model: str = Field(description="The name of the model's folder.")
    classes: list[str]
    thresholds: list[dict[str, Any]] = Field(description="The targets of `vlssl threshold` that are applied.")
    waiting: int = Field(description="Requests to /predict that are under way.")
    drift: Drift = Field(
        description=f"Whether the last {RECENT_IMAGES} images differ from the training images."
    )
    limits: dict[str, int | float]


class Error(BaseModel):
    error: str = Field(description="The cause and the cure.")


def _content(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {media_type: {"schema": schema}}}


def describe_predict(example: Prediction, limits: dict[str, float]) -> dict[str, Any]:
    """The arguments of `app.post` that describe /predict.

    FastAPI cannot infer them, because the route parses its form itself, to refuse one before receiving it.
    """
    errors = {
        400: f"The form is damaged or cut off, or has more than {limits['files']:,} files.",
        408: f"The upload took over {limits['upload_seconds']:g} seconds.",
        413: f"The request is larger than {limits['megabytes']:g} MB.",
        422: "There are no files, or an option is out of range.",
        503: f"The server holds {limits['waiting']:,} requests already, has no room on its disk, "
        "or is stopping. Try again after the seconds in Retry-After.",
    }
    predictions = {"type": "array", "items": _prediction_schema(example)}
    responses = {200: {"description": "One entry a file.", **_content("application/json", predictions)}}
    for status, description in errors.items():
        responses[status] = {"description": description, "model": Error}
    request_body = {"required": True, **_content("multipart/form-data", _form_schema(limits))}
    return {"responses": responses, "openapi_extra": {"requestBody": request_body}}


def _prediction_schema(example: Prediction) -> dict[str, Any]:
    fields = {}
    record = example.to_dict(probabilities=True)
    record["heatmaps"] = []
    for name, value in record.items():
        json_type = _JSON_TYPES.get(type(value), "string")
        fields[name] = {"type": [json_type, "null"], "description": _FIELD_DESCRIPTIONS.get(name, "")}
    return {"title": "Prediction", "type": "object", "properties": fields, "required": [*example.to_dict()]}


def _form_schema(limits: dict[str, float]) -> dict[str, Any]:
    files = {
        "type": "array",
        "items": {"type": "string", "format": "binary"},
        "maxItems": limits["files"],
        "description": f"Images of up to {limits['megapixels']:g} megapixels.",
    }
    return {"type": "object", "properties": {"files": files}, "required": ["files"]}


def declare_token(app: FastAPI, access: Access) -> None:
    """Say in the schema that requests need a bearer token, if they do. Call this after adding every route."""
    if access.token:
        document = app.openapi()  # FastAPI caches this, and serves it with the changes
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
