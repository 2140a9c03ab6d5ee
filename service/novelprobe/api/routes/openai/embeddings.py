"""Texts as vectors, and as a classifier's labels."""

import base64
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from novelprobe.api.batches import run_batch
from novelprobe.api.bodies import Body, Text, as_list
from novelprobe.api.service import caller_of, service_of
from novelprobe.model.readers import Floats
from novelprobe.serving.embeddings import Attribution, attribute, classifier_of, embed

router = APIRouter(tags=["Embeddings"])


def _texts(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], int | list):
        raise ValueError("token ids are not supported, as they may be another tokenizer's; send text")
    return as_list(value)


class TextsRequest(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": ["The ferry left at noon."]}]})
    harmless = frozenset({"model", "user"})

    input: Annotated[
        list[Text],
        Field(min_length=1, fail_fast=True),
        BeforeValidator(_texts, json_schema_input_type=str | list[str]),
    ]


class EmbeddingRequest(TextsRequest):
    encoding_format: Literal["float", "base64"] = "float"


class Embedding(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class EmbeddingUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingResponse(BaseModel):
    object: Literal["list"] = "list"
    data: list[Embedding]
    model: str
    usage: EmbeddingUsage


class AttributionResponse(BaseModel):
    model: str
    results: list[Attribution]


@router.post("/v1/embeddings")
async def embeddings(body: EmbeddingRequest, request: Request) -> EmbeddingResponse:
    """The mean of the hosted model's last layer over each text's tokens. It is not scaled to length 1."""
    service, scope = service_of(request), caller_of(request).scope

    def encoded(vector: Floats) -> list[float] | str:
        if body.encoding_format == "base64":
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return list(vector.tolist())

    results = await run_batch(request, lambda text: embed(service.auditor, text, scope), body.input)
    tokens = sum(count for _, count in results)
    return EmbeddingResponse(
        data=[Embedding(index=at, embedding=encoded(vector)) for at, (vector, _) in enumerate(results)],
        model=service.auditor.engine.model.id,
        usage=EmbeddingUsage(prompt_tokens=tokens, total_tokens=tokens),
    )


@router.post("/v1/attribute")
async def attribution(body: TextsRequest, request: Request) -> AttributionResponse:
    """Labels each text with the classifier that `novelprobe analyze` fitted."""
    service, scope = service_of(request), caller_of(request).scope
    auditor, classifier = service.auditor, classifier_of(service.auditor)
    results = await run_batch(request, lambda text: attribute(auditor, classifier, text, scope), body.input)
    return AttributionResponse(model=auditor.engine.model.id, results=results)
