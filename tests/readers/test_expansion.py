"""Small files that would expand hugely are refused, under a cap on memory and on processor time."""

import gzip
import json
import os
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from capwise.readers.sheets import read_sheet

HEADER = "question,model,correct"
READ_UNDER_CAPS = """
import json, resource, sys
from pathlib import Path
from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30,) * 2)
said = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        read_log(path)
    except CapwiseError as error:
        said[path.name] = str(error)
print(json.dumps(said))
"""


def workbook(path, cells, strings=""):
    """A real workbook, with other XML for its cells and its shared strings."""
    book = openpyxl.Workbook()
    book.active.append(HEADER.split(","))
    book.save(path)
    with zipfile.ZipFile(path) as saved:
        parts = {name: saved.read(name) for name in saved.namelist()}
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
    parts["xl/sharedStrings.xml"] = f"<sst>{strings}</sst>"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as changed:
        for name, content in parts.items():
            changed.writestr(name, content)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_is_refused_by_its_limit(tmp_path):
    block = gzip.compress(b"a,m,1\n" * 2**20)
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(f"{HEADER}\n".encode()) + block * 100)
    wide = ",".join(f"c{number}" for number in range(9000))
    (tmp_path / "ragged.csv").write_text(f"{HEADER},{wide}\n" + "a,m\n" * 200_000)
    sparse = ({"question": "a", "model": "m", f"c{number % 9000}": 1} for number in range(30_000))
    (tmp_path / "sparse.jsonl").write_text("\n".join(map(json.dumps, sparse)))
    corners = '<row><c r="A1"><v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    workbook(tmp_path / "corner.xlsx", corners)
    workbook(tmp_path / "rows.xlsx", "<row><c><v>1</v></c></row>" * 2**20)
    used = "".join(f'<row r="{row}"><c t="s"><v>0</v></c></row>' for row in range(1, 50_000))
    workbook(tmp_path / "shared.xlsx", used, f"<si><t>{'x' * 2**20}</t></si>")
    with zipfile.ZipFile(tmp_path / "repeated.ods", "w") as book:
        cell = '<table:table-cell office:value-type="float" table:number-columns-repeated="9000"/>'
        book.writestr(
            "content.xml", f'<table:table-row table:number-rows-repeated="999999">{cell}</table:table-row>'
        )
    same = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), 2**22), ["a"])
    pq.write_table(pa.table({"question": same, "model": same}), tmp_path / "rows.parquet")
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 2 * 2**20

    env = os.environ | {
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "OMP_NUM_THREADS": "1",
    }  # these reserve no memory
    run = subprocess.run(
        [sys.executable, "-c", READ_UNDER_CAPS, tmp_path], capture_output=True, check=True, env=env
    )
    refused = [name for name, said in json.loads(run.stdout).items() if "over the limit of" in said]
    assert sorted(refused) == sorted(path.name for path in tmp_path.iterdir())


def test_an_empty_cell_with_a_style_spans_nothing(tmp_path):
    header = '<row><c r="A1" t="s"><v>0</v></c></row><row><c r="A2"><v>7</v></c></row>'
    workbook(
        tmp_path / "a.xlsx",
        f'{header}<row r="999999"><c r="XFD999999" s="0"/></row>',
        "<si><t>model</t></si>",
    )
    assert read_sheet(tmp_path / "a.xlsx")["model"].tolist() == ["7"]
