"""Runs the application: drains on SIGTERM, and reloads probes and keys on SIGHUP."""

import asyncio
import gc
import signal
import socket
from types import FrameType

import structlog
import uvicorn

from novelprobe.api.app import create_app
from novelprobe.api.keys import KeyRing
from novelprobe.api.service import Service, start_service
from novelprobe.errors import InputError
from novelprobe.probes.probe_set import load_probes
from novelprobe.settings import Settings

log = structlog.get_logger()


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        # Longer than load balancers' usual 60 seconds, so that they close idle connections first.
        super().__init__(
            uvicorn.Config(
                create_app(service),
                log_config=None,
                access_log=False,
                timeout_keep_alive=75,
                proxy_headers=False,
            )
        )
        self._service = service
        self.reload_requested = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM and not self._service.admission.draining:
            self._service.admission.draining = True
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self.reload_requested:
            self.reload_requested = False
            await self._reload()
        admission = self._service.admission
        return await super().on_tick(counter) or (admission.draining and not admission.taken)

    async def _reload(self) -> None:
        service = self._service
        try:
            keys = KeyRing(service.settings)
            probes = await asyncio.to_thread(
                load_probes, service.auditor.engine.model, service.settings.probe
            )
            service.auditor.use_probes(probes)
        except InputError as error:
            log.error("Reloading failed; the old probes and keys stay", cause=str(error))
            return
        service.keys = keys
        log.info("Reloaded probes and keys", probes=probes.names)


def serve(settings: Settings) -> None:
    KeyRing(settings)  # refuses an open address before anything is bound to it
    with _bind(settings) as listener:
        service = start_service(settings)
        server, auditor = Server(service), service.auditor
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: setattr(server, "reload_requested", True))
        gc.freeze()  # otherwise each full collection stalls requests to walk the libraries' objects
        listener.listen(server.config.backlog)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info(
            "Serving",
            url=f"http://{host}:{listener.getsockname()[1]}",
            model=settings.model,
            probes=auditor.probes.names,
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
