import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rich.table import Table
from rich.text import Text

from vlssl.runtime.console import say, track, warn
from vlssl.runtime.quoting import shell_words, visible

NAME = "a\x1b]0;title\x07\x9b2J\r\u202eb"
SHOWN = r"a\x1b]0;title\x07\x9b2J\r\u202eb"


def test_ordinary_text_is_left_alone():
    text = "Vögel\t猫 [red] C:\\new\nپرنده\u200cها"
    assert visible(text) == text


def test_messages_tables_and_bars_show_escape_codes_as_text(capsys, monkeypatch):
    table = Table("a heading that is wider than the cells")
    table.add_row(NAME)
    table.add_row(Text("b\x1b[2J", "italic"))
    say(NAME)
    say(table)
    warn(NAME)
    out, err = capsys.readouterr()
    assert out.count(SHOWN) == 2 and r"b\x1b[2J" in out and SHOWN in err and "\x1b" not in out + err
    monkeypatch.setenv("FORCE_COLOR", "1")
    list(track([1], "c\x1b]0;"))
    assert r"c\x1b]0;" in capsys.readouterr().err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_printed_predictions_hold_escape_codes_only_in_a_pipe(
    cli, fitted, flawed_photos, tmp_path, capsys, monkeypatch, is_terminal
):
    file = shutil.copy(min((flawed_photos / "test/red").iterdir()), tmp_path / f"{NAME}.png")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    cli("predict", fitted, file)
    assert (SHOWN if is_terminal else NAME) in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_back_every_word():
    words = ["plain", "my photos", "it's", "$HOME;`a`", "", "猫", f"{NAME}'\\f", "a\nb\tc", "caf\udce9"]
    command = shell_words("printf", r"%s\0", *words, Path("-o"))
    assert command.isprintable()
    printed = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout
    assert os.fsdecode(printed).split("\0")[:-1] == [*words, "./-o"]


def test_windows_gets_double_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_words("fit", r"C:\a\b", r"C:\my photos", "a&b") == r'fit C:\a\b "C:\my photos" "a&b"'
