"""The notice codes that the source constructs are exactly those that the presentation layer has templates for."""

import ast
from fnmatch import filter as filter_by_pattern
from functools import cache
from pathlib import Path

import pytest

import leastwise as lw
from leastwise.effects.reliability import _FIDELITY_CHECKS
from leastwise.presentation import notices
from leastwise.presentation.diagnostics import findings
from leastwise.presentation.explanations import reliability

# `format_finding` has a branch for the last two, whose sentences depend on the fit.
TEMPLATE_CODES = [*notices.TEMPLATES, *reliability._TEMPLATES, *findings._TEMPLATES, "handled", "surrogate_fit"]
# The index of the code among the arguments of `Notice` and of each function that forwards a code to it.
CODE_INDICES = {"Notice": 0, "add_notice": 0, "_exclude_column": 1}


def resolve_strings(expression, module):
    """Yield the strings that `expression` may evaluate to, with `*` for each field of an f-string."""
    match expression:
        case ast.Constant(str(text)):
            yield text
        case ast.JoinedStr(parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "*" for part in parts)
        case ast.IfExp(_, if_true, if_false):
            yield from resolve_strings(if_true, module)
            yield from resolve_strings(if_false, module)
        case ast.Name(name):
            for node in ast.walk(module):
                match node:
                    case ast.Assign([ast.Name(target)], value) if target == name:
                        yield from resolve_strings(value, module)
                    case ast.comprehension(ast.Tuple([ast.Name(target), ast.Name("mask")])) if target == name:
                        yield from list_mask_keys(module)
                    case ast.comprehension(ast.Tuple([ast.Name(target), _])) if target == name:
                        yield from list_dict_keys(module)


def list_dict_keys(module):
    """Return the keys of the dict literals in `module` that map codes to lists of names."""
    items = [*zip(node.keys, node.values, strict=True) for node in ast.walk(module) if isinstance(node, ast.Dict)]
    return [key.value for key, value in items if isinstance(value, ast.ListComp | ast.Call) and key.value != "names"]


def list_mask_keys(module):
    """Yield the codes that `module` maps to masks of rows, in dict literals or by assignment to `masks`."""
    for node in ast.walk(module):
        match node:
            case ast.Assign([ast.Name("masks")], ast.Dict(keys)) | ast.Return(ast.Dict(keys)):
                yield from (code for key in keys for code in resolve_strings(key, module))
            case ast.Subscript(ast.Name("masks"), key):
                yield from resolve_strings(key, module)


def list_constructed_codes(source):
    module, codes = ast.parse(source), set()
    for node in ast.walk(module):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments) if name in CODE_INDICES:
                codes.update(resolve_strings(arguments[CODE_INDICES[name]], module))
    return codes


@cache
def scan_package():
    paths = Path(lw.__file__).parent.rglob("*.py")
    return {*list_constructed_codes(path.read_text(encoding="utf-8")) for path in paths}


def test_every_constructed_code_has_a_template():
    assert {pattern for pattern in scan_package() if not filter_by_pattern(TEMPLATE_CODES, pattern)} == set()


def test_every_template_is_used():
    used = {*filter_by_pattern(TEMPLATE_CODES, pattern) for pattern in scan_package()}
    assert set(TEMPLATE_CODES) - used == {"verbatim"}  # the version 1 migration writes it as JSON, not as a `Notice`


def test_no_code_has_two_templates():
    codes = [*module.TEMPLATES for module in notices._MODULES]
    assert len(codes) == len(set(codes))


def test_every_fidelity_check_has_a_violation_template():
    assert set(filter_by_pattern(TEMPLATE_CODES, "*_violated")) == {f"{name}_violated" for name in _FIDELITY_CHECKS}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Notice('a', {'b': 'c'})", {"a"}),
        ("log.add_notice('a' if flag else 'b', column='c')", {"a", "b"}),
        ("code = 'a' if flag else 'b'; other = 'c'; Notice(code)", {"a", "b"}),
        ("Notice(f'{name}_violated')", {"*_violated"}),
        ("by_code = {'a': list(x)}; [Notice(code) for code, names in by_code.items()]", {"a"}),
    ],
)
def test_scan_resolves_each_form_of_code(source, expected):
    assert list_constructed_codes(source) == expected
