"""A scripted OpenAI-compatible server on loopback, for the faults that real ones show only by chance."""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from capwise.core.stream import StreamedCompletion


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: dict

    @property
    def question(self):
        return self.body["messages"][-1]["content"]

    @property
    def cap(self):
        return self.body.get("max_tokens", self.body.get("max_completion_tokens"))


@dataclass
class Response:
    """`body` is JSON, or text to send as it is. With `cut`, the connection closes halfway through it."""

    body: object = ""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0.0
    cut: bool = False


def completion(text="4", finish_reason="stop", usage=(10, 5), model=None, **message):
    """`usage` is input and output tokens, or the usage object itself."""
    if isinstance(usage, tuple):
        usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text, **message},
        "finish_reason": finish_reason,
    }
    return Response({"object": "chat.completion", "model": model, "choices": [choice], "usage": usage})


def error(status, message="Something went wrong.", **labels):
    return Response({"error": {"message": message, **labels}}, status, {"retry-after": "0.01"})


def streamed(*deltas, finish_reason="stop", usage=(10, 5)):
    """A stream with a chunk for each delta."""
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish_reason}]
    chunks = [{"choices": [{"index": 0, **choice}]} for choice in choices]
    chunks.append({"choices": [], "usage": completion(usage=usage).body["usage"]})
    return events(*map(json.dumps, chunks), "[DONE]")


def events(*data):
    return Response(
        "".join(f"data: {one}\n\n" for one in data), headers={"content-type": "text/event-stream"}
    )


def capped(request, text):
    """`text` as a well-behaved server sends it: a token for each word, and no more than the cap."""
    words = text.split(" ")
    kept = words[: request.cap]
    reason = "length" if len(kept) < len(words) else "stop"
    return completion(" ".join(kept), reason, (10, len(kept)), request.body["model"])


class Upstream:
    """Answers from `script` while it lasts, then with `respond(request)`. `requests` holds what it got."""

    def __init__(self):
        self.script = deque()
        self.respond = lambda request: capped(request, "The answer is 4")
        self.requests = []
        self.most_in_flight = 0
        self.closing = threading.Event()
        self._in_flight = 0
        self._arrived = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.upstream = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def wait_for(self, requests):
        with self._arrived:
            assert self._arrived.wait_for(lambda: len(self.requests) >= requests, timeout=120)

    def answer(self, request):
        with self._arrived:
            self.requests.append(request)
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            response = self.script.popleft() if self.script else self.respond(request)
            self._arrived.notify_all()
        self.closing.wait(response.delay_s)
        with self._arrived:
            self._in_flight -= 1
        return response


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """A client that gives up or is killed is part of the script."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.upstream.answer(Request(self.path, headers, body))
        is_text = isinstance(response.body, str)
        payload = (response.body if is_text else json.dumps(response.body)).encode()
        self.send_response(response.status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"content-type": kind, "content-length": len(payload), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload[: len(payload) // 2] if response.cut else payload)
        if response.cut:
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *arguments):
        pass


def join_chunks(chunks):
    whole = StreamedCompletion()
    for chunk in chunks:
        whole.add(chunk)
    return whole.body()
