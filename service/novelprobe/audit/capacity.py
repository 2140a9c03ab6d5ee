"""Bounds the work that is accepted, so that overload is an instant refusal."""

from collections.abc import Iterator
from contextlib import contextmanager

from novelprobe.errors import OverloadedError


class Capacity:
    def __init__(self, seats: int) -> None:
        self.seats = seats
        self.taken = 0
        self.draining = False

    @contextmanager
    def reserve(self, seats: int = 1) -> Iterator[None]:
        seats = min(seats, self.seats)
        if self.draining:
            raise OverloadedError("This server is shutting down. Retry.")
        if self.taken + seats > self.seats:
            raise OverloadedError(f"The queue of {self.seats} requests is full. Retry shortly.")
        self.taken += seats
        try:
            yield
        finally:
            self.taken -= seats
