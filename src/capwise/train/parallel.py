"""Independent pieces of work, in threads or on a Dask cluster, with the same results either way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from capwise.core.errors import CapwiseError, import_extra

T = TypeVar("T")
Progress = Callable[[str, int, int], None]

_THREADS = min(joblib.cpu_count(), 6)  # a fit has six tasks, and each thread holds its own arrays
_CONNECT_TIMEOUT_S = 10


def quiet(step: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def workers(scheduler: str | None) -> Iterator[None]:
    """Within this, `run_all` uses the Dask scheduler at that address, or else this machine's cores."""
    # One BLAS thread a task: sums are then added in the same order on any machine.
    with threadpool_limits(1):
        if scheduler is None:
            with joblib.parallel_config(backend="threading", n_jobs=_THREADS):
                yield
            return
        try:
            client = import_extra("distributed", "cluster").Client(scheduler, timeout=_CONNECT_TIMEOUT_S)
        except (OSError, ValueError) as error:
            raise CapwiseError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from error
        with client, joblib.parallel_config(backend="dask", n_jobs=-1):
            client.run(_use_one_thread)
            yield


def _use_one_thread() -> None:
    threadpool_limits(1)


def run_all(
    function: Callable[..., T], calls: Sequence[tuple[Any, ...]], step: str = "", progress: Progress = quiet
) -> list[T]:
    """The results, in order."""
    progress(step, 0, len(calls))
    results = []
    for result in joblib.Parallel(return_as="generator")(joblib.delayed(function)(*call) for call in calls):
        results.append(result)
        progress(step, len(results), len(calls))
    return results
