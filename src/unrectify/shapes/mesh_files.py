"""Writing a surface as PLY, OBJ or STL, and a curve as SVG or CSV. All keep every digit."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from unrectify.graph.names import distinct
from unrectify.shapes.boundary import Boundary
from unrectify.shapes.topology import chains
from unrectify.support.encoding import as_cell
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike, is_stream, replacing, writable_file
from unrectify.support.suffixes import CURVE, SURFACE

_SVG_PIXELS, _STROKE_PIXELS = 800, 1.5


def mesh_format(path: PathLike, dimension: int) -> str:
    """The format to write there, if that is possible. A pipe or device takes PLY or CSV."""
    kind = CURVE if dimension == 2 else SURFACE
    file = writable_file(path, kind)
    if file.suffix.lower() in kind.suffixes:
        return file.suffix[1:].lower()
    if not is_stream(file):
        raise UnrectifyError(f"Cannot tell which format {path} should have. {kind.remedy}")
    return kind.suffixes[0][1:]


def save_boundary(boundary: Boundary, path: PathLike) -> None:
    """The suffix of ``path`` chooses the format. Vertices are in the domain's coordinates."""
    kind = mesh_format(path, boundary.domain.dimension)
    with replacing(path) as scratch:
        if kind == "csv":
            _write_csv(boundary, scratch)
        elif kind == "svg":
            _write_svg(boundary, scratch)
        else:
            _write_surface(boundary, scratch, kind)


def _write_surface(boundary: Boundary, path: Path, kind: str) -> None:
    import meshio

    # A triangle that is too thin to have a normal in float64 gets zeros, as STL allows.
    corners = boundary.vertices[boundary.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = np.hypot.reduce(normals, axis=1, keepdims=True)
    data = {"facet_normals": [normals / np.where(lengths > 0, lengths, 1)]}
    cells = [("triangle", boundary.faces.astype(np.int32))]
    mesh = meshio.Mesh(boundary.vertices, cells, cell_data=data)
    if kind == "stl" or not (names := _names(boundary)):
        getattr(meshio, kind).write(path, mesh)
    elif kind == "obj":
        meshio.obj.write(text := io.StringIO(), mesh)
        path.write_text(f"# {names}\n{text.getvalue()}", encoding="ascii")
    else:
        meshio.ply.write(content := io.BytesIO(), mesh)
        # Some readers end the header wherever they find that word.
        comment = "\ncomment " + names.replace("end_header", "end\\u005fheader") + "\nelement"
        path.write_bytes(content.getvalue().replace(b"\nelement", comment.encode(), 1))


def _names(boundary: Boundary) -> str | None:
    """The names of the axes and of a level set's output as one line of JSON, if there are any."""
    if boundary.axis_names == boundary.domain.axis_names and not boundary.output_name:
        return None
    return json.dumps({"axes": boundary.axis_names, "output": boundary.output_name})


def _curves(boundary: Boundary) -> Iterator[tuple[list[list[float]], list[str]]]:
    """Each run's points, which end on the first in a loop, and the classes left and right of it."""
    for run in chains(boundary.faces):
        vertices = np.append(boundary.faces[run[0], 0], boundary.faces[run, 1])
        sides = boundary.sides[run[0]].tolist()
        names = [
            ("below", "above")[side] if boundary.is_level else boundary.decision.name_of(side)
            for side in sides
        ]
        yield boundary.vertices[vertices].tolist(), names


def _write_csv(boundary: Boundary, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer, axes = csv.writer(file), distinct(boundary.axis_names, ["curve", "left", "right"])
        writer.writerow(["curve", *map(as_cell, axes), "left", "right"])
        for number, (points, names) in enumerate(_curves(boundary)):
            writer.writerows([number, *point, *map(as_cell, names)] for point in points)


def _write_svg(boundary: Boundary, path: Path) -> None:
    """The paths hold the coordinates themselves, and their group turns the second axis upwards."""
    (left, _), (_, top) = boundary.domain.low.tolist(), boundary.domain.high.tolist()
    width, height = (2 * boundary.domain.half).tolist()
    pixel = max(width, height) / _SVG_PIXELS
    size = {"width": f"{width / pixel:g}", "height": f"{height / pixel:g}"}
    view = {"viewBox": f"{left} {-top} {width} {height}"}
    root = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg"} | size | view)
    if names := _names(boundary):
        ElementTree.SubElement(root, "desc").text = names
    pen = {"fill": "none", "stroke": "black", "stroke-width": f"{_STROKE_PIXELS * pixel:g}"}
    group = ElementTree.SubElement(root, "g", pen | {"transform": "scale(1 -1)"})
    for points, _ in _curves(boundary):
        is_loop = len(points) > 2 and points[0] == points[-1]
        line = " L ".join(f"{x} {y}" for x, y in points[: len(points) - is_loop])
        ElementTree.SubElement(group, "path", d=f"M {line}{' Z' * is_loop}")
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
