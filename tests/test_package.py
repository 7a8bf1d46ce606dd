"""Layers, start-up, the commands' spelling, and the examples in the docs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click

from fprev.cli.main import cli as group

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTES = sorted(page for top in ("fprev", "backends", "benchmarks", "scripts") for page in (ROOT / top).rglob("*.md"))
PAGES = MANUAL + NOTES


def test_imports_run_one_way():
    """The contracts are in .importlinter."""
    done = python("from importlinter.cli import lint_imports_command as lint; lint(['--no-cache'])", cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr


def python(code, *flags, **options):
    return subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True, **options)


def test_heavy_libraries_load_only_when_used():
    names = {"numpy", "torch", "jax", "networkx", "ml_dtypes", "rich", "graphviz", "matplotlib", "msgspec"}
    heavy = f"print(sorted({names} & set(sys.modules)))"
    assert python(f"import sys, fprev.cli.main; {heavy}").stdout == "[]\n"
    assert python(f"import sys, fprev; fprev.reveal('numpy.sum', n=9); {heavy}").stdout == "['numpy']\n"


def test_sources_without_the_extension_explain_themselves(tmp_path):
    shutil.copytree(ROOT / "fprev", tmp_path / "fprev", ignore=shutil.ignore_patterns("*.so", "native"))
    assert "pip install -e ." in python("import fprev.model.system.core", "-S", cwd=tmp_path).stderr


def test_python_examples_in_the_docs_run(tmp_path):
    examples = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(examples) >= 3
    for code in examples:
        done = python(code, cwd=tmp_path)
        assert done.returncode == 0, code + done.stderr


def test_commands_in_the_docs_parse():
    """Most name files or devices that are not here, so they cannot run."""
    blocks = [
        block for page in PAGES for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    helps = [command.help for command in (group, *group.commands.values())]
    assert all("Example" in text for text in helps)
    lines = re.findall(
        r"(?:^ *|^\$ |^scripts/|-m )fprev ([a-z]+ ?.*)",
        "\n".join(blocks + [each.partition("Example")[2] for each in helps]),
        re.M,
    )
    assert len(lines) > 40
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        group.commands[name].make_context(name, arguments)


def test_transcripts_in_the_docs_are_what_the_commands_print(cli):
    """Lines that depend on the machine, or that are cut, are not compared."""
    transcripts = [
        each
        for page in PAGES
        for each in re.findall(r"```console\n\$ fprev (.*?)\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert len(transcripts) >= 2
    for line, shown in transcripts:
        printed = cli("", *shlex.split(line)).out.splitlines()
        assert [
            each
            for each in shown.splitlines()
            if each not in printed and not re.search(r"^\.\.\.$|NumPy \d|\d calls", each)
        ] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < 26_000


def test_links_in_the_docs_lead_somewhere():
    for page in PAGES:
        for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ], (page, anchor)


def test_the_files_that_the_architecture_page_names_exist():
    """A name is the end of a path. In a table that is headed "In FOLDER", that path lies in the folder."""
    folders = ("fprev", "backends", "tests", "scripts")
    paths = [f"{path}/" for top in folders for path in (ROOT / top).glob("**/")]
    paths += [str(path) for top in folders for path in (ROOT / top).rglob("*.py")]
    missing = []
    count = 0
    for block in (ROOT / "fprev/README.md").read_text().split("\n\n"):
        heading = re.match(r"\| In `(.*?)`", block)
        inside = [path for path in paths if not heading or f"/{heading[1]}" in path]
        for name in re.findall(r"`([\w/]+(?:\.py|/))`", block):
            count += 1
            if not any(path.endswith(f"/{name}") for path in inside):
                missing.append(name)
    assert count > 80 and missing == []


def test_an_option_is_spelled_alike_in_every_command():
    spellings = defaultdict(set)
    for name, command in group.commands.items():
        for option in (each for each in command.params if isinstance(each, click.Option)):
            # The --output of audit is read, not written, so -o must not reach it.
            if (name, option.name) != ("audit", "claimed"):
                spellings[option.opts[-1]].add((*option.opts, option.is_flag, option.type.name))
    assert {name: kinds for name, kinds in spellings.items() if len(kinds) > 1} == {}


def test_shell_completion(cli):
    assert "_FPREV_COMPLETE" in cli("completion bash").out

    def completed(line):
        words = {"_FPREV_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return python("from fprev.cli.main import run; run()", env=os.environ | words).stdout.split()

    assert completed("fprev rev") == ["plain,reveal"]
    assert completed("fprev reveal torch.mat") == ["plain,torch.matvec", "plain,torch.matmul"]
    assert completed("fprev check numpy.sum --dtype bf") == ["plain,bfloat16"]
    assert completed("fprev show su") == ["file,su"]


def test_no_two_classes_have_one_name():
    sources = [path.read_text() for top in ("fprev", "backends") for path in (ROOT / top).rglob("*.py")]
    names = [name for text in sources for name in re.findall(r"^class (\w+)", text, re.M)]
    assert len(names) > 300 and sorted(name for name in set(names) if names.count(name) > 1) == []
