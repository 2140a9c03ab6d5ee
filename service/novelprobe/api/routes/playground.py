"""A page for trying the service. It loads nothing from anywhere else."""

from pathlib import Path

from fastapi import APIRouter
from starlette.responses import FileResponse

router = APIRouter()

FILES = Path(__file__).parents[1] / "static"
POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


@router.get("/", include_in_schema=False)
async def playground() -> FileResponse:
    return FileResponse(FILES / "index.html", headers=POLICY)
