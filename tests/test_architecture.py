"""The rules of docs/architecture.md that a program can check."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "bsn_jax"
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in sorted(ROOT.rglob("*.py"))
}


def imports_of(path):
    """Our modules that a file names, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            choices = [[alias.name] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            choices = [[f"{node.module}.{alias.name}", node.module] for alias in node.names]
        else:
            continue
        for names in choices:
            modules = (module for name in names for module in (name, f"{name}.__init__"))
            yield from [module for module in modules if module in MODULES][:1]


@pytest.mark.parametrize("depth", [2, 3, 4], ids=["packages", "their parts", "files"])
def test_imports_go_one_way(depth):
    graph = {}
    for module, path in MODULES.items():
        importer = module.split(".")[:depth]
        imported = {".".join(name.split(".")[:depth]) for name in imports_of(path)}
        graph.setdefault(".".join(importer), set()).update(imported - {".".join(importer)})
    assert sum(map(len, graph.values())) > 50
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("package", "unknown"),
    [
        ("data", "media|datasets|encoders|training|temporal"),
        ("temporal.predict", r"temporal\.(model|train)"),
        ("temporal.network", r"temporal\.(metadata|model|predict|train\.)|data\.files"),
    ],
)
def test_a_part_knows_nothing_of_those_above_it(package, unknown):
    paths = [path for name, path in MODULES.items() if f"{name}.".startswith(f"bsn_jax.{package}.")]
    imported = {name for path in paths for name in imports_of(path)}
    assert imported and not [name for name in imported if re.match(f"bsn_jax.({unknown})", name)]


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"\b(model|network|detector|data|encoder|trainer|scorer): Any\b", "nowhere"),
        (r"jax\._src", "nowhere"),
        (r"default_backend\(|platform_dependent\(", "bsn_jax.platforms"),
        (r"jax\.pmap\(", "bsn_jax.training.loop"),
        (r"import absl|from absl", "bsn_jax.cli"),
    ],
)
def test_some_things_have_one_home(pattern, home):
    users = [name for name, path in MODULES.items() if re.search(pattern, path.read_text("utf-8"))]
    assert not [name for name in users if not name.startswith(home)]


def test_the_librarys_messages_name_no_flags():
    """Only a whole command, such as `bsn extract --model=RUN`, may have some."""
    for name, path in MODULES.items():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        for text in [] if name.startswith("bsn_jax.cli") else map(str, texts):
            assert not re.search(r"--[a-z]", re.sub(r"(bsn|pip) [^`]*", "", text)), name
