import csv
import gzip
import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from capwise.readers import cells, streams
from capwise.readers.sheets import read_sheet

HEADER = ["question_id", "question", "model", "correct", "output_tokens", "cost_usd", "response", "factor"]
ROWS = [
    ["007", "NA", "small", "true", "1200", "0.15", "None", "1.5"],
    ["7", 'Say "hi", twice;\nthen\tstop', "small", "false", "30", "1.25", "你好 👋", "2"],
    ["008", "Café?", "small", "true", "4", "0", "x" * 200_000, "3"],
]


def saved(header=HEADER, rows=ROWS, above=(), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([*above, header, *rows])
    return text.getvalue()


def respelt(**changes):
    return [[changes.get(name, str)(cell) for name, cell in zip(HEADER, row, strict=True)] for row in ROWS]


def comma(number):
    return number.replace(".", ",")


UNTIDY = {
    "bom.csv": "\ufeff" + saved(),
    "crlf.csv": saved().replace("\n", "\r\n"),
    "cr.csv": saved().replace("\n", "\r"),
    "semicolons.csv": saved(rows=respelt(cost_usd=comma, factor=comma), delimiter=";"),
    "tabs.tsv": saved(delimiter="\t"),
    "tabs.txt": saved(delimiter="\t"),
    "QUOTED.CSV": saved(quoting=csv.QUOTE_ALL),
    "headers.csv": saved([f" {name.replace('_', ' ').title()} " for name in HEADER]),
    "camel.csv": saved([name.replace("_t", "T") for name in HEADER]),
    "title.csv": saved(above=[["Results, by model", "May"], [], ["", ""]]),
    "excel.csv": "sep=;\n" + saved(delimiter=";"),
    "empty-rows.csv": saved(rows=[[], ROWS[0], [""] * 8, [" "], *ROWS[1:], []]),
    "joined.csv": saved(rows=[ROWS[0], HEADER, *ROWS[1:]]),
    "index.csv": saved(["", *HEADER, ""], [[at, *row, ""] for at, row in enumerate(ROWS)]),
    "yes.csv": saved(rows=respelt(correct={"true": "Yes", "false": "NO"}.get)),
    "ones.csv": saved(rows=respelt(correct={"true": "1", "false": "0.0"}.get)),
    "dollars.csv": saved(rows=respelt(cost_usd="${}".format, output_tokens=lambda n: f"{int(n):,}")),
    "padded.csv": saved(rows=respelt(model=" {} ".format, output_tokens=" {} ".format)),
    "accents.csv": saved().replace("é", "e\u0301"),
    "packed.csv.gz": saved(),
}


def write(folder, name, text):
    data = text if isinstance(text, bytes) else text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith("csv.gz") else data)
    return folder / name


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read_log(write(tmp_path_factory.mktemp("clean"), "log.csv", saved()))


def test_text_stays_text(clean):
    assert clean.table["question_id"].tolist() == ["007", "7", "008"]
    assert clean.table["question"].tolist() == [row[1] for row in ROWS]
    assert clean.column("response").tolist() == [row[6] for row in ROWS]
    assert clean.column("factor").tolist() == [1.5, 2, 3]


@pytest.mark.parametrize("name", UNTIDY)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, clean, name):
    log = read_log(write(tmp_path, name, UNTIDY[name]))
    pd.testing.assert_frame_equal(log.frame(), clean.frame())
    assert log.digest == clean.digest


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.gz", "log.json", "log.parquet"])
def test_every_format_and_order_gives_the_same_log(tmp_path, clean, name):
    frame = clean.frame()[[*HEADER]][::-1]
    if name.endswith("parquet"):
        frame.to_parquet(tmp_path / name)
    else:
        frame.to_json(tmp_path / name, orient="records", lines="jsonl" in name)
    log = read_log(tmp_path / name)
    assert log.digest == clean.digest
    assert log.column("response").tolist()[::-1] == clean.column("response").tolist()
    assert log.column("factor").tolist() == [3, 2, 1.5]


