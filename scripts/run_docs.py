"""Run the commands that the manual shows: python scripts/run_docs.py [PAGE.md ...]

Each page gets a scratch folder with copies of data/ and models/. A block whose first line is `# NAME.ext`
is saved under that name, and `sh` blocks are run. `console` blocks need a server or outside data.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
}


def passes(page: Path) -> bool:
    ran = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in ("data", "models"):
            shutil.copytree(ROOT / name, Path(folder, name))
        for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
            if language == "sh":
                command = ["bash", "-e", "-o", "pipefail", "-c", block]
                done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
                if done.returncode:
                    print(f"{page.name}: exit {done.returncode} from\n{block}\n{done.stderr[-3000:]}")
                    return False
                ran += 1
            elif named := FILE_NAME.match(block):
                Path(folder, named[1]).write_text(block[named.end() :], encoding="utf-8")
    print(f"{page.name}: ran {ran} blocks")
    return True


if __name__ == "__main__":
    pages = [Path(name) for name in sys.argv[1:]] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(passes, pages))))
