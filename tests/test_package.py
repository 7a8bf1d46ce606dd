"""Layers, start-up, and the README's example."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = ["model", "units", "targets", "probe", "analysis", "render", "export", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("fprev/*/*.py")}
    graph = {
        module: {each for name in imports(path) for each in (name, name.rpartition(".")[0]) if each in files}
        for module, path in files.items()
    }
    for module in TopologicalSorter(graph).static_order():  # raises on a cycle
        assert all(LAYERS.index(each.split(".")[1]) <= LAYERS.index(module.split(".")[1]) for each in graph[module]), (
            module
        )
        assert not {name.split(".")[0] for name in imports(files[module])} & {
            "torch",
            "jax",
            "cupy",
            "fprev_backends",
        }


def test_backends_use_only_public_names():
    used = {
        name.rpartition(".")[0]
        for path in ROOT.glob("backends/*/*.py")
        for name in imports(path)
        if name.startswith("fprev.")
    }
    assert used == {"fprev.targets", "fprev.units"}


def python(code, *flags, **options):
    return subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True, **options)


def test_heavy_libraries_load_only_when_used():
    heavy = "print(sorted({'numpy', 'torch', 'jax', 'networkx', 'ml_dtypes', 'rich', 'graphviz'} & set(sys.modules)))"
    assert python(f"import sys, fprev.cli.main; {heavy}").stdout == "[]\n"
    assert python(f"import sys, fprev; fprev.reveal('numpy.sum', n=9); {heavy}").stdout == "['numpy']\n"


def test_sources_without_the_extension_explain_themselves(tmp_path):
    shutil.copytree(ROOT / "fprev", tmp_path / "fprev", ignore=shutil.ignore_patterns("*.so", "native"))
    assert "pip install -e ." in python("import fprev.model.core", "-S", cwd=tmp_path).stderr


def test_python_examples_in_the_docs_run(tmp_path):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    examples = [code for page in pages for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(examples) >= 3
    for code in examples:
        done = python(code, cwd=tmp_path)
        assert done.returncode == 0, code + done.stderr
