// What is drawn where the regions are curved or too many. It answers as ExactRegions does.
//
// An *item* is a point of the raster of classes. Outputs and slopes are known on a coarser grid.
// Both reach to the picture's edges, and are stored row by row from the bottom.
class SampledGrid {
  mostZoom = 64;

  constructor(data) {
    this.data = data;
    this.classes = readRuns(data.classes);
    this.slopes = readFloats(data.slopes);
    this.values = data.values.map(readFloats);
  }

  itemAt([x, y]) {
    if (Math.abs(x) > 1 || Math.abs(y) > 1) return -1;
    const [rows, columns] = this.data.raster;
    const cell = (unit, count) => Math.round(((unit + 1) / 2) * (count - 1));
    return cell(y, rows) * columns + cell(x, columns);
  }

  itemsIn(viewport, width, height) {
    const items = new Int32Array(width * height);
    forEachPixel(viewport, width, height, (pixel, x, y) => (items[pixel] = this.itemAt([x, y])));
    return items;
  }

  interpolated(field, x, y) {
    const rows = this.data.grid[0];
    const columns = this.data.grid[1];
    const across = ((x + 1) / 2) * (columns - 1);
    const up = ((y + 1) / 2) * (rows - 1);
    const column = Math.min(columns - 2, Math.floor(across));
    const row = Math.min(rows - 2, Math.floor(up));
    const at = row * columns + column;
    const below = between(field[at], field[at + 1], across - column);
    const above = between(field[at + columns], field[at + columns + 1], across - column);
    return between(below, above, up - row);
  }

  slopeAt(item, x, y) {
    return this.interpolated(this.slopes, x, y);
  }

  outputAt(output, item, x, y) {
    return this.data.outputScales[output].low + this.interpolated(this.values[output], x, y);
  }

  edgesAround() {
    return [];
  }

  describe(item, point) {
    const values = this.data.outputs.map(
      (name, output) => `${name} ≈ ${brief(this.outputAt(output, item, ...point))}`,
    );
    const slope = `slope ≈ ${brief(this.slopeAt(item, ...point), 2)}`;
    return ["interpolated between sampled points:", slope, ...values];
  }
}

function between(start, end, share) {
  return start + share * (end - start);
}
