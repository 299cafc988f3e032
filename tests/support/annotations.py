"""Types as text without module paths, so that a snapshot outlives a move, and whether one type includes another."""

import ast
import types
import typing

from numpy.typing import ArrayLike

_WIDER = {
    "int": {"float"},
    "list": {"Sequence", "Collection", "Iterable"},
    "Sequence": {"Collection", "Iterable"},
    "Collection": {"Iterable"},
    "dict": {"Mapping"},
    "Path": {"PathLike"},
}


class _Unimported(type):
    """Stands for a name that its module imports only for type checkers."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _Unimported(name, (), {})


def hints(owner):
    unimported = {}
    while True:
        try:
            return typing.get_type_hints(owner, localns=unimported or None)
        except NameError as error:
            unimported[error.name] = _Unimported(error.name, (), {})


def spell(kind, literals=True):
    """Without `literals`, a Literal is the type of its values: a result may come to have more of them."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, list):
        return f"[{', '.join(spell(part, literals) for part in kind)}]"
    if origin is typing.Annotated:
        return spell(parts[0], literals)
    if origin is typing.Literal:
        return " | ".join(sorted({repr(part) if literals else type(part).__name__ for part in parts}))
    if origin in (typing.Union, types.UnionType):
        arrays = set(typing.get_args(ArrayLike))  # these differ between versions of NumPy
        if arrays and arrays <= set(parts):
            parts = [typing.TypeVar("ArrayLike"), *(part for part in parts if part not in arrays)]
        return " | ".join(sorted({spell(part, literals) for part in parts}))
    name = getattr(origin or kind, "__name__", "...").replace("NoneType", "None").replace("NDArray", "ndarray")
    return name if not parts or name == "ndarray" else name + spell(list(parts), literals)


def includes(wide, narrow):
    """Whether every value of the type spelt `narrow` is one of the type spelt `wide`."""
    return _includes(*(ast.parse(text, mode="eval").body for text in (wide, narrow)))


def _includes(wide, narrow):
    if isinstance(narrow, ast.BinOp):
        return _includes(wide, narrow.left) and _includes(wide, narrow.right)
    if isinstance(wide, ast.BinOp):
        return _includes(wide.left, narrow) or _includes(wide.right, narrow)
    (name, parts), (narrow_name, narrow_parts) = _split(wide), _split(narrow)
    names = {narrow_name, "Any", "object", *_WIDER.get(narrow_name, ())}
    if isinstance(narrow, ast.Constant):
        names.add(type(narrow.value).__name__)
    if name == "ArrayLike":
        return narrow_name in ("ArrayLike", "str", "bytes", "int", "float", "bool")
    if parts and narrow_parts:
        return name in names and len(parts) == len(narrow_parts) and all(map(_includes, parts, narrow_parts))
    return name in names


def _split(node):
    if isinstance(node, ast.List):
        return "[]", node.elts
    if isinstance(node, ast.Subscript):
        return node.value.id, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return ast.unparse(node), []
