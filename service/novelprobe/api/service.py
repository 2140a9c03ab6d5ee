"""What the routes share."""

from dataclasses import dataclass

from fastapi import Request

from novelprobe.api.keys import KeyRing
from novelprobe.audit.auditor import Auditor
from novelprobe.audit.capacity import Capacity
from novelprobe.audit.policy import Caller
from novelprobe.settings import Settings


@dataclass
class Service:
    settings: Settings
    auditor: Auditor
    keys: KeyRing
    capacity: Capacity


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller
