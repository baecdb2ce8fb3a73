import pandas as pd
import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from tests.outcomes.logs import LOGS, rows


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    frame = pd.read_csv(LOGS / "openai-columns.csv")
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Notes": ["Run in May"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Log", index=False, startrow=2, startcol=1)
        book.sheets["Log"]["A1"] = "Results"
    pd.testing.assert_frame_equal(read_log(tmp_path).frame(), read_log(LOGS / "openai-columns.csv").frame())


def test_an_error_names_the_row_that_the_spreadsheet_shows(tmp_path):
    rows({}, {"correct": "perhaps"}).to_excel(tmp_path / "log.xlsx", startrow=3)
    with pytest.raises(CapwiseError, match="row 6, column 'correct'"):
        read_log(tmp_path / "log.xlsx")


def test_a_second_sheet_of_outcomes_is_not_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        for model in ("small", "large"):
            rows({"model": model}).to_excel(book, sheet_name=model)
    with pytest.raises(CapwiseError, match="a table on each of small and large"):
        read_log(tmp_path / "log.xlsx")
