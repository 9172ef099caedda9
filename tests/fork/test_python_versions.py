"""The files that run beside a GPU machine's PyTorch stay compatible with Python 3.12."""

import ast
import subprocess

from support.build_paths import PROGRAMS, ROOT

PEER_MODULES = ["segaware.bench.torch_backend", "segaware.bench.worker"]


def walk_runtime_nodes(node):
    """Like ast.walk, but skip `if TYPE_CHECKING:` blocks."""
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from walk_runtime_nodes(child)


def find_imported_files(module_names):
    """Return the source files of the modules, their packages and their transitive imports."""
    pending, paths = list(module_names), set()
    while pending:
        name = pending.pop()
        stem = ROOT / "python" / name.replace(".", "/")
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if not name.startswith("segaware") or not path.exists() or path in paths:
            continue
        paths.add(path)
        pending.append(name.rpartition(".")[0])
        for node in walk_runtime_nodes(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                pending += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                pending += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return paths


def test_ruff_checks_every_peer_file_as_python_3_12():
    paths = find_imported_files(PEER_MODULES)
    assert ROOT / "python/segaware/bench/workloads.py" in paths
    for path in [*paths, *(ROOT / "tools/gpu_bundle" / name for name in ("check.py", "steps.py"))]:
        result = subprocess.run(
            [PROGRAMS / "ruff", "check", "--stdin-filename", path],
            input='print(t"a template string needs Python 3.14")\n',
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert "on Python 3.12" in result.stdout, f"add {path} to per-file-target-version"
