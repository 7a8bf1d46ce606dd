"""The fixed text of programs, from the folder `text`: templates, and each language's runtime of helpers."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from string import Template


def _text(name: str) -> str:
    return files("fprev.export").joinpath("text", name).read_text()


def template(name: str, values: Mapping[str, object]) -> list[str]:
    """A template's lines. A placeholder that is alone on its line may stand for a list of lines, which it indents."""
    lines = []
    for line in _text(name).splitlines():
        margin, _, key = line.partition("$")
        if not margin.strip() and isinstance(given := values.get(key), list):
            lines += [margin + each if each else "" for each in given]
        else:
            lines.append(Template(line).substitute(values))
    return lines


@cache
def helpers_in(name: str) -> dict[str, tuple[list[str], list[str]]]:
    """For each helper of a runtime, what it needs and its lines.

    Each follows a line "@ its name, then what it needs", and needs no helper that comes after it.
    """
    sections = re.findall(r"^@ (\S+)(.*)\n((?:(?!@).*\n)*)", _text(name), re.MULTILINE)
    return {helper: (needs.split(), body.splitlines()) for helper, needs, body in sections}


def runtime(name: str, needs: set[str]) -> list[str]:
    """The lines of the helpers in ``needs``, to which it adds all that they need in turn."""
    lines: list[str] = []
    for helper, (others, body) in reversed(helpers_in(name).items()):
        if helper in needs:
            needs.update(others)
            lines[:0] = body
    return lines
