"""Run the commands that the manual shows: python scripts/run_docs.py [PAGE.md ...]

Each page gets a scratch folder with copies of data/ and models/. A block whose first line is `# NAME.ext`
is saved under that name, and `sh` blocks are run. `console` blocks need a server or outside data.
The examples of the last release are run too, but for those that the manual still has.
A page that starts a gateway needs Ollama: run this through scripts/ollama.sh 135m.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASED = ROOT / "tests/fixtures/v2-docs"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
TIMEOUT_S = 900
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",  # pages run side by side
}


def blocks_of(page: Path) -> list[tuple[str, str]]:
    return BLOCK.findall(page.read_text(encoding="utf-8")) if page.exists() else []


def blocks_to_run(page: Path) -> list[tuple[str, str]]:
    """Of a released page, no block whose commands, and the files that they name, are in today's page."""
    blocks = blocks_of(page)
    if page.parent != RELEASED:
        return blocks
    today = blocks_of(ROOT / "docs" / page.name) or blocks_of(ROOT / page.name)
    commands = {line for language, block in today if language == "sh" for line in block.splitlines()}
    changed = [named[1] for block in blocks if block not in today and (named := FILE_NAME.match(block[1]))]
    return [
        (language, block)
        for language, block in blocks
        if language != "sh"
        or not set(block.splitlines()) <= commands
        or any(name in block for name in changed)
    ]


def passes(page: Path) -> bool:
    blocks, ran = blocks_to_run(page), 0
    if any(language == "sh" and "capwise serve " in block for language, block in blocks):
        if not (ollama := os.environ.get("CAPWISE_OLLAMA_URL")):
            print(f"{page.relative_to(ROOT)}: skipped, since there is no Ollama")
            return os.environ.get("CAPWISE_REQUIRE_LIVE") != "1"
        # The page shows the usual ports, which something else on this machine may hold.
        with socket.create_server(("127.0.0.1", 0)) as free:
            ours = {"http://127.0.0.1:11434/v1": ollama, "8000": str(free.getsockname()[1])}
        usual = re.compile("|".join(map(re.escape, ours)))
        blocks = [(language, usual.sub(lambda found: ours[found[0]], block)) for language, block in blocks]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as started:
        for name in ("data", "models"):
            shutil.copytree(ROOT / name, Path(folder, name))
        for language, block in blocks:
            if language == "sh":
                if fault := run(block, folder, started):
                    logs = "".join(log.read_text()[-3000:] for log in sorted(Path(folder).glob("*.log")))
                    print(f"{page.relative_to(ROOT)}: {fault} from\n{block}\n{logs}")
                    return False
                ran += 1
            elif named := FILE_NAME.match(block):
                Path(folder, named[1]).write_text(block[named.end() :], encoding="utf-8")
    print(f"{page.relative_to(ROOT)}: ran {ran} blocks")
    return True


def run(block: str, folder: str, started: ExitStack) -> str | None:
    """What went wrong, if anything. Whatever the block leaves running is ended with the page."""
    command = ["bash", "-e", "-o", "pipefail", "-c", block]
    with Path(folder, ".block.log").open("w") as output:
        shell = subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output, start_new_session=True
        )
    if " &\n" in block:
        started.callback(end, shell)
    try:
        return f"exit {code}" if (code := shell.wait(TIMEOUT_S)) else None
    except subprocess.TimeoutExpired:
        end(shell)
        return f"no end in {TIMEOUT_S} s"


def end(shell: subprocess.Popen) -> None:
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)


if __name__ == "__main__":
    manual = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(RELEASED.glob("*.md"))]
    pages = [Path(name).resolve() for name in sys.argv[1:]] or manual
    pages.sort(key=lambda page: -len(blocks_to_run(page)))  # so that no long one is left to run alone
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(passes, pages))))
