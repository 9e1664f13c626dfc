"""What a script's text says of its results: its variables, and the `main` that does its work."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

#: Whoever runs a script's code puts a dict among its globals under this name, for the locals of its `main`.
KEPT_LOCALS = "__anyfloat_locals__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Script:
    """A script, compiled so that its main functions leave their locals behind.

    Those are the functions that its top level calls as statements, as in `main()` or `sys.exit(main())`.
    """

    def __init__(self, path: Path, source: bytes) -> None:
        self.path = path
        tree = ast.parse(source, str(path))
        top_level = [*_own_nodes(tree.body)]
        called = {_called_name(each) for each in top_level}
        mains = [each for each in top_level if isinstance(each, ast.FunctionDef) and each.name in called]
        #: The main functions that return no result, so that naming one means the whole script.
        self.procedures = {each.name for each in mains if not _returns_result(each)}
        nodes = [*top_level, *(node for each in mains for node in _own_nodes(each.body))]
        #: The names that its top level and its main functions assign to, and any that are global.
        self.variables = {
            each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        }
        self.variables.update(*(each.names for each in ast.walk(tree) if isinstance(each, ast.Global)))
        for each in mains:
            _keep_locals(each)
        self.code = compile(tree, str(path), "exec", dont_inherit=True)


def _own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Walk one scope, without the insides of what is defined in it."""
    for each in nodes:
        yield each
        if not isinstance(each, _SCOPES):
            yield from _own_nodes([*ast.iter_child_nodes(each)])


def _called_name(statement: ast.AST) -> str | None:
    match statement:
        case (
            ast.Expr(ast.Call(ast.Name("exit") | ast.Attribute(attr="exit"), [ast.Call(ast.Name(name))]))
            | ast.Raise(ast.Call(ast.Name("SystemExit"), [ast.Call(ast.Name(name))]))
            | ast.Expr(ast.Call(ast.Name(name)))
        ):
            return name
    return None


def _returns_result(function: ast.FunctionDef) -> bool:
    """A constant is a status, and no result."""
    values = (each.value for each in _own_nodes(function.body) if isinstance(each, ast.Return))
    return any(each is not None and not isinstance(each, ast.Constant) for each in values)


def _keep_locals(function: ast.FunctionDef) -> None:
    """Put a function's body in a `try` that ends by keeping its locals. No line changes its number."""
    start = 0 if ast.get_docstring(function) is None else 1
    guarded = ast.parse(f"try: pass\nfinally: {KEPT_LOCALS}.update(locals())").body[0]
    assert isinstance(guarded, ast.Try)
    for each in ast.walk(guarded):
        ast.copy_location(each, function.body[-1])
    guarded.body = function.body[start:] or guarded.body
    function.body[start:] = [guarded]
