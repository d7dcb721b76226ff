// What is drawn where the regions are known. An *item* is the part of a region that has one class.
//
// A *stage* is a node of the network, at which several of the final regions may still be one.
class ExactRegions {
  mostZoom = 1e4;

  constructor(data) {
    this.data = data;
    this.polygons = new Polygons(readFloats(data.corners), readIntegers(data.sizes));
    this.regions = readRuns(data.regions);
    this.classes = readRuns(data.classes);
    this.slopes = readFloats(data.slopes);
    this.maps = readFloats(data.maps);
    this.edges = readFloats(data.edges);
    this.neighbours = readIntegers(data.neighbours);
    this.setStage(data.stages.length - 1);
  }

  setStage(number) {
    this.stage = this.data.stages[number];
    this.coarser = this.stage.regions && readRuns(this.stage.regions);
  }

  atStage(region) {
    return this.coarser ? this.coarser[region] : region;
  }

  itemAt(point) {
    return this.polygons.find(point);
  }

  itemsIn(viewport, width, height) {
    return this.polygons.rasterise(viewport, width, height);
  }

  slopeAt(item) {
    return this.slopes[this.regions[item]];
  }

  // A map has four numbers: its slope on each axis, its offset, and by how much its value in
  // the middle exceeds the output's least.
  mapStart(output, item) {
    return 4 * (this.regions[item] * this.data.outputs.length + output);
  }

  outputAt(output, item, x, y) {
    const { maps, data } = this;
    const at = this.mapStart(output, item);
    const rise = maps[at] * x * data.axes[0].half + maps[at + 1] * y * data.axes[1].half;
    return data.outputScales[output].low + maps[at + 3] + rise;
  }

  // The edges between the regions of the stage: all, or those around one item's region.
  edgesAround(item = null) {
    const own = item === null ? null : this.atStage(this.regions[item]);
    const kept = [];
    for (let edge = 0; 2 * edge < this.neighbours.length; edge++) {
      const a = this.atStage(this.neighbours[2 * edge]);
      const b = this.atStage(this.neighbours[2 * edge + 1]);
      if (a === b || (own !== null && a !== own && b !== own)) continue;
      kept.push(...this.edges.subarray(4 * edge, 4 * edge + 4));
    }
    return kept;
  }

  describe(item, point) {
    const region = this.atStage(this.regions[item]);
    const values = this.data.outputs.map((name, output) => {
      const value = `${name} = ${brief(this.outputAt(output, item, ...point))}`;
      return this.coarser ? value : `${value} = ${this.formula(output, item)}`;
    });
    const slope = `slope ${brief(this.slopeAt(item))}`;
    if (!this.coarser) return [`region ${region}`, slope, ...values];
    const parts = this.coarser.filter((other) => other === region).length;
    const later = parts > 1 ? `cut it into ${parts.toLocaleString("en")}` : "leave it whole";
    return [`region ${region} up to ${this.stage.name}; later nodes ${later}`, slope, ...values];
  }

  formula(output, item) {
    const at = this.mapStart(output, item);
    const signed = (value) => `${value < 0 ? "−" : "+"} ${brief(Math.abs(value))}`;
    const axes = this.data.axes.slice(0, this.data.dimension);
    const terms = axes.map((axis, i) => `${signed(this.maps[at + i])}\u00a0×\u00a0${axis.name}`);
    return [brief(this.maps[at + 2]), ...terms].join(" ");
  }
}
