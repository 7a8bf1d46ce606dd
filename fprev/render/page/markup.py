"""Pieces of HTML. Text from a spec is escaped here, or set as text by the scripts."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from fprev.render.text import printable

_SHORT_NAME = 16
_SCRIPTS = ("wiring.js", "queries.js", "tree.js", "explorer.js")


def text(given: str) -> str:
    return escape(printable(given))


def dotted(name: str) -> str:
    """Returns a name that a narrow cell breaks after its dots, and nowhere else."""
    return f'<span class="name">{text(name).replace(".", ".<wbr>" if len(name) > _SHORT_NAME else ".")}</span>'


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f'<p class="line">{text(line)}</p>' for line in lines)


def listing(lines: Iterable[str]) -> str:
    """Returns lines as a command prints them. Each is an element, so that one that wraps can be told from the next."""
    return f"<pre>{''.join(f'<span>{text(line)}</span>' for line in lines)}</pre>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table of cells of HTML. Each has its heading, since a narrow screen shows them one below another."""
    head = "".join(f'<th scope="col">{text(each)}</th>' for each in headings)
    body = ""
    for number, row in enumerate(rows):
        cells = (f'<td data-heading="{text(name)}">{cell}</td>' for name, cell in zip(headings, row, strict=True))
        body += f'<tr id="row-{number}">{"".join(cells)}</tr>'
    return f'<table class="records"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def page(title: str, body: Iterable[str]) -> str:
    style, *scripts = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", *_SCRIPTS))
    script = "\n".join(['"use strict";', *scripts])
    hashes = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in (style, script)]
    policy = "default-src 'none'; img-src data:; style-src 'sha256-{}'; script-src 'sha256-{}'".format(*hashes)
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">\n'
        f"<title>{text(title)}</title><style>{style}</style></head>\n"
        f"<body><h1>{text(title)}</h1>\n{''.join(body)}\n<script>{script}</script></body></html>\n"
    )
