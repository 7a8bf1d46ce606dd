"""Users' own targets, given as text: ``module:function``, ``file.py:function``, or an expression."""

import ast
import builtins
import importlib.util
import inspect
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from fprev.model.errors import FprevError, one_line

_OPERANDS = ("x", "y", "z", "c", "scale_a", "scale_b")
_MODULES = {"np": "numpy", "jnp": "jax.numpy", "cp": "cupy", "F": "torch.nn.functional"}
_REFERENCE = re.compile(r"(?P<home>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")

FileCache = dict[Path, ModuleType]


@dataclass(frozen=True)
class UserCode:
    function: Callable[..., Any]
    #: How many arguments it needs, if its signature tells.
    parameters: int | None
    #: The packages that the text names, which hint at whose arrays it expects.
    packages: frozenset[str]

    @staticmethod
    def of(function: Callable[..., Any], modules: Iterable[str]) -> "UserCode":
        packages = frozenset(module.partition(".")[0] for module in modules)
        return UserCode(function, _required_parameters(function), packages)


def _required_parameters(function: Callable[..., Any]) -> int | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(each.kind in positional and each.default is each.empty for each in parameters) or None


def callable_label(function: Callable[..., Any]) -> str:
    """Returns a function's name, or where a lambda was written. A spec travels, so that has no folder."""
    name = str(getattr(function, "__name__", type(function).__name__))
    code = getattr(inspect.unwrap(function), "__code__", None) if name == "<lambda>" else None
    if code is None:
        return name
    file = Path(code.co_filename)
    # Jupyter gives each cell a file with a number for a name.
    place = "cell" if file.parent.name.startswith("ipykernel_") else file.name.strip("<>")
    return f"<lambda at {place}:{code.co_firstlineno}>"


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def load_user_code(text: str, files: FileCache | None = None) -> UserCode:
    """Loads a reference or an expression. A file that is among ``files`` does not run again."""
    if reference := _REFERENCE.fullmatch(text):
        return _load_reference(reference["home"], reference["name"], {} if files is None else files)
    return _compile_expression(text)


def source_files(text: str) -> list[str]:
    """Returns the files that a target's text names, itself or as modules. None of them is run to find out."""
    text = text.strip()
    if os.path.isfile(library := text.rpartition(":")[0]):  # noqa: PTH113  (Path raises on a long expression)
        return [library]
    if reference := _REFERENCE.fullmatch(text):
        home = reference["home"]
        return [home] if home.endswith(".py") else _module_files(home)
    try:
        expression = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError):
        return []  # it is refused when it is loaded
    files = []
    for node in ast.walk(expression):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            files.append(node.value)  # as in np.load("weights.npy")
        elif isinstance(node, ast.Name | ast.Attribute):
            files += _module_files(ast.unparse(node))
    return files


def _module_files(name: str) -> list[str]:
    """Returns the files of a module, and of the packages that hold it."""
    files = []
    folders = [*sys.path, str(Path.cwd())]
    for part in name.split("."):
        found = PathFinder.find_spec(part, folders)
        if found is None:
            break
        if found.origin:
            files.append(found.origin)
        folders = list(found.submodule_search_locations or [])
    return files


def _load_reference(home: str, name: str, files: FileCache) -> UserCode:
    if home.endswith(".py") and not Path(home).is_file():
        raise FprevError(f"there is no file {home}")
    try:
        module = _import_file(Path(home), files) if home.endswith(".py") else _import_module(home)
    except (Exception, SystemExit) as error:
        raise FprevError(f"cannot import {home}: {one_line(error)}") from error
    try:
        function = operator.attrgetter(name)(module)
    except AttributeError:
        raise FprevError(f"{home} has nothing named {name}") from None
    if not callable(function):
        raise FprevError(f"{home}:{name} is not callable")
    return UserCode.of(function, [home])


def _search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_module(name: str) -> ModuleType:
    _search_also(Path.cwd())  # as `python -m` would, but a console script does not
    return importlib.import_module(name)


def _import_file(path: Path, files: FileCache) -> ModuleType:
    if path.resolve() in files:
        return files[path.resolve()]
    _search_also(path.resolve().parent)
    found = importlib.util.spec_from_file_location(f"_fprev_target_{path.stem}", path)
    assert found and found.loader
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    files[path.resolve()] = module
    return module


def _compile_expression(text: str) -> UserCode:
    try:
        expression = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        problem = getattr(error, "msg", error)
        raise FprevError(f"{text!r} is no target name, module:function or expression in x: {problem}") from None
    names = [node for node in ast.walk(expression) if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in ast.walk(expression) if isinstance(node, ast.arg)}
    free = {node.id for node in names} - bound
    if not isinstance(expression, ast.Lambda):
        if "x" not in free:
            raise FprevError(f"the expression {text!r} must use x; further inputs are y, z, u, v and w, and a bias c")
        if "c" in free and "y" not in free:
            raise FprevError(f"the expression {text!r} has a bias c, so it must be a product of x and y")
        if ("scale_a" in free) != ("scale_b" in free):
            raise FprevError(f"the expression {text!r} must use both scale_a and scale_b, or neither")
        text = f"lambda {', '.join(name for name in _OPERANDS if name in free)}: ({text}\n)"

    modules = {name: _MODULES.get(name, name) for name in free - {*_OPERANDS, *vars(builtins)}}
    scope = {}
    for name, module in modules.items():
        try:
            scope[name] = _import_module(module)
        except (Exception, SystemExit) as error:
            raise FprevError(f"the expression uses {name}, which cannot be imported: {one_line(error)}") from error
    return UserCode.of(eval(text, scope), modules.values())
