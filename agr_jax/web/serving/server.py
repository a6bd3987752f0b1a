"""Runs the routes under uvicorn, and stops when it is told to."""

import asyncio
import socket
import time

import uvicorn
from fastapi import FastAPI

_PATIENCE = 3.0  # After the model's last work, clients get this many seconds to finish.
_POLL = 0.1  # The shutdown is checked at this interval in seconds, which is uvicorn's own.


class Server(uvicorn.Server):
    """On a signal it finishes the model's work, however long that takes, but waits only briefly for clients.

    uvicorn alone would wait for ever for a client that stalls, and its own timeout would cut the work too.
    """

    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(app, log_level="warning", access_log=False, ws="none", proxy_headers=False)
        )
        self._lanes = app.state.lanes

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing, last_work = asyncio.create_task(super().shutdown(sockets)), time.monotonic()
        while not closing.done():
            await asyncio.wait([closing], timeout=_POLL)
            if self._lanes.is_working:
                last_work = time.monotonic()
            elif time.monotonic() - last_work > _PATIENCE:
                for connection in [*self.server_state.connections]:
                    connection.transport.abort()
        await closing