TOP = "question,model,correct\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", (TOP + "Café,m,1").encode("cp1252"), r"a\.csv is not UTF-8"),
        ("a.csv", (TOP + "a,m,1").encode("utf-16"), "not UTF-8"),
        ("a.csv", (TOP + "a,m,1").encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "", "has no rows"),
        ("a.csv", TOP, "has no rows"),
        ("a.csv", "question,correct\na,1", "no column 'model' .it has: question and correct"),
        ("a.csv", "question,model,Model\na,m,n", "2 columns named 'model'"),
        ("a.csv", "Title\n\nquestion,model,Correct\na,m,1\n\nb,m,maybe", r"a\.csv, row 6, column 'Correct'"),
        ("a.csv", TOP + "a,m,7", "row 2, column 'correct': '7' is not a score from 0 to 1"),
        ("a.csv", TOP + "a,m,1\n ,m,1", "row 3, column 'question' is empty"),
        ("a.csv", TOP + "a, b,m,1", "row 2 has 4 cells under a header of 3"),
        ("a.csv", TOP + 'a,m,1\n"b,m,1\nc,m,1', "row 3 has a quote that is not closed"),
        ("a.csv", "question,model,max_tokens\na,m,0", "'max_tokens': '0' must be a number from 1 up"),
        ("a.csv", "question;model;reference\na;m;3,142", "'3,142' could be thousands or a decimal"),
        ("a.csv", TOP.strip() + ",c" * 10_000, "limit of 10,000 columns"),
        ("a.jsonl", '{"question": "a", "model": "m"}\n\n{"quest', "line 3 is not valid JSON"),
        ("a.jsonl", '{"question": "a", "model": "m"}\n7', "line 2 is not a JSON object"),
        ("a.jsonl", '{"a":' * 151 + "1" + "}" * 151, "limit of 150 levels"),
        ("a.json", "[" * 100_000, "limit of 150 levels"),
        ("a.jsonl.gz", gzip.compress(b'{"question": "a"}')[:-9], "not a whole gzip file"),
        ("a.parquet", TOP, "damaged or not Parquet"),
        ("a.xlsx", "PK", "damaged or not a workbook"),
        ("a.pkl", "", "pickle"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_input_is_named(tmp_path, name, content, cause):
    with pytest.raises(CapwiseError, match=cause):
        read_log(write(tmp_path, name, content))


@pytest.mark.parametrize("column", ["question", "model"])
def test_parquet_whose_text_is_not_utf8_is_refused(tmp_path, column):
    table = {"question": ["a"], "model": ["m"], column: pa.array([b"Caf\xe9"]).view(pa.string())}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    with pytest.raises(CapwiseError, match="damaged or not Parquet"):
        read_log(tmp_path / "a.parquet")


def test_a_line_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE_CHARS", 2**20)
    with pytest.raises(CapwiseError, match="line 2 is over the limit of 1 MiB"):
        read_log(write(tmp_path, "a.csv.gz", TOP + "x" * 2**21))


def test_a_single_column_may_hold_commas(tmp_path):
    sheet = read_sheet(write(tmp_path, "q.csv", 'Question\nOne, two; three?\n"Four, five?"\n'), ["question"])
    assert sheet["question"].tolist() == ["One, two; three?", "Four, five?"]


@given(
    texts=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), max_size=20), max_size=8),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv(tmp_path_factory, texts, delimiter):
    content = saved(["question", "model", "response"], [["q", "m", t] for t in texts], delimiter=delimiter)
    sheet = read_sheet(write(tmp_path_factory.mktemp("any"), "a.csv", content), ["question", "model"])
    read = cells.texts(sheet, "response").fillna("")
    assert [text.lstrip(" ") for text in read] == [text.lstrip(" ") for text in texts]
