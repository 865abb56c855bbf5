"""The manual's Python examples run and print the output that it shows, and its links and anchors resolve.

A page can show output in three ways:
- A `text` or untagged block directly after the example: an excerpt, whose lines must be printed in that order.
- A comment that starts with a digit, sign or bracket, after a `print` call: the exact output of that call.
- A comment that lists names between commas, after an expression that gives a table: the table's columns.
"""

import ast
import io
import re
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```$(?:\s*^```(?:text)?\n(?P<output>.*?)^```$)?", re.MULTILINE | re.DOTALL
)


def read_page(page):
    return page.read_text(encoding="utf-8")


def normalize_whitespace(text):
    return " ".join(text.split())


def run_statement(statement, comment, namespace):
    """Run one statement, check it against its trailing comment, and return its standard output."""
    with redirect_stdout(io.StringIO()) as stdout:
        exec(compile(ast.Module([statement], []), "<example>", "exec"), namespace)
    if isinstance(statement, ast.Expr):
        is_print = ast.unparse(statement).startswith("print(")
        if is_print and re.match(r"[-\d(\[{]", comment):
            assert normalize_whitespace(stdout.getvalue()) == comment
        elif columns := re.fullmatch(r"(\w+(?:, \w+)+)(?:;.*)?", comment):
            table = eval(ast.unparse(statement.value.args[0] if is_print else statement.value), namespace)
            assert list(table.columns) == columns[1].split(", ")
    return stdout.getvalue()


def run_examples(markdown):
    namespace = {"__name__": "example"}
    for example in EXAMPLE.finditer(markdown):
        lines, output = example["code"].splitlines(), ""
        for statement in ast.parse(example["code"]).body:
            comment = lines[statement.end_lineno - 1].partition("  # ")[2]
            output += run_statement(statement, comment, namespace)
        remaining = f" {normalize_whitespace(output)} "
        for line in filter(None, map(normalize_whitespace, (example["output"] or "").splitlines())):
            assert f" {line} " in remaining
            remaining = " " + remaining.partition(f" {line} ")[2]


def list_anchors(markdown):
    """Return the anchors that GitHub generates for the headings; a repeated heading gets a numeric suffix."""
    headings = re.findall(r"^#+ +(.+)$", CODE_BLOCK.sub("", markdown), re.MULTILINE)
    titles = (re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading) for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{index}" if index else slug for slug, count in counts.items() for index in range(count)}


def list_broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", CODE_BLOCK.sub("", read_page(page))):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in list_anchors(read_page(target))):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in read_page(page)], ids=lambda page: page.name)
def test_examples_print_the_documented_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    markdown = read_page(page)
    assert len(EXAMPLE.findall(markdown)) == markdown.count("```python")
    run_examples(markdown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert list_broken_links(page) == []


@pytest.mark.parametrize(
    ("template", "correct", "incorrect"),
    [
        ("```python\nprint('r2 0.75')\nprint('n 32')\n```\n\n```\n{}\n```", "r2  0.75", "r2 0.7"),
        ("```python\nprint('r2 0.75')\nprint('n 32')\n```\n\n```text\n{}\n```", "r2 0.75\nn 32", "n 32\nr2 0.75"),
        ("```python\nprint((100, 10))  # {}\n```", "(100, 10)", "(100, 11)"),
        ("```python\nimport polars\npolars.DataFrame(schema=['a', 'b'])  # {}\n```", "a, b; sorted", "a, c"),
    ],
)
def test_incorrect_output_is_detected(template, correct, incorrect):
    run_examples(template.format(correct))
    with pytest.raises(AssertionError):
        run_examples(template.format(incorrect))


def test_broken_links_are_detected(tmp_path):
    (tmp_path / "other.md").write_text("# `lw.ols`, again\n## Notes\n## Notes\n```sh\n# comment\n```\n")
    valid = ["#title", "other.md", "other.md#lwols-again", "other.md#notes-1"]
    broken = ["#absent", "absent.md", "other.md#title", "other.md#notes-2", "other.md#comment"]
    page = tmp_path / "page.md"
    page.write_text("# Title\n" + " ".join(f"[text]({link})" for link in valid + broken))
    assert list_broken_links(page) == broken
