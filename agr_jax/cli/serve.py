"""Answer over HTTP: POST /predict and /explain, and a page at / to try the model on.

If AGR_TOKEN is set, requests need it as a bearer token. No text is logged.
"""

import gc
import ipaddress
import os
import socket

from agr_jax.cli.flags import Flag, Flags
from agr_jax.cli.reading_flags import MODEL, open_run
from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.core.log import log

_HOSTS_HELP = (
    "Names to answer to beside localhost, as a proxy's. Default: any, but for loopback with no token."
)
FLAGS = [
    *MODEL,
    Flag("host", "127.0.0.1", "The address to listen on."),
    Flag("port", 8000, "0 takes any that is free.", int, (0, 65535)),
    Flag("allowed_hosts", [], _HOSTS_HELP, list),
]


def _bound(host: str, port: int) -> socket.socket:
    """A bound socket, which takes no connection until the server listens on it."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        bound.bind((host, port))
    except OSError as error:
        raise AgrError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from None
    return bound


def run(flags: Flags) -> None:
    for module in ("fastapi", "uvicorn"):
        require_extra("serve", "agr serve", module)
    from agr_jax.web.serving.app import make_app
    from agr_jax.web.serving.server import Server
    from agr_jax.web.serving.warming import warm_up

    if not (token := os.environ.get("AGR_TOKEN", "").strip()) and "AGR_TOKEN" in os.environ:
        raise AgrError("AGR_TOKEN is empty. Give it a value, or unset it to serve without a token.")
    with _bound(flags.host or "127.0.0.1", flags.port) as bound:
        host, port, *_ = bound.getsockname()
        is_loopback = ipaddress.ip_address(host).is_loopback
        if not (token or is_loopback):
            log.warning(
                "Anyone who reaches this machine can use the model. Set AGR_TOKEN to ask for a token."
            )
        explainer = open_run(flags)
        warm_up(explainer)
        # Without a token, only the Host tells a local client from a web page that has rebound its name.
        checks_host = flags.allowed_hosts or (is_loopback and not token)
        hosts = [flags.host, *flags.allowed_hosts] if checks_host else []
        server = Server(make_app(explainer, token, hosts))
        gc.freeze()  # Otherwise each full garbage collection would walk all of JAX's objects.
        bound.listen(server.config.backlog)
        log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([bound])
