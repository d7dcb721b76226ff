// Convex polygons that run anticlockwise. `starts` says where each one's corners begin.
class Polygons {
  constructor(coordinates, sizes) {
    this.coordinates = coordinates;
    this.count = sizes.length;
    this.starts = new Uint32Array(sizes.length + 1);
    sizes.forEach((size, i) => (this.starts[i + 1] = this.starts[i] + size));
  }

  corners(polygon) {
    const corners = [];
    for (let i = this.starts[polygon]; i < this.starts[polygon + 1]; i++) {
      corners.push([this.coordinates[2 * i], this.coordinates[2 * i + 1]]);
    }
    return corners;
  }

  // The polygon that holds a point, or -1.
  find(point) {
    for (let polygon = 0; polygon < this.count; polygon++) {
      if (isInside(point, this.corners(polygon))) return polygon;
    }
    return -1;
  }

  // For each pixel, row by row, the polygon that holds its centre, or -1.
  rasterise(viewport, width, height) {
    const owners = new Int32Array(width * height).fill(-1);
    for (let polygon = 0; polygon < this.count; polygon++) {
      const spots = this.corners(polygon).map((corner) => viewport.spotOf(corner));
      const corners = spots.map(([across, down]) => [across * width - 0.5, down * height - 0.5]);
      const heights = corners.map(([, y]) => y);
      const lastRow = Math.min(height - 1, Math.max(...heights));
      for (let row = Math.max(0, Math.ceil(Math.min(...heights))); row <= lastRow; row++) {
        const [left, right] = crossingOf(corners, row);
        const first = clamp(Math.ceil(left - SEAM), 0, width);
        const end = clamp(Math.floor(right + SEAM) + 1, 0, width);
        owners.fill(polygon, row * width + first, row * width + end);
      }
    }
    return owners;
  }
}

// Neighbours overlap by this share of a pixel, so that rounding leaves no gap between them.
const SEAM = 0.05;

// Where a level line enters and leaves a convex polygon.
function crossingOf(corners, level) {
  let [left, right] = [Infinity, -Infinity];
  for (let i = 0; i < corners.length; i++) {
    const a = corners.at(i - 1);
    const b = corners[i];
    if (a[1] === b[1] || (a[1] - level) * (b[1] - level) > 0) continue;
    const x = a[0] + ((level - a[1]) / (b[1] - a[1])) * (b[0] - a[0]);
    left = Math.min(left, x);
    right = Math.max(right, x);
  }
  return [left, right];
}

// A polygon that rounding has flattened holds nothing.
function isInside([x, y], corners) {
  let hasArea = false;
  for (let i = 0; i < corners.length; i++) {
    const a = corners.at(i - 1);
    const b = corners[i];
    const side = (b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0]);
    if (side < 0) return false;
    hasArea ||= side > 0;
  }
  return hasArea;
}
