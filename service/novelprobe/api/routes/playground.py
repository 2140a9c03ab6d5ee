"""The playground, the review page and the API's docs. They load nothing from anywhere else."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import FileResponse, HTMLResponse

router = APIRouter()

FILES = Path(__file__).parents[1] / "static"
POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


@router.get("/", include_in_schema=False)
async def playground() -> FileResponse:
    return FileResponse(FILES / "index.html", headers=POLICY)


@router.get("/review", include_in_schema=False)
async def review() -> FileResponse:
    return FileResponse(FILES / "review.html", headers=POLICY)


@router.get("/docs", include_in_schema=False)
async def docs() -> HTMLResponse:
    """Served from a package: a page that users type their key into loads nothing from a CDN."""
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="NovelProbe",
        swagger_js_url="static/swagger/swagger-ui-bundle.js",
        swagger_css_url="static/swagger/swagger-ui.css",
        swagger_favicon_url="data:,",
    )
