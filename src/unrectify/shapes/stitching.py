"""Joining the polygons of a boundary into a mesh, which is checked before it is given out."""

from typing import NamedTuple

import numpy as np

from unrectify.regions.enumeration.checking import TOLERANCES_APART
from unrectify.shapes.crossing import CLEARANCE, Crossing
from unrectify.shapes.naming import Namer, random_keys
from unrectify.shapes.polygons import Polygons, tied_polygons
from unrectify.shapes.topology import Ridges
from unrectify.support.budget import Budget
from unrectify.support.errors import InconsistencyError, PrecisionError

# Neighbours may disagree about a detail that is as small as a tolerance. The mesh then has a gap,
# and is made again with the next of these factors on all tolerances, until the detail vanishes.
_SLACKS = (1.0, 8.0, 128.0, 2048.0, CLEARANCE)
_NAMING_SLACK = 4.0  # A vertex that was snapped onto a cut is up to one tolerance away from it.
_CHECKED_WORK, _FEWEST_CHECKED, _MOST_CHECKED = 1e7, 4, 256  # Multiply-adds, and faces.
_SHARE_APART = 1e-9


class Mesh(NamedTuple):
    """``sides`` has the class behind each face and that in front, in the order that wins ties."""

    points: np.ndarray
    faces: np.ndarray
    sides: np.ndarray


def stitched(crossing: Crossing, budget: Budget) -> tuple[Mesh, float]:
    """The boundary in unit coordinates, and the factor on the tolerances that it took.

    It has no gap, and ends only at the domain's sides.
    """
    dimension = crossing.domain.dimension
    if not len(crossing.tree.leaves):
        none = np.empty((0, dimension), np.int64)
        return Mesh(np.empty((0, dimension)), none, none[:, :2]), 1.0
    for slack in _SLACKS:
        namer = Namer(crossing.tree, crossing.domain.first_cell, _NAMING_SLACK * slack, budget)
        mesh = _joined(tied_polygons(crossing, slack, budget), namer, slack > 1)
        ridges = Ridges.of(mesh.faces)
        ends = ridges.vertices[ridges.is_open(mesh.sides)]
        if np.any(namer.on_sides(mesh.points[ends]).all(1), axis=1).all():
            _check_ties(crossing, mesh, slack)
            return mesh, slack
    raise PrecisionError(
        "float64 cannot resolve this boundary: neighbouring regions disagree about where it runs. "
        "That happens where the output stays within rounding of the level, or of another class's.",
        remedy="Choose a level a little higher or lower, or another domain.",
    )


def _joined(polygons: Polygons, namer: Namer, is_rough: bool) -> Mesh:
    dimension = polygons.points.shape[1]
    names = namer.names(polygons.points)
    _, firsts, vertices = np.unique(names, return_index=True, return_inverse=True)
    points = polygons.points[firsts]
    # Corners that are too close to tell apart have become one vertex.
    _, corners = np.unique(polygons.owners * len(points) + vertices, return_index=True)
    corners = corners[polygons.with_corners(corners).turning_order()]
    if is_rough:
        corners = corners[_are_true_corners(polygons.with_corners(corners), names[corners], namer)]
    polygons, vertices = polygons.with_corners(corners), vertices[corners]

    owners, sizes = polygons.owners, polygons.sizes
    on_corners, on_sides = np.nonzero(namer.on_sides(points)[vertices])
    pairs, counts = np.unique(np.c_[owners[on_corners], on_sides], axis=0, return_counts=True)
    is_inner = sizes >= dimension
    is_inner[pairs[counts == sizes[pairs[:, 0]], 0]] = False
    polygon_names = np.zeros(len(polygons), np.uint64)
    np.add.at(polygon_names, owners, random_keys(len(points), seed=2)[vertices])
    backs = _classes_behind(polygons, polygon_names, np.flatnonzero(is_inner))

    # Each polygon is convex, so it is a fan of triangles about its first corner.
    starts = polygons.starts[owners]
    (lasts,) = np.nonzero((backs[owners] >= 0) & (np.arange(len(owners)) >= starts + dimension - 1))
    faces = vertices[np.c_[starts[lasts], lasts[:, None] + np.arange(2 - dimension, 1)]]
    used, places, faces = np.unique(faces.ravel(), return_index=True, return_inverse=True)
    order = np.argsort(places)  # Vertices are numbered as the faces first use them.
    sides = np.c_[backs, polygons.fronts][owners[lasts]]
    return Mesh(points[used[order]], np.argsort(order)[faces].reshape(-1, dimension), sides)


def _are_true_corners(polygons: Polygons, names: np.ndarray, namer: Namer) -> np.ndarray:
    """Nearly equal cuts meet anywhere along an edge. Such a point has the name of that edge."""
    following, points = polygons.following, polygons.points
    if points.shape[1] == 2:
        corners = np.arange(len(points))  # They are in order, so the ends are the first and last.
        return (corners == polygons.starts[polygons.owners]) | (following <= corners)
    edges = namer.names((points + points[following]) / 2)
    is_true = names != edges
    is_true[following] &= names[following] != edges
    return is_true


def _classes_behind(polygons: Polygons, names: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The class behind each polygon ``among`` these, or -1 where it is no part of the mesh.

    A polygon that one region lists has the earliest class that ties there behind it. One that both
    its regions list is kept once if their classes differ. If not, the scores only touch there.
    """
    regions, fronts = polygons.regions, polygons.fronts
    keys = (polygons.backs, regions, fronts, names)
    listed = among[np.lexsort([key[among] for key in keys])]
    is_new = np.ones(len(listed), bool)
    is_new[1:] = (np.diff(names[listed]) != 0) | (np.diff(regions[listed]) != 0)
    listed = listed[is_new]
    backs = np.full(len(polygons), -1)
    backs[listed] = polygons.backs[listed]
    (twice,) = np.nonzero(np.diff(names[listed]) == 0)
    earlier, later = listed[twice], listed[twice + 1]
    backs[later] = np.where(fronts[earlier] < fronts[later], fronts[earlier], -1)
    backs[earlier] = -1
    return backs


def _check_ties(crossing: Crossing, mesh: Mesh, slack: float) -> None:
    """At the centres of some faces, the forward pass must give both their classes the lead."""
    net, tolerance = crossing.network, 2 * slack * crossing.tolerances.max()
    count = int(np.clip(_CHECKED_WORK / net.cost, _FEWEST_CHECKED, _MOST_CHECKED))
    chosen = np.random.default_rng(0).permutation(len(mesh.faces))[:count]
    if not len(chosen):
        return
    scores = net(crossing.domain.inputs_at(mesh.points[mesh.faces[chosen]].mean(1)))
    gap = (scores.max(1)[:, None] - np.take_along_axis(scores, mesh.sides[chosen], 1)).max()
    if not gap <= TOLERANCES_APART * tolerance + _SHARE_APART * np.abs(scores).max():
        raise InconsistencyError(f"The network's outputs miss the boundary's level by {gap:.2g}")
