"""No file imports in a circle, and every late call leads somewhere."""

import ast
import graphlib
import pkgutil
import re
from pathlib import Path

import unrectify

ROOT = Path(unrectify.__file__).parent
FILES = {
    ".".join(("unrectify", *file.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): file
    for file in ROOT.rglob("*.py")
}


def imported_by(file):
    """Also inside functions, and for type checking only."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module = f"{node.module}.{alias.name}"
                yield module if module in FILES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_file_imports_in_a_circle():
    imports = {name: FILES.keys() & set(imported_by(file)) for name, file in FILES.items()}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("unrectify.graph.network") < order.index("unrectify.regions.partition")


def test_every_late_call_leads_to_a_function():
    source = "".join(file.read_text(encoding="utf-8") for file in FILES.values())
    targets = re.findall(r'\blate\(\s*"([\w.]+:\w+)"', source)
    assert "views.region_plot:draw_partition" in targets
    assert all(callable(pkgutil.resolve_name(f"unrectify.{target}")) for target in targets)
