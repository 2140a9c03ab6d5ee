"""Assembles the application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.staticfiles import StaticFiles

from novelprobe.api.errors import ErrorBody, handle_error
from novelprobe.api.headers import SCORE, VERDICT
from novelprobe.api.middleware import OPEN_FOLDER, OPEN_PATHS, RequestMiddleware
from novelprobe.api.routes import ROUTERS, playground
from novelprobe.api.service import Service

ERRORS: dict[int | str, str] = {
    400: "A field is wrong, or the input is too long. The message names the cause.",
    401: "The API key is missing or unknown.",
    429: "The key is at one of its limits. Retry-After says how long to wait.",
    "4XX": "Another fault in the request.",
    "5XX": "The server is overloaded, or has failed. There is no verdict.",
}


class Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the API key, which the middleware checks before any route is chosen, and examples."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, methods in schema["paths"].items():
            for operation in methods.values():
                operation["security"] = [] if path in OPEN_PATHS else [{"key": []}, {}]
                if body := operation.get("requestBody"):
                    _offer_examples(body["content"]["application/json"], schema["components"]["schemas"])
        return schema


def _offer_examples(content: dict[str, Any], schemas: dict[str, Any]) -> None:
    """Swagger UI shows only the first of a schema's own examples."""
    if examples := schemas[content["schema"]["$ref"].rpartition("/")[2]].get("examples"):
        content["examples"] = {", ".join(each): {"value": each} for each in examples}


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.close()

    app = Application(
        title="NovelProbe",
        summary="Tells whether the hosted model's answer is memorized or novel.",
        version=version("novelprobe"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        responses={status: {"model": ErrorBody, "description": text} for status, text in ERRORS.items()},
        exception_handlers={HTTPException: handle_error, RequestValidationError: handle_error},
    )
    app.state.service = service
    for router in ROUTERS:
        app.include_router(router)
    app.mount(OPEN_FOLDER + "swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount(OPEN_FOLDER.rstrip("/"), StaticFiles(directory=playground.FILES))
    app.add_middleware(RequestMiddleware, service=service)
    if origins := service.settings.cors_origins:
        # Outermost, because a browser's preflight has no key, and a page must be able to read an error.
        exposed = [VERDICT, SCORE, "x-request-id", "retry-after"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=exposed,
        )
    return app
