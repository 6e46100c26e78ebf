"""Prints docs/api.md, from the signatures and docstrings of the public names.

It reads the source, since what Python prints for an annotation differs between its versions.
"""

import ast
import inspect
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import griffe

MODULES = [
    "loopchart",
    "loopchart.engine",
    "loopchart.machines.auto",
    "loopchart.machines.goal",
    "loopchart.machines.validator",
    "loopchart.machines.graph",
    "loopchart.machines.turns",
    "loopchart.audit",
    "loopchart.workflow",
    "loopchart.testing",
]
INTRODUCTION = """\
# Python API

This page lists the public names, each under the shortest path that imports it. `make docs` writes
it from the docstrings, so edit those and not this page. [Temporal](temporal.md),
[Pydantic AI](pydantic-ai.md), [OpenTelemetry](opentelemetry.md) and [comparisons](compare.md)
describe their own names.
"""
WIDTH = 88
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@cache
def source_of(module):
    return ast.parse(Path(sys.modules[module].__file__).read_text())


def definition(value):
    """The last of that name, which comes after any overloads."""
    body = source_of(value.__module__).body
    return [node for node in body if getattr(node, "name", None) == value.__name__][-1]


def bracketed(start, items, end=""):
    line = f"{start}({', '.join(items)}){end}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([f"{start}(", *(f"    {item}," for item in items), f"){end}"])


def parameter(name, annotation, default):
    typed = name + (f": {ast.unparse(annotation)}" if annotation else "")
    return typed + (f" = {ast.unparse(default)}" if default else "")


def parameters(function):
    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    pairs = zip([*positional, *args.kwonlyargs], [*defaults, *args.kw_defaults], strict=True)
    items = [parameter(arg.arg, arg.annotation, default) for arg, default in pairs]
    if args.vararg or args.kwonlyargs:
        star = args.vararg and parameter(args.vararg.arg, args.vararg.annotation, None)
        items.insert(len(positional), f"*{star or ''}")
    if args.kwarg:
        items.append(parameter(f"**{args.kwarg.arg}", args.kwarg.annotation, None))
    return [item for item in items if item not in ("self", "cls")]


def signature(function):
    returns = ast.unparse(function.returns) if function.returns else "None"
    if any("property" in ast.unparse(each) for each in function.decorator_list):
        return f"{function.name}: {returns}"
    start = "async " * isinstance(function, ast.AsyncFunctionDef) + function.name
    return bracketed(start, parameters(function), f" -> {returns}")


def field(node):
    """As a caller sees it, without the validators and converters of attrs."""
    default = node.value
    if isinstance(default, ast.Call) and ast.unparse(default.func).endswith("field"):
        given = {each.arg: each.value for each in default.keywords}
        default = given.get("default") or (
            "factory" in given and ast.Call(given["factory"], [], [])
        )
    return parameter(node.target.id, node.annotation, default)


def prose(docstring):
    blocks = []
    for section in griffe.Docstring(docstring or "").parse("google", warnings=False):
        if isinstance(section.value, str):
            blocks.append(section.value)
        elif section.kind == "admonition":
            blocks.append(f"{section.title}: {section.value.description}")
        else:
            verb = f"{section.kind.value.title()} " * (section.kind in ("raises", "returns"))
            for item in section.value:
                name = getattr(item, "name", None) or item.annotation
                label = verb + (f"`{name}`" if name else "")
                blocks.append(f"- {label.strip()}: {' '.join(item.description.split())}")
    return "\n\n".join(blocks).replace("\n\n- ", "\n- ").replace("\n- ", "\n\n- ", 1)


def code(text):
    """Marked `py`, since the tests run the blocks that are marked `python`."""
    return f"```py\n{text}\n```"


def describe_class(cls, public):
    """With what it inherits from bases that have no entry of their own."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith("loopchart")]
    bases = [each for each in ours[1:] if id(each) in public]
    own = [each for each in ours if not any(issubclass(base, each) for base in bases)]
    fields, methods = {}, {}
    for node in (node for each in reversed(own) for node in definition(each).body):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith(("_", "chart")):
            if not (bases and "ClassVar" in ast.unparse(node.annotation)):
                fields[node.target.id] = field(node)
        elif isinstance(node, ast.Assign) and hasattr(cls, "__members__"):
            fields[node.targets[0].id] = ast.unparse(node)
        elif isinstance(node, FUNCTIONS):
            methods[node.name] = node
    order = [each.name for each in getattr(cls, "__attrs_attrs__", ()) if not each.kw_only]
    names = sorted(fields, key=lambda name: order.index(name) if name in order else len(order))
    heading = f"class {cls.__name__}" + (f"({bases[0].__name__})" if bases else "")
    lines = [heading + ":" * bool(fields), *(f"    {fields[name]}" for name in names)]
    if order and any(each.kw_only for each in cls.__attrs_attrs__):
        lines.insert(1 + len(fields.keys() & order), "    # the rest are given by keyword")
    if "__init__" in methods:
        lines += ["", bracketed(cls.__name__, parameters(methods["__init__"]))]
    yield code("\n".join(lines))
    for each in own:
        text = prose(ast.get_docstring(definition(each)))
        yield text if each is cls else text[text.find("\n- ") :] * ("\n- " in text)
    for name, method in methods.items():
        if not name.startswith("_") and not any(hasattr(base, name) for base in bases):
            yield f"#### `{cls.__name__}.{name}`"
            yield code(signature(method))
            yield prose(ast.get_docstring(method))


def describe(name, value, public):
    yield f"### `{name}`"
    if not getattr(value, "__module__", "").startswith("loopchart"):
        simple = isinstance(value, int | str) and len(repr(value)) < WIDTH
        yield code(f"{name} = {value!r}") if simple else "A constant, or an alias of a type."
    elif inspect.isclass(value):
        yield from describe_class(value, public)
    elif inspect.isfunction(value):
        yield code(signature(definition(value)))
        yield prose(ast.get_docstring(definition(value)))
    else:
        yield f"A `{type(value).__name__}`."


def page():
    public = {}
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__, key=str.lower):
            public.setdefault(id(value := getattr(module, name)), (module, name, value))
    blocks = [INTRODUCTION]
    for module in map(import_module, MODULES):
        entries = [(name, value) for home, name, value in public.values() if home is module]
        blocks += [f"## `{module.__name__}`", prose(module.__doc__)]
        blocks.append("It exports " + ", ".join(f"`{name}`" for name, _ in entries) + ".")
        for name, value in entries:
            blocks += describe(name, value, public)
    return "\n\n".join(block.strip() for block in blocks if block.strip()) + "\n"


if __name__ == "__main__":
    sys.stdout.write(page())
