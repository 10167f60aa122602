"""Who may use the server: anyone with the token, or with none the programs on this machine."""

import contextlib
import hashlib
import hmac
import ipaddress
import os
import re
from pathlib import Path

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tercet.core.errors import ParameterError
from tercet.deploy.server.messages import json_response

TOKEN_VARIABLE = "TERCET_TOKEN"
HOW_TO_GIVE_A_TOKEN = f"Put one in the environment variable {TOKEN_VARIABLE}, or give --token-file."
# These tell nothing of the model. Probes and browsers send no token.
OPEN_PATHS = frozenset({"/", "/try.js", "/health", "/v2/health/live", "/v2/health/ready"})
_TOKEN = re.compile(r"[!-~]{16,1024}")


def token_from(file: str | os.PathLike[str] | None) -> str | None:
    """Read the token from a file or the environment, where `ps` does not show it."""
    if file is not None:
        try:
            token = Path(file).read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise ParameterError(f"Cannot read --token-file {file}: {error.strerror}.") from None
    elif TOKEN_VARIABLE in os.environ:
        token = os.environ[TOKEN_VARIABLE].strip()
    else:
        return None
    if not _TOKEN.fullmatch(token):
        raise ParameterError(
            f"The token in {file or TOKEN_VARIABLE} must be 16 or more ASCII characters, with no "
            "spaces. `openssl rand -hex 24` makes one."
        )
    return token


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """ASGI middleware that turns a request away before its body is read."""

    def __init__(self, app: ASGIApp, token: str | None, host: str) -> None:
        self._app, self._host = app, host.lower()
        self._digest = None if token is None else _digest(token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if self._digest is None:
            refusal = self._unless_local(headers)
        else:
            refusal = None if scope["path"] in OPEN_PATHS else _unless_known(headers, self._digest)
        await (refusal or self._app)(scope, receive, send)

    def _unless_local(self, headers: dict[bytes, bytes]) -> Response | None:
        """A web page can reach loopback: by its own name (DNS rebinding), or by a posted form."""
        address = headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = address[1:].partition("]")[0] if address[:1] == "[" else address.partition(":")[0]
        if name != self._host and not is_loopback(name):
            fault = "The Host header does not name this machine"
        elif headers.get(b"origin", b"").decode("latin-1") not in ("", f"http://{address}"):
            fault = "The request comes from another site's page"
        else:
            return None
        return json_response({"error": f"{fault}, which only a server with a token allows."}, 403)


def _digest(token: bytes) -> bytes:
    """Digests are of one length, so the time to compare them tells nothing of the token's."""
    return hashlib.sha256(token).digest()


def _unless_known(headers: dict[bytes, bytes], digest: bytes) -> Response | None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if hmac.compare_digest(_digest(token.strip()), digest) and scheme.lower() == b"bearer":
        return None
    error = "Send the server's token in the header `Authorization: Bearer TOKEN`."
    return json_response({"error": error}, 401, {"www-authenticate": "Bearer"})
