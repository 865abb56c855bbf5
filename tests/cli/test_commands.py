"""The manual's command lines, the help pages, and the standard streams."""

import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from argparse import ArgumentParser
from pathlib import Path

import pytest
from helpers import run_cli

import leastwise as lw
from leastwise.cli import COMMANDS, build_parser
from leastwise.cli.models import MODELS

DOCS = Path(__file__).parents[2] / "docs"
PROGRAM = [sys.executable, "-m", "leastwise.cli"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell and file descriptors")


def read_code_blocks(page, language):
    matches = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return "".join(code for kind, code in matches if kind == language)


@posix_only
def test_the_examples_of_the_command_line_page_run(tmp_path):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    script = ["bash", "-e", "-o", "pipefail", "-c", read_code_blocks(DOCS / "command-line.md", "sh")]
    process = subprocess.run(script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "exit code 1" in process.stdout
    assert float(process.stdout.split()[-1]) == pytest.approx(0.7528, abs=5e-5)  # R's lm
    assert {"cars.html", "best.json", "predicted.csv"} <= {file.name for file in tmp_path.iterdir()}


def test_the_other_pages_use_only_flags_that_exist():
    lines = [line for page in DOCS.glob("*.md") for line in read_code_blocks(page, "sh").splitlines()]
    calls = [shlex.split(line) for line in lines if line.startswith("leastwise ")]
    assert {call[1] for call in calls} == COMMANDS.keys()
    for _, *argv in calls:
        unknown = build_parser().parse_known_args(argv)[1]
        assert not [argument for argument in unknown if argument.startswith("--")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_option(command):
    text = run_cli(command, "--help").stdout
    assert re.match(rf"usage: leastwise {command} .*(FILE|MODEL.json).* \[OPTIONS\]\n", text)
    COMMANDS[command].add_arguments(parser := ArgumentParser())
    assert all(action.help and (action.metavar or action.option_strings[0]) in text for action in parser._actions)
    takes_model_flags = command in ("fit", "check", "means", "contrasts", "slopes", "hypothesis")
    assert ("--l1-ratio" in text) == takes_model_flags
    assert ("--scheduler" in text) == (takes_model_flags or command in ("compare", "evaluate"))


@pytest.mark.parametrize("name", MODELS)
def test_each_model_name_maps_to_the_public_function(name):
    assert {"glm": "fit_glm"}.get(name, name) in lw.__all__


def test_parsing_arguments_imports_no_numerical_library():
    code = "import sys, leastwise.cli as cli; cli.build_parser(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "scipy", "polars"} & set(modules)


@posix_only
def test_a_file_on_standard_input_is_not_replaced(tmp_path):
    (data := tmp_path / "t.csv").write_text(text := "x,y\n1,2\n2,3\n3,5\n")
    with data.open() as file:
        process = subprocess.run([*PROGRAM, "fit", "-", "y ~ x", "--save", data], stdin=file, capture_output=True)
    assert (process.returncode, data.read_text()) == (2, text)


@pytest.fixture
def directory(tmp_path):
    lw.ols("y ~ x", {"x": [1, 2, 3], "y": [2, 3, 5]}).save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    return tmp_path


def run_in_shell(command, directory):
    return subprocess.run(f"{shlex.join(PROGRAM)} {command}", shell=True, cwd=directory, capture_output=True, text=True)


@posix_only
def test_closed_stdout_discards_the_output_and_files_are_still_written(directory):
    for command in ("fit t.csv 'y ~ x' --save new.json", "predict new.json t.csv", "--help"):
        process = run_in_shell(f"{command} >&-", directory)
        assert (process.returncode, process.stderr) == (0, "")
    assert lw.load(directory / "new.json").coef["x"] == pytest.approx(1.5)


@posix_only
@pytest.mark.parametrize("command", ["fit - 'y ~ x' <&-", "fit absent.csv 'y ~ x' 2>&-"])
def test_closed_stdin_or_stderr_keeps_the_error_exit_code(directory, command):
    process = run_in_shell(command, directory)
    assert (process.returncode, process.stdout) == (2, "")
    assert "Traceback" not in process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_failed_write_to_stdout_is_a_one_line_error(directory):
    process = run_in_shell("fit t.csv 'y ~ x' >/dev/full", directory)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)


@posix_only
def test_a_pipe_without_a_reader_exits_with_141(directory):
    argv = ["fit", "t.csv", "y ~ x"]
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run([*PROGRAM, *argv], cwd=directory, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (141, b"")


@posix_only
def test_a_pipe_closed_during_predict_terminates_it_with_sigpipe(directory):
    (directory / "t.csv").write_text("x\n" + "1.5\n" * 100_000)
    command = [*PROGRAM, "predict", "m.json", "t.csv"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x,prediction\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGPIPE)
