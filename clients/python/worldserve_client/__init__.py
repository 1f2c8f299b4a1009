"""Play worlds on a worldserve server."""

from worldserve_client.aio import AsyncClient
from worldserve_client.blocking import Client, World
from worldserve_client.errors import (
    AccessDeniedError,
    ConnectionLostError,
    InvalidRequestError,
    ServerFullError,
    WorldError,
    WorldGoneError,
    WorldTimeoutError,
)
from worldserve_client.frame import Frame
from worldserve_client.requests import FrameAction
from worldserve_client.video import video_frames
from worldserve_client.world import AsyncWorld

__all__ = [
    "AccessDeniedError",
    "AsyncClient",
    "AsyncWorld",
    "Client",
    "ConnectionLostError",
    "Frame",
    "FrameAction",
    "InvalidRequestError",
    "ServerFullError",
    "World",
    "WorldError",
    "WorldGoneError",
    "WorldTimeoutError",
    "video_frames",
]
