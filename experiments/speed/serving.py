"""Starts `agr serve` on loopback, and times its answers to several clients."""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np


@contextmanager
def served(folder: Path) -> Iterator[int]:
    """The port, once the server listens on it."""
    command = [sys.executable, "-m", "agr_jax", "serve", f"--workdir={folder}", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield int(next(line for line in server.stderr or () if "Serving" in line).rpartition(":")[2])
        finally:
            server.terminate()


async def _client(port: int, route: str, texts: Iterator[str]) -> list[float]:
    """It shares the server's cores, so it is as plain as can be."""
    (reader, writer), found = await asyncio.open_connection("127.0.0.1", port), []
    head = f"POST /{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
    for text in texts:
        body, start = json.dumps({"texts": [text]}).encode(), time.perf_counter()
        writer.write(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        assert answer.startswith(b"HTTP/1.1 200"), answer
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
        found.append(time.perf_counter() - start)
    writer.close()
    return found


def latencies(port: int, route: str, texts: Sequence[str], clients: int) -> np.ndarray:
    """The seconds of each request. A request has one text, and a client waits for each answer."""

    async def together() -> np.ndarray:
        shared = iter(texts)
        return np.concatenate(await asyncio.gather(*(_client(port, route, shared) for _ in range(clients))))

    return asyncio.run(together())
