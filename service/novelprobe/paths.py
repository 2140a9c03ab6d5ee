"""Where things are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("NOVELPROBE_CACHE_DIR") or base / "novelprobe")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder
