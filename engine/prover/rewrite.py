"""Makes a copy of a rule that hands each of its operations to the interpreter.

Python lets a stand-in see `<` and `+`, but not `is`, `type()`, an f-string or a function written
in C. In the copy those are calls, so that nothing can happen to a stand-in unseen.
"""

import ast
from collections.abc import Iterable
from copy import deepcopy
from types import CodeType
from typing import Any

from loopchart.engine.prover.source import SourceFile, codes_in, source_file

INTERPRETER = "__interpreter__"
"""The copy's one further free variable."""
COPY = "<proof>"
"""The file name of every copy."""
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)
_LEAVES = (ast.Return, ast.Raise, ast.Break, ast.Continue, ast.Match, ast.Delete, *_SUSPENDS)
_BINDS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_DISPLAYS = (ast.List, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)
_TESTS = {ast.Is: "same", ast.IsNot: "same", ast.In: "within", ast.NotIn: "within"}


_copies: dict[tuple[str, CodeType], CodeType | None] = {}


def rewritten(code: CodeType, names: dict[str, Any]) -> CodeType | None:
    """None if its source is not to be had, or is no longer what it was compiled from."""
    if (key := (code.co_filename, code)) not in _copies:
        _copies[key] = _rewrite(code, source_file(code.co_filename, names))
    return _copies[key]


def _rewrite(code: CodeType, file: SourceFile) -> CodeType | None:
    if (node := deepcopy(file.function(code))) is None:
        return None
    own = {name for each in codes_in(code) for name in (*each.co_varnames, *each.co_cellvars)}
    body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    free = ", ".join((INTERPRETER, *code.co_freevars))
    tree: Any = ast.parse(f"def outer({free}):\n def __rule__(): pass")
    function = tree.body[0].body[0]
    function.args, function.body = node.args, body
    _Rewriter(code, function, file.variables - own).generic_visit(function)
    for each in ast.walk(tree):  # errors in a copy are never shown, so it needs no positions
        if "lineno" in each._attributes:
            each.lineno = each.end_lineno = each.col_offset = each.end_col_offset = 1  # type: ignore[attr-defined]
    copies = codes_in(compile(tree, COPY, "exec", dont_inherit=True))
    return next(each for each in copies if each.co_name == "__rule__")


def _hook(name: str, *args: Any) -> ast.Call:
    values = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in args]
    return ast.Call(ast.Attribute(_load(INTERPRETER), name, ast.Load()), values, [])  # type: ignore[arg-type]


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: Any) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _lambda(names: Iterable[str], body: Any) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(n) for n in names], None, [], [], None, []), body)


def _refused(statement: ast.stmt, why: str) -> list[ast.stmt]:
    """The statement is never reached, but stays for the names that it binds."""
    return [ast.Expr(_hook("refuse", why)), statement]


def _pattern(target: ast.AST) -> Any:
    """The shape of `a, (b, c)` as nested tuples."""
    items = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    return tuple(map(_pattern, items)) if ast.Starred not in map(type, items) else ()


def _has(node: ast.AST, kinds: Any) -> bool:
    return any(isinstance(each, kinds) for each in ast.walk(node))


def _needs_frame(node: ast.AST) -> bool:
    """Whether an expression would mean something else in a lambda."""
    return any(
        isinstance(each, _SUSPENDS) or getattr(each, "id", None) == "super"
        for each in ast.walk(node)
    )


def _is(name: str, value: object, negated: bool = False) -> ast.Compare:
    return ast.Compare(_load(name), [ast.IsNot() if negated else ast.Is()], [ast.Constant(value)])  # type: ignore[arg-type]


class _Rewriter(ast.NodeTransformer):
    """Each hook is the method of that name of the interpreter."""

    def __init__(self, code: CodeType, function: ast.AST, variables: frozenset[str]) -> None:
        self._file, self._variables, self._count = code.co_filename, variables, 0
        self._place = f"{code.co_name}:{code.co_firstlineno}"
        self._built_here = _built_in_place(function)

    def _site(self) -> str:
        self._count += 1
        return f"{self._file}:{self._place}:{self._count}"

    # Values

    def visit_Name(self, node: ast.Name) -> Any:
        is_variable = node.id in self._variables
        if is_variable and type(node.ctx) is not ast.Load:
            return ast.Name("__discarded__", node.ctx)
        return _hook("outside", node.id) if is_variable else node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        node.names = [name for name in node.names if name not in self._variables]
        return [node, ast.Expr(_hook("changing", None))] if node.names else ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_arg(self, node: ast.arg) -> Any:
        return ast.arg(node.arg)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if type(node.ctx) is ast.Load:
            return _hook("get", owner, node.attr)
        return ast.Attribute(_hook("writable", owner), node.attr, node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.visit(node.value), self.visit(node.slice)
        if type(node.ctx) is ast.Load:
            return _hook("item", owner, key)
        return ast.Subscript(_hook("writable", owner), _hook("key", key), node.ctx)

    def visit_Slice(self, node: ast.Slice) -> Any:
        ends = (node.lower, node.upper, node.step)
        return _hook("slice", *(each and self.visit(each) for each in ends))

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            return node
        self.generic_visit(node)
        call = _hook("call", node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            sides = [node.left, *node.comparators]
            links = zip(sides, node.ops, sides[1:], strict=False)
            if not any(type(each) in _TESTS for each in node.ops):
                return self.generic_visit(node)
            return self.visit(
                ast.BoolOp(ast.And(), [ast.Compare(deepcopy(a), [op], [b]) for a, op, b in links])
            )
        self.generic_visit(node)
        if (kind := type(node.ops[0])) not in _TESTS:
            return node
        test = _hook(_TESTS[kind], node.left, node.comparators[0])
        return _hook("negated", test) if kind in (ast.IsNot, ast.NotIn) else test

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _hook("negated", node.operand) if type(node.op) is ast.Not else node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        return _hook("modulo", node.left, node.right) if type(node.op) is ast.Mod else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        values: list[Any] = []

        def take_values(text: Any) -> None:
            for part in text.values:
                if isinstance(part, ast.FormattedValue):
                    values.append(self.visit(part.value))
                    part.value = _load(f"_{len(values) - 1}")
                    if part.format_spec is not None:
                        take_values(part.format_spec)

        take_values(node)
        names = (f"_{number}" for number in range(len(values)))
        has_words = any(isinstance(part, ast.Constant) and part.value for part in node.values)
        return _hook("text", self._site(), has_words, _lambda(names, node), *values)

    def visit_List(self, node: ast.List | ast.Tuple) -> Any:
        self.generic_visit(node)
        if type(node.ctx) is not ast.Load or ast.Starred not in map(type, node.elts):
            return node
        parts = (e.value if type(e) is ast.Starred else ast.List([e], node.ctx) for e in node.elts)
        return _hook("spread", type(node) is ast.Tuple, *parts)

    visit_Tuple = visit_List

    def visit_ListComp(self, node: Any) -> Any:
        needs_frame = _needs_frame(node)
        self.generic_visit(node)
        if needs_frame:
            return node
        site, first = self._site(), node.generators[0]
        iterable, first.iter = first.iter, _load("__items__")
        first.ifs = [_hook("keeps", site, test) for test in first.ifs]
        return _hook("each", site, _lambda(["__items__"], node), iterable, _pattern(first.target))

    visit_GeneratorExp = visit_ListComp

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        return _hook("hashed", False, self.visit(ast.ListComp(node.elt, node.generators)))

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        pair = ast.Tuple([node.key, node.value], ast.Load())
        return _hook("hashed", True, self.visit(ast.ListComp(pair, node.generators)))

    def visit_Set(self, node: ast.Set) -> Any:
        return _hook("hashed", False, self.visit(ast.List(node.elts, ast.Load())))

    def visit_Dict(self, node: ast.Dict) -> Any:
        if None in node.keys:
            return self.generic_visit(node)
        keys: list[Any] = node.keys
        pairs: Any = [ast.Tuple([*p], ast.Load()) for p in zip(keys, node.values, strict=True)]
        return _hook("hashed", True, self.visit(ast.List(pairs, ast.Load())))

    # Branches. Where the test is unknown, both arms run and what they give is joined.

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        needs_frame = _needs_frame(node)
        self.generic_visit(node)
        if needs_frame:
            return node
        *firsts, rest = node.values
        for first in reversed(firsts):
            rest = _hook("and_or", self._site(), first, type(node.op) is ast.And, _lambda([], rest))
        return rest

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        needs_frame = _needs_frame(node)
        self.generic_visit(node)
        if needs_frame:
            return node
        arms = _lambda([], node.body), _lambda([], node.orelse)
        return _hook("if_else", self._site(), node.test, *arms)

    def visit_If(self, node: ast.If) -> Any:
        if not node.orelse and isinstance(node.body[0], ast.Raise):
            self.generic_visit(node)
            node.test = _hook("raises", node.test)
            return node
        if _has(node, (*_LEAVES, *_BINDS)):
            return self.generic_visit(node)
        site, arm, join = self._joining(node)
        self.generic_visit(node)
        return [
            _assign(arm, _hook("arm", site, node.test)),
            ast.If(_is(arm, None), join(), []),
            ast.If(_is(arm, False, True), node.body, []),
            ast.If(_is(arm, None), join(), []),
            ast.If(_is(arm, True, True), node.orelse or [ast.Pass()], []),
            ast.If(_is(arm, None), [*join(), ast.Expr(_hook("leave"))], []),
        ]

    def visit_For(self, node: ast.For) -> Any:
        leaves = tuple(each for each in _LEAVES if each not in (ast.Break, ast.Continue))
        if node.orelse or _has(node, (*leaves, *_BINDS)):
            return self.generic_visit(node)
        site, arm, join = self._joining(node)
        self.generic_visit(node)
        start = _assign(items := f"{arm}items", _hook("listed", site, node.iter))
        node.iter = _hook("items", _load(items), _pattern(node.target))
        return [
            start,
            _assign(arm, _hook("loop", site, _load(items))),
            ast.If(_is(arm, None), join(), []),
            node,
            ast.If(_is(arm, None), [*join(), ast.Expr(_hook("leave"))], []),
        ]

    def _joining(self, node: ast.If | ast.For) -> tuple[str, str, Any]:
        """A site, a variable for the arm, and a maker of statements that join what arms assign."""
        site, nodes = self._site(), list(ast.walk(node))
        added_to = {id(each.target) for each in nodes if isinstance(each, ast.AugAssign)}
        assigned: dict[str, Any] = {}  # for each name, whether it can be no part of the state
        for each in nodes:
            if not isinstance(each, ast.Name) or each.id in self._variables:
                continue
            if self._built_here.get(each.id, 0) > (node.end_lineno or 0):
                assigned[each.id] = True
            elif id(each) in added_to:
                assigned.setdefault(each.id, _hook("is_private", _load(each.id)))
            elif type(each.ctx) is ast.Store:
                assigned[each.id] = False

        def join() -> list[Any]:
            return [ast.Pass(), *(_assign(n, _hook("join", site, p)) for n, p in assigned.items())]

        return site, f"__arm{self._count}__", join

    # Other statements

    def visit_Assign(self, node: ast.Assign) -> Any:
        pattern = _pattern(node.targets[0]) if len(node.targets) == 1 else None
        self.generic_visit(node)
        node.value = _hook("unpacked", node.value, pattern) if pattern else node.value
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return (
            ast.Pass() if node.value is None else self.visit(ast.Assign([node.target], node.value))
        )

    def visit_AugAssign(self, node: Any) -> Any:
        """`x += y` changes a list in place, so the interpreter is shown both sides first."""
        name = getattr(node.target, "id", None)
        if name in self._variables:
            return ast.Expr(self.visit(node.value))
        self.generic_visit(node)
        before: list[ast.stmt] = []
        for part in ("value", "slice"):  # so that each is worked out only once
            if hasattr(node.target, part):
                before.append(_assign(f"__{part}__", getattr(node.target, part)))
                setattr(node.target, part, _load(f"__{part}__"))
        target = deepcopy(node.target)
        target.ctx = ast.Load()
        if self._built_here.get(name or "", 0) <= node.lineno:
            node.value = _hook("operand", target, node.value, type(node.op) is ast.Mult)
        else:
            before.append(ast.Expr(_hook("changing", target)))
        return [*before, node]

    def visit_Assert(self, node: ast.Assert) -> Any:
        fails = _hook("raises", _hook("negated", self.visit(node.test)))
        return ast.If(fails, [ast.Raise(_hook("raised", _load("AssertionError")), None)], [])

    def visit_Raise(self, node: ast.Raise) -> Any:
        return ast.Raise(node.exc and _hook("raised", self.visit(node.exc)), None)

    def visit_Try(self, node: ast.Try) -> Any:
        if _has(ast.Module(node.finalbody, []), (ast.Return, ast.Break, ast.Continue)):
            return _refused(node, "leaves a `finally` block early")
        self.generic_visit(node)
        for handler in node.handlers:
            handler.type = _hook("caught", handler.type or _load("Exception"))
            if handler.name:
                handler.body.insert(0, _assign(handler.name, _hook("handled", _load(handler.name))))
        catching = _hook("catching", *(deepcopy(handler.type) for handler in node.handlers))
        node.body = [ast.With([ast.withitem(catching, None)], node.body)]
        return node

    def visit_TryStar(self, node: ast.TryStar) -> Any:
        return _refused(node, "has an `except*` clause")

    def visit_With(self, node: ast.With) -> Any:
        return _refused(node, "has a `with` statement")

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return _refused(node, "defines a class")

    def visit_Match(self, node: ast.Match) -> Any:
        plain = (ast.MatchValue, ast.MatchOr, ast.MatchAs)
        depth = 0  # of the deepest pattern that a stand-in cannot see, counting the subject as 1
        for case in node.cases:
            for each in ast.walk(case.pattern):
                if isinstance(each, ast.pattern) and not isinstance(each, plain):
                    depth = max(depth, 1 if each is case.pattern else 2)
            case.guard = case.guard and self.visit(case.guard)
            case.body = self.generic_visit(ast.Module(case.body, [])).body  # type: ignore[attr-defined]
        node.subject = _hook("subject", self.visit(node.subject), depth)
        return node


def _built_in_place(function: ast.AST) -> dict[str, float]:
    """Each local list, set or dict, with the first line on which anything else can get at it."""
    nodes = list(ast.walk(function))
    harmless = {
        id(each.value)
        for each in nodes
        if (isinstance(each, ast.Attribute) and each.attr in ("append", "extend", "add", "update"))
        or (isinstance(each, ast.Subscript) and type(each.ctx) is ast.Store)
    }
    harmless |= {id(each.target) for each in nodes if isinstance(each, ast.AugAssign)}
    built: dict[str, float] = {}
    for each in nodes:
        if isinstance(each, ast.Assign | ast.AnnAssign) and isinstance(each.value, _DISPLAYS):
            target, *others = getattr(each, "targets", None) or [each.target]  # type: ignore[union-attr]
            if isinstance(target, ast.Name) and not others:
                built[target.id] = float("inf")
                harmless.add(id(target))
    for each in nodes:
        if isinstance(each, ast.Name) and each.id in built and id(each) not in harmless:
            built[each.id] = min(built[each.id], each.lineno)
        elif isinstance(each, ast.arg) and each.arg in built:
            built[each.arg] = 0
    return built
