import subprocess
import sys

import pytest

from capwise.core.errors import CapwiseError
from capwise.core.files import replacing, write_text

KILLED = """
import os, sys
from pathlib import Path
from capwise.core.files import replacing
if sys.argv[2] == "swapping":
    Path.replace = lambda *_: os._exit(9)
with replacing(Path(sys.argv[1])) as scratch:
    scratch.mkdir()
    (scratch / "file").write_text("new")
    if sys.argv[2] == "writing":
        os._exit(9)
"""


@pytest.mark.parametrize("moment", ["writing", "swapping"])
def test_the_next_write_clears_up_after_a_killed_one(tmp_path, moment):
    write_text(tmp_path / "policy" / "file", "old")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "policy", moment]).returncode == 9
    write_text(tmp_path / "other", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "policy"]
    assert (tmp_path / "policy" / "file").read_text() == "old"


def test_a_write_in_progress_is_left_alone(tmp_path):
    with replacing(tmp_path / "slow") as scratch:
        scratch.write_text("kept")
        write_text(tmp_path / "quick", "")
    assert (tmp_path / "slow").read_text() == "kept"


def test_a_failed_write_names_the_path_and_keeps_what_was_there(tmp_path):
    write_text(tmp_path / "a", "old")
    with (
        pytest.raises(CapwiseError, match=f"Cannot write {tmp_path / 'a'}: No space"),
        replacing(tmp_path / "a"),
    ):
        raise OSError(28, "Error writing bytes to file")
    with pytest.raises(CapwiseError, match="a file is where a folder should be"):
        write_text(tmp_path / "a" / "b", "")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


@pytest.mark.parametrize(
    ("modes", "file_mode", "folder_mode"),
    [([0o644], 0o644, 0o755), ([0o644, 0o600], 0o600, 0o700), ([0o640, 0o444], 0o640, 0o750)],
)
def test_an_output_is_no_more_open_than_its_inputs(tmp_path, modes, file_mode, folder_mode):
    (logs := tmp_path / "logs").mkdir()
    logs.chmod(0o755)
    for mode in modes:
        (logs / str(mode)).touch()
        (logs / str(mode)).chmod(mode)
    for inputs in ([logs], list(logs.iterdir())):
        out = tmp_path / f"out-{inputs[0].name}"
        with replacing(out, inputs=inputs) as scratch:
            scratch.mkdir()
            scratch.chmod(0o755)
            (scratch / "table").touch()
            (scratch / "table").chmod(0o644)
        assert [path.stat().st_mode & 0o777 for path in (out / "table", out)] == [file_mode, folder_mode]


def test_a_private_file_stays_private_when_it_is_written_again(tmp_path):
    (tmp_path / "a").touch(0o600)
    write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
