"""Runs the application: drains on SIGTERM, and reloads probes and keys on SIGHUP."""

import asyncio
import atexit
import gc
import math
import multiprocessing
import os
import signal
import socket
import threading
import time
from types import FrameType

import structlog
import uvicorn

from novelprobe.api.app import create_app
from novelprobe.api.connections import BoundedProtocol, StallWatch
from novelprobe.api.keys import KeyRing
from novelprobe.api.service import Service, start_service
from novelprobe.errors import InputError
from novelprobe.probes.probe_set import load_probes
from novelprobe.settings import Settings

log = structlog.get_logger()

SWEEP_TICKS = 10  # uvicorn ticks ten times a second
FLUSH_SECONDS = 2  # for the errors of the requests that the drain has cut short
EXIT_SECONDS = 10  # after the drain, for closing the engine


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(service),
                http=BoundedProtocol,
                log_config=None,
                access_log=False,
                timeout_keep_alive=math.ceil(service.settings.client_timeout),
                timeout_graceful_shutdown=FLUSH_SECONDS,
                proxy_headers=False,
                ws="none",
            )
        )
        self._service, self._stalls = service, StallWatch(service.settings.client_timeout)
        self._drain_end: float | None = None
        self._reloading: asyncio.Task[None] | None = None
        self.reload_requested = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._service.admission.draining:
            _exit_now(sig)
        self._service.admission.draining = True
        last_resort = threading.Timer(self._service.settings.drain_timeout + EXIT_SECONDS, _exit_now, [sig])
        last_resort.daemon = True
        last_resort.start()

    async def on_tick(self, counter: int) -> bool:
        if counter % SWEEP_TICKS == 0:
            self._stalls.sweep(self.server_state.connections)
        if self.reload_requested and (not self._reloading or self._reloading.done()):
            self.reload_requested = False
            self._reloading = asyncio.create_task(self._reload())
        return await super().on_tick(counter) or (self._service.admission.draining and self._is_drained())

    def _is_drained(self) -> bool:
        service = self._service
        if self._drain_end is None:
            self._drain_end = time.monotonic() + service.settings.drain_timeout
            log.info("Draining; a second signal exits at once", seconds=service.settings.drain_timeout)
        if time.monotonic() < self._drain_end:
            unsent = (each.transport.get_write_buffer_size() for each in self.server_state.connections)
            return not (service.admission.taken or any(unsent))
        log.warning("The drain's time is up", requests=len(service.deadlines))
        for deadline in service.deadlines:
            if not deadline.expired():
                deadline.reschedule(0)
        return True

    async def _reload(self) -> None:
        service = self._service
        try:
            keys = await asyncio.to_thread(KeyRing, service.settings)
            probes = await asyncio.to_thread(
                load_probes, service.auditor.engine.model, service.settings.probe
            )
            service.auditor.use_probes(probes)
        except Exception as error:  # whatever is wrong with the new files, the server goes on
            log.error("Reloading failed; the old probes and keys stay", cause=str(error))
            return
        service.use_keys(keys)
        log.info("Reloaded probes and keys", probes=probes.names, tested_on=probes.tested_on)


def _exit_now(sig: int, _: FrameType | None = None) -> None:
    for child in multiprocessing.active_children():  # vLLM's processes would keep the GPU
        child.kill()
    os._exit(128 + sig)


def serve(settings: Settings) -> None:
    # While the model loads there is nothing to drain, and a container's first process has no default action.
    signal.signal(signal.SIGTERM, _exit_now)
    keys = KeyRing(settings)  # refuses an open address before anything is bound to it
    with _bind(settings) as listener:
        service = start_service(settings, keys)
        server, auditor = Server(service), service.auditor
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: setattr(server, "reload_requested", True))
        gc.freeze()  # otherwise each full collection stalls requests to walk the libraries' objects
        atexit.register(gc.unfreeze)  # or Triton would report its frozen objects as leaks, into the log
        listener.listen(server.config.backlog)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info(
            "Serving",
            url=f"http://{host}:{listener.getsockname()[1]}",
            model=settings.model,
            probes=auditor.probes.names,
            tested_on=auditor.probes.tested_on,
            references=list(map(str, settings.references)),
            mode=settings.mode,
            context_length=auditor.engine.context_length,
        )
        if auditor.probes.prompt and not auditor.probes.watch:
            log.warning("No watch probe is loaded, so verdicts on prompts come from one pass and miss more")
        server.run([listener])


def _bind(settings: Settings) -> socket.socket:
    """Binds before the model loads, so that a port in use is reported at once."""
    listener = socket.socket(
        socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InputError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.") from error
    return listener
