"""Loads `agr serve` on loopback with 32 clients, and sets its rate beside the library's own.

    python -m experiments.serving

It needs Linux, the `serve` extra, and Banking77 under AGR_DATA_DIR. Run it alone.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import agr_jax
from agr_jax.data.spec import data_folder
from experiments.jobs import RESULTS, write_result
from experiments.markdown import table
from experiments.samples import columns

_FILE = RESULTS / "agent" / "serving.json"
_CLIENTS, _ROUNDS, _A_ROUND = 32, 5, 4000  # requests, of one text each


async def _client(port: int, texts: Iterator[str]) -> list[float]:
    """The seconds of each request. It shares the server's cores, so it is as plain as can be."""
    (reader, writer), found = await asyncio.open_connection("127.0.0.1", port), []
    for text in texts:
        body, start = json.dumps({"texts": [text]}).encode(), time.perf_counter()
        head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        assert answer.startswith(b"HTTP/1.1 200"), answer
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
        found.append(time.perf_counter() - start)
    writer.close()
    return found


async def _latencies(port: int, texts: Sequence[str]) -> np.ndarray:
    shared = iter(texts)
    return np.concatenate(await asyncio.gather(*(_client(port, shared) for _ in range(_CLIENTS))))


def rendered() -> str:
    found = json.loads(_FILE.read_text())
    cells = [f"{found[key]:.0f}" for key in ("library", "served", "median_ms", "p99_ms")]
    header = "`model.predict`, texts a second", "`/predict`", "Median (ms)", "99th percentile (ms)"
    return table(
        [*header, "Memory after each round (MB)"], [[*cells, ", ".join(map(str, found["megabytes"]))]]
    )


def main() -> None:
    banking = data_folder() / "banking77"
    examples, labels = columns(banking / "train_10.csv")
    model = agr_jax.RationaleClassifier().fit(examples, labels).model_
    queries = cycle(np.random.default_rng(0).permutation(columns(banking / "train.csv.gz")[0]).tolist())
    rates, latencies, megabytes = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        command = [sys.executable, "-m", "agr_jax", "serve", f"--workdir={folder}", "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(next(line for line in server.stderr or () if "Serving" in line).rpartition(":")[2])
                for texts in ([*islice(queries, _A_ROUND)] for _ in range(_ROUNDS)):  # in turns
                    start = time.perf_counter()
                    model.predict(texts)
                    middle = time.perf_counter()
                    latencies.append(asyncio.run(_latencies(port, texts)))
                    rates.append(_A_ROUND / np.diff([start, middle, time.perf_counter()]))
                    status = Path(f"/proc/{server.pid}/status").read_text()
                    megabytes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1000)
            finally:
                server.terminate()
    figures = (*np.median(rates, axis=0), *1000 * np.quantile(latencies, [0.5, 0.99]))
    found = dict(zip(("library", "served", "median_ms", "p99_ms"), figures, strict=True))
    write_result(_FILE, found | {"megabytes": megabytes})
    print(rendered())


if __name__ == "__main__":
    main()
