"""Bounds the work that is accepted, so that overload is an instant refusal."""

from collections.abc import Iterator
from contextlib import contextmanager

from novelprobe.errors import OverloadedError


class Admission:
    def __init__(self, places: int) -> None:
        self.places = places
        self.taken = 0
        self.draining = False

    @contextmanager
    def reserve(self, places: int = 1) -> Iterator[None]:
        places = min(places, self.places)
        if self.draining:
            raise OverloadedError("This server is shutting down. Retry.")
        if self.taken + places > self.places:
            raise OverloadedError(f"The queue of {self.places} requests is full. Retry shortly.")
        self.taken += places
        try:
            yield
        finally:
            self.taken -= places
