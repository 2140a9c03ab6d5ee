"""Routes for operators and their machines."""

import time
from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from novelprobe.api.service import caller_of, service_of
from novelprobe.errors import EngineDeadError, OverloadedError
from novelprobe.settings import Mode

router = APIRouter(tags=["Operations"])

STARTED = int(time.time())


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = STARTED
    owned_by: str = "novelprobe"
    max_model_len: int
    mode: Mode
    probes: dict[str, float]


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/v1/models")
async def models(request: Request) -> ModelList:
    """The hosted model, with the caller's mode and each probe's threshold."""
    return ModelList(data=[_hosted(request)])


@router.get("/v1/models/{name:path}")
async def model(name: str, request: Request) -> Model:
    """The same. As in generation, any name stands for the hosted model."""
    return _hosted(request)


def _hosted(request: Request) -> Model:
    auditor, policy = service_of(request).auditor, caller_of(request).policy
    thresholds = auditor.judge(policy).thresholds if auditor.probes.prompt else {}
    engine = auditor.engine
    return Model(id=engine.model.id, max_model_len=engine.context_length, mode=policy.mode, probes=thresholds)


@router.get("/healthz")
async def health(request: Request) -> Health:
    """Fails once the engine has died: restart the process."""
    if not service_of(request).auditor.engine.alive:
        raise EngineDeadError("The engine has stopped.")
    return Health()


@router.get("/readyz")
async def readiness(request: Request) -> Health:
    """Also fails while the server drains."""
    if service_of(request).admission.draining:
        raise OverloadedError("This server is shutting down.")
    return await health(request)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Prometheus's text format."""
    registry = service_of(request).auditor.metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
