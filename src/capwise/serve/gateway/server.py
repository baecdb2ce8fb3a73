"""Running the gateway on uvicorn, in one process or several, and reloading it on SIGHUP."""

import gc
import logging
import math
import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from capwise.core.errors import CapwiseError
from capwise.core.files import replacing
from capwise.policy.decisions import start_log
from capwise.policy.limits import dropped_pins
from capwise.serve.gateway.app import create_app
from capwise.serve.gateway.deployment import Deployment, load_deployment
from capwise.serve.gateway.mirror import start_outcomes
from capwise.serve.gateway.settings import Settings
from capwise.serve.gateway.state import Gateway

_BACKLOG = 2048
_STOPS = (signal.SIGINT, signal.SIGTERM)
_HURRY = "hurry"  # a file that tells the workers not to finish the mirror's backlog
_logger = logging.getLogger("capwise")


def serve(settings: Settings, announce: Callable[[Deployment, str], None]) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests in flight. `announce` gets the base URL."""
    hangups = _hear_hangups()
    _start_logging()
    deployment = load_deployment(settings)
    calls = max(len(plan.stages) for plan in deployment.plans) + len(deployment.models)
    options: dict[str, Any] = {
        "factory": True,
        "workers": settings.workers,
        "backlog": _BACKLOG,
        "lifespan": "on",
        "ws": "none",
        "log_level": "warning",
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        "timeout_keep_alive": 75,  # longer than clients and load balancers keep an idle connection
        "timeout_graceful_shutdown": math.ceil(calls * max(m.timeout_s for m in deployment.models.values()))
        + 10,
        "timeout_worker_healthcheck": 60,  # loading a policy on a busy machine is not a hang
    }
    with _listen(settings.host, settings.port) as listener, ExitStack() as stack:
        if settings.log:
            start_log(settings.log, holds_prompts=settings.log_prompts)
        if settings.outcomes:
            start_outcomes(settings.outcomes)
        if settings.workers == 1:
            # uvicorn raises the signal again once it has drained. That is a clean stop, not a death.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.enter_context(suppress(KeyboardInterrupt))
            config = uvicorn.Config(partial(_start_alone, deployment, hangups), **options)
            run: Callable[[], None] = partial(uvicorn.Server(config).run, [listener])
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="capwise-workers-")))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)  # read by each worker's import of the client
            config = uvicorn.Config(partial(_start_worker, settings, folder), **options)
            run = _Supervisor(config, listener, deployment, folder).run
        host, port = listener.getsockname()[:2]
        announce(deployment, f"http://{f'[{host}]' if ':' in host else host}:{port}/v1")
        _warn(deployment)
        run()


class _Supervisor(Multiprocess):
    """Workers load a copy of the files that were last accepted, so even one that is restarted serves them."""

    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, deployment: Deployment, folder: Path
    ) -> None:
        super().__init__(config, [listener])
        self._deployment, self._folder = deployment, folder
        self._publish(deployment)

    def handle_hup(self) -> None:
        self._deployment = _reloaded(self._deployment, self._hand_over)

    def handle_term(self) -> None:
        """Workers cannot count signals: one sent to the whole group reaches them twice."""
        if self.should_exit.is_set():
            (self._folder / _HURRY).touch()
        self.should_exit.set()

    handle_int = handle_term

    def join_all(self) -> None:
        while any(worker.exitcode is None for worker in self.processes):
            self.handle_signals()
            time.sleep(0.05)

    def _hand_over(self, deployment: Deployment) -> None:
        self._publish(deployment)
        for worker in self.processes:
            if worker.pid and worker.exitcode is None:
                os.kill(worker.pid, signal.SIGHUP)
        _report(deployment)

    def _publish(self, deployment: Deployment) -> None:
        settings = deployment.settings
        with replacing(self._folder / "accepted") as scratch:
            copies = _copies(settings, scratch)
            scratch.mkdir()
            if not deployment.awaits_policy:
                folder = settings.policy.parent if settings.policy.is_file() else settings.policy
                shutil.copytree(folder, copies.policy)
            for original, copy in ((settings.config, copies.config), (settings.prices, copies.prices)):
                if original and copy:
                    shutil.copyfile(original, copy)


def _copies(settings: Settings, folder: Path) -> Settings:
    return replace(
        settings,
        policy=folder / "policy",
        config=settings.config and folder / "models.toml",
        prices=settings.prices and folder / f"prices-{settings.prices.name}",  # its suffix tells its format
    )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise CapwiseError(f"Cannot listen on --host {host} --port {port}: {error.strerror}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits 40 ms behind its headers
    return listener


def _start_alone(deployment: Deployment, hangups: "SimpleQueue[int]") -> Starlette:
    gateway, stops = Gateway(deployment), list[int]()
    stop: Any = signal.getsignal(signal.SIGTERM)  # uvicorn's, by now

    def count_and_stop(number: int, frame: object) -> None:
        stops.append(number)
        stop(number, frame)

    for number in _STOPS:
        signal.signal(number, count_and_stop)
    gateway.hurried = lambda: len(stops) > 1
    return _start(gateway, hangups, _report)


def _start_worker(settings: Settings, folder: Path) -> Starlette:
    hangups = _hear_hangups()
    _start_logging()
    threading.Thread(target=_leave_with_parent, args=(folder,), daemon=True).start()
    try:
        deployment = load_deployment(_copies(settings, folder / "accepted"))
    except CapwiseError as error:
        _logger.error("%s", error)
        raise SystemExit(uvicorn.config.STARTUP_FAILURE) from error
    gateway = Gateway(deployment, folder)
    gateway.hurried = lambda: (folder / _HURRY).exists() or not folder.exists()
    return _start(gateway, hangups, lambda _: None)


def _leave_with_parent(folder: Path) -> None:
    """A parent that is killed can neither stop its workers nor clear up."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(folder, ignore_errors=True)
        signal.raise_signal(signal.SIGTERM)


def _start(gateway: Gateway, hangups: "SimpleQueue[int]", report: Callable[[Deployment], None]) -> Starlette:
    def reload() -> None:
        while hangups.get():
            gateway.deployment = _reloaded(gateway.deployment, report)

    threading.Thread(target=reload, daemon=True).start()  # requests go on while it loads
    app = create_app(gateway)
    gc.freeze()  # a full collection would otherwise walk every imported module, mid-request
    return app


def _hear_hangups() -> "SimpleQueue[int]":
    hangups: SimpleQueue[int] = SimpleQueue()
    if hasattr(signal, "SIGHUP"):  # Windows has none
        signal.signal(signal.SIGHUP, lambda number, _: hangups.put(number))
    return hangups


def _reloaded(old: Deployment, accept: Callable[[Deployment], None]) -> Deployment:
    try:
        new = load_deployment(old.settings, may_await_policy=old.awaits_policy)
        if dropped := dropped_pins(old.policy.pins, new.policy.pins):
            raise CapwiseError(f"It drops a pin, which takes a restart: {dropped[0].describe()}")
        accept(new)
    except Exception as error:  # whatever is wrong with the new files, the old ones still work
        _logger.error("The reload is refused, and policy %s goes on. %s", old.policy.id, error)
        return old
    return new


def _report(deployment: Deployment) -> None:
    _logger.info("Reloaded: serving policy %s.", deployment.policy.id)
    _warn(deployment)


def _warn(deployment: Deployment) -> None:
    for warning in deployment.warnings:
        _logger.warning("%s", warning)


def _start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _logger.setLevel(logging.INFO)
