"""The journal: a line of JSON for every call, on disk as soon as the call ends. It only ever grows."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.files import plain, restrict

VERSION = 3


@dataclass(frozen=True)
class Entry:
    """`key` stands for everything that could change the reply. `cost_usd` is None where it is unknown."""

    key: str
    question_id: str
    model: str
    max_tokens: int
    repeat: int
    cost_usd: float | None
    reply: Completion
    time: float | None = None  # when the call began, in seconds since 1970; from version 3


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: list[Entry] = []
        self.damaged_lines = 0
        self._latest: dict[str, Entry] = {}
        self._torn = False
        if path.exists():
            self._read()

    def reply(self, key: str) -> Completion | None:
        return self._latest[key].reply if key in self._latest else None

    def time(self, key: str) -> float | None:
        return self._latest[key].time if key in self._latest else None

    def has_finished(self, key: str) -> bool:
        return key in self._latest and not self._latest[key].reply.failed

    def append(self, entry: Entry) -> None:
        line = json.dumps({"version": VERSION, **plain(entry)}) + "\n"
        torn, self._torn = self._torn, True
        with self.path.open("ab") as file:
            file.write((("\n" if torn else "") + line).encode())
            file.flush()
            os.fsync(file.fileno())
        self._torn = False
        self._keep(entry)

    def _keep(self, entry: Entry) -> None:
        self.entries.append(entry)
        if not self.has_finished(entry.key):
            self._latest[entry.key] = entry

    def _read(self) -> None:
        with self.path.open("rb") as file:
            for line in file:
                self._torn = not line.endswith(b"\n")
                if line.isspace():
                    continue
                if (
                    not self.entries
                    and not self.damaged_lines
                    and not b'{"version":'.startswith(line.strip()[:11])
                ):
                    raise CapwiseError(f"{self.path} is not a journal: give --journal another path.")
                try:
                    record = json.loads(line)
                    if (version := record.pop("version")) > VERSION:
                        raise CapwiseError(f"{self.path} is a version {version} journal: upgrade capwise.")
                    self._keep(Entry(**{**record, "reply": Completion(**record["reply"])}))
                except (ValueError, TypeError, KeyError, AttributeError):
                    self.damaged_lines += 1  # a write that a crash or a full disk cut short


def journal_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.journal.jsonl")


@contextmanager
def writing(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Journal]:
    """Hold the journal for this process alone: two runs at once would pay for every call twice.

    It is no more open than the `inputs` that the calls are made from.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise CapwiseError(f"Another run is writing {path}: wait for it, or give another --out.") from error
    try:
        path.open("ab").close()  # fail before the first call is paid for
        restrict(path, inputs)
        yield Journal(path)
    finally:
        lock.release()
