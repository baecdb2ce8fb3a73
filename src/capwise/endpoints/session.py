"""The connections that the SDK's calls share, and how they differ from its defaults."""

import urllib.request
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import urlsplit

import httpx2

from capwise.endpoints.config import is_loopback

MAX_REPLY_BYTES = 64 * 2**20

_CONNECT_TIMEOUT_S = 10.0
# Idle connections go before the 5 s at which many servers drop theirs, so that no call is lost.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)


class Session:
    def __init__(self, closing: AsyncExitStack) -> None:
        self._closing = closing
        self._by_proxy: dict[str | None, httpx2.AsyncClient] = {}

    def connections(self, base_url: str) -> httpx2.AsyncClient:
        """They follow no redirect and keep no cookie. A server on this machine is never asked by proxy."""
        url = urlsplit(base_url)
        direct = is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc)
        proxy = None if direct else urllib.request.getproxies().get(url.scheme)
        if proxy not in self._by_proxy:
            client = self._by_proxy[proxy] = httpx2.AsyncClient(
                transport=httpx2.AsyncHTTPTransport(proxy=proxy, limits=_LIMITS),
                timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S),
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
                headers={"Accept-Encoding": "identity"},  # so that the limit is on a reply's real size
                event_hooks={"response": [_limit_size]},
            )
            self._closing.push_async_callback(client.aclose)
        return self._by_proxy[proxy]


@asynccontextmanager
async def open_session() -> AsyncIterator[Session]:
    async with AsyncExitStack() as closing:
        yield Session(closing)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            size += len(piece)
            if size > MAX_REPLY_BYTES:
                raise httpx2.ReadError("The reply is too large.")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit_size(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Limited(response.stream)
