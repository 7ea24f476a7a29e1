"""Put an SDK on a capsync daemon, which grants room before each call and is told what came back."""

from ._client import AsyncCapsync, AsyncGrant, Capsync, Grant
from ._endpoints import Endpoint
from ._errors import CapsyncError, DownError, NoRoomError
from ._wire import Options

__all__ = [
    "AsyncCapsync",
    "AsyncGrant",
    "Capsync",
    "CapsyncError",
    "DownError",
    "Endpoint",
    "Grant",
    "NoRoomError",
    "Options",
]
