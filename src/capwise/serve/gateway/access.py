"""Who may use the gateway."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import Scope

from capwise.endpoints.config import is_loopback
from capwise.serve.gateway.settings import TOKEN_VARIABLE
from capwise.serve.refusal import Refusal

_PORT = re.compile(r":\d*$")
_PRIVATE_DOMAINS = (".local", ".internal", ".localhost", ".svc")


def unauthorised(scope: Scope, token: str | None, *, no_auth: bool) -> Refusal | None:
    """Any web page that the operator opens can post to loopback, or point its own name there and read."""
    headers = Headers(scope=scope)
    if token is None and not _is_own(headers.get("host", "localhost"), no_auth=no_auth):
        message = f"A request to this Host needs a bearer token: set {TOKEN_VARIABLE}, or use the address."
        return Refusal(403, "foreign_host", message)
    if scope["path"] == "/health":
        return None
    if token is None:
        message = "Requests from a web page need a bearer token, and this gateway has none set."
        return Refusal(403, "browser_request", message) if "origin" in headers else None
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode()):
        return None
    message = "Send the gateway's token as the API key (Authorization: Bearer TOKEN)."
    return Refusal(401, "invalid_api_key", message, headers={"www-authenticate": "Bearer"})


def _is_own(host: str, *, no_auth: bool) -> bool:
    """Loopback. With `no_auth`, also any address, and any name that nobody can register in public."""
    name = _PORT.sub("", host.lower()).strip("[]").removesuffix(".")
    if not no_auth:
        return is_loopback(name)
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "." not in name or name.endswith(_PRIVATE_DOMAINS)
    return True
