"""Error messages in command-line syntax."""

import ast
import builtins
import re
from pathlib import Path

import pytest

import leastwise as lw
from leastwise.cli import FLAG_NAMES
from leastwise.cli.messages import format_error
from leastwise.cli.models import MODELS
from leastwise.errors import LeastwiseError, ModelFunction, Option, PythonHint

PYTHON_SYNTAX = re.compile(rf"\b(?:{'|'.join(FLAG_NAMES)})=|\blw\.(?:{'|'.join(MODELS)})\b(?!\()")


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (Option("lags"), "--lags"),
        (Option("firth", True), "--firth"),
        (Option("standardize", False), "--no-standardize"),
        (Option("se", "HAC"), "--se HAC"),
        (Option("l1_ratio", 0.5), "--l1-ratio 0.5"),
        (Option("header", 1), "--header 1"),
        (Option("correction", None), "--correction none"),
        (Option("error_sd", {"x": 0.5, "a b": 2}), "--error-sd x=0.5 --error-sd 'a b=2'"),
        (Option("cluster", ["a", "b"]), "--cluster a --cluster b"),
        (Option("decimal", "."), "--decimal '.'"),
        (Option("text", "Bob's ($)"), r"--text 'Bob'\''s ($)'"),
        (Option("missing", "-x"), "--missing=-x"),
        (Option("missing", []), "--missing ''"),
        (Option("df", 3), "df=3"),
        (ModelFunction("mixed"), "--model mixed"),
        (ModelFunction("path"), "lw.path"),
        (PythonHint("Use lw.read."), ""),
        ("the level cv=3 of lw.ols", "the level cv=3 of lw.ols"),
    ],
    ids=str,
)
def test_message_part_in_command_line_syntax(part, expected):
    assert format_error(LeastwiseError(t"<{part}>"), FLAG_NAMES) == f"<{expected}>"


def test_a_file_error_names_the_flag_and_no_python_function(tmp_path):
    (path := tmp_path / "t.csv").write_text("x;y\n1,234;1\n2,500;2\n3,125;4\n")
    with pytest.raises(LeastwiseError) as caught:
        lw.ols("y ~ x", path)
    message = format_error(caught.value, FLAG_NAMES)
    assert "--decimal ','" in message
    assert not re.search(r"decimal=|lw\.", message)


def iter_literals(node):
    """Yield the string literals under `node`, except those in a `PythonHint`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    elif not (isinstance(node, ast.Call) and ast.unparse(node.func) == "PythonHint"):
        for child in ast.iter_child_nodes(node):
            yield from iter_literals(child)


def is_project_error(name):
    return name.endswith("Error") and not hasattr(builtins, name)


def find_python_syntax(source):
    """Return (line, text) for each literal in an error's message that spells an option or a model in Python syntax."""
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    errors = [call for call in calls if is_project_error(ast.unparse(call.func))]
    literals = [literal for error in errors for literal in iter_literals(error)]
    return [(literal.lineno, match[0]) for literal in literals if (match := PYTHON_SYNTAX.search(literal.value))]


def test_the_scan_detects_python_syntax():
    assert find_python_syntax('LeastwiseError(f"cv={cv} is invalid.")') == [(1, "cv=")]
    assert find_python_syntax('LeastwiseError(t"Use lw.mixed.")') == [(1, "lw.mixed")]
    assert find_python_syntax("""LeastwiseError(t"{Option('cv', 5)} {PythonHint('lw.ols')}")""") == []


def test_error_messages_name_options_and_models_with_message_parts():
    violations = [
        f"{path}:{line}: {text}"
        for path in Path(lw.__file__).parent.rglob("*.py")
        for line, text in find_python_syntax(path.read_text(encoding="utf-8"))
    ]
    assert not violations, "Use a t-string with Option or ModelFunction:\n" + "\n".join(violations)
