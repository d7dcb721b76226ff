// Which part of the picture is in view.
//
// A *point* has the picture's unit coordinates, from -1 to 1 on both axes. A *spot* is a place on
// the screen, as shares of the picture's width and height from its top left corner. Where the axes
// are oblique, the `shear` moves points sideways in proportion to their height.
class Viewport {
  constructor(shear, mostZoom) {
    this.shear = shear;
    this.halfWidth = 1 + Math.abs(shear);
    this.mostZoom = mostZoom;
    this.reset();
  }

  reset() {
    Object.assign(this, { left: 0, top: 0, zoom: 1 });
  }

  spotOf([x, y]) {
    const across = (1 + (x + this.shear * y) / this.halfWidth) / 2;
    const down = (1 - y) / 2;
    return [(across - this.left) * this.zoom, (down - this.top) * this.zoom];
  }

  pointAt([across, down]) {
    const y = 1 - 2 * (this.top + down / this.zoom);
    const sheared = (2 * (this.left + across / this.zoom) - 1) * this.halfWidth;
    return [sheared - this.shear * y, y];
  }

  // Zoom by `factor`, and bring what is at the spot `from` to the spot `to`, as far as edges allow.
  move(from, to, factor = 1) {
    const zoom = clamp(this.zoom * factor, 1, this.mostZoom);
    const moved = (edge, axis) => edge + from[axis] / this.zoom - to[axis] / zoom;
    this.left = clamp(moved(this.left, 0), 0, 1 - 1 / zoom);
    this.top = clamp(moved(this.top, 1), 0, 1 - 1 / zoom);
    this.zoom = zoom;
  }

  shows(point) {
    return this.spotOf(point).every((share) => share >= -1e-9 && share <= 1 + 1e-9);
  }
}

// The value on an axis at a unit coordinate, and the reverse.
function valueOn(axis, unit) {
  return axis.middle + unit * axis.half;
}

function unitOn(axis, value) {
  return (value - axis.middle) / axis.half;
}
