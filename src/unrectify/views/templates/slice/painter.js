// Paints the canvas: the colours, then edges, the decision boundary, curves and samples.

// Edges are drawn twice. Soft light deepens the colour below without greying it, and black ink
// makes a few edges crisp. Each fades until the average pixel gets at most its `ink`.
const EDGE_STROKES = [
  { blending: "soft-light", darkest: 0.8, ink: 0.22 },
  { blending: "source-over", darkest: 0.35, ink: 0.015 },
];
const EDGE_WIDTH = 0.8;

function forEachPixel(viewport, width, height, visit) {
  for (let row = 0; row < height; row++) {
    const down = (row + 0.5) / height;
    const [left, y] = viewport.pointAt([0, down]);
    const step = (viewport.pointAt([1, down])[0] - left) / width;
    for (let column = 0; column < width; column++) {
      visit(row * width + column, left + (column + 0.5) * step, y);
    }
  }
}

class Painter {
  constructor(canvas, viewport, data, model) {
    Object.assign(this, { canvas, viewport, data, model });
    this.context = canvas.getContext("2d");
    this.boundary = readFloats(data.boundary);
    this.curves = data.curves.map((curve) => ({ ...curve, points: readFloats(curve.points) }));
  }

  // `density` is the number of the canvas's pixels to one of the page's.
  paint(colouring, edges, density) {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    if (!this.width || !this.height) return;
    this.canvas.width = Math.round(this.width * density);
    this.canvas.height = Math.round(this.height * density);
    this.paintColours(colouring);
    this.context.scale(this.canvas.width / this.width, this.canvas.height / this.height);
    this.context.lineCap = this.context.lineJoin = "round";
    this.paintEdges(edges);
    this.stroke(this.segments(this.boundary).path, "#000", 2);
    if (this.data.outline) this.paintOutline();
    for (const curve of this.curves) this.paintCurve(curve);
    for (const dot of this.data.dots) this.paintDot(dot);
  }

  place(point) {
    const [across, down] = this.viewport.spotOf(point);
    return [across * this.width, down * this.height];
  }

  stroke(path, strokeStyle, lineWidth) {
    Object.assign(this.context, { strokeStyle, lineWidth });
    this.context.stroke(path);
  }

  paintColours({ colourAt }) {
    const { width, height } = this.canvas;
    const items = this.model.itemsIn(this.viewport, width, height);
    const image = new ImageData(width, height);
    const pixels = new Uint32Array(image.data.buffer);
    forEachPixel(this.viewport, width, height, (pixel, x, y) => {
      if (items[pixel] >= 0) pixels[pixel] = colourAt(items[pixel], x, y);
    });
    this.context.putImageData(image, 0, 0);
  }

  // From four numbers for each segment: those that may be in view, and about their length there.
  segments(ends) {
    const path = new Path2D();
    let length = 0;
    for (let i = 0; i < ends.length; i += 4) {
      const [ax, ay] = this.place([ends[i], ends[i + 1]]);
      const [bx, by] = this.place([ends[i + 2], ends[i + 3]]);
      if (Math.max(ax, bx) < 0 || Math.min(ax, bx) > this.width) continue;
      if (Math.max(ay, by) < 0 || Math.min(ay, by) > this.height) continue;
      path.moveTo(ax, ay);
      path.lineTo(bx, by);
      length += Math.min(Math.hypot(bx - ax, by - ay), this.height);
    }
    return { path, length };
  }

  paintEdges(ends) {
    const { path, length } = this.segments(ends);
    const covered = (length * EDGE_WIDTH) / (this.width * this.height);
    for (const { blending, darkest, ink } of EDGE_STROKES) {
      this.context.globalCompositeOperation = blending;
      this.stroke(path, `rgb(0 0 0 / ${Math.min(darkest, ink / covered)})`, EDGE_WIDTH);
    }
  }

  // Whatever was painted outside the outline is veiled.
  paintOutline() {
    const path = new Path2D();
    for (const corner of this.data.outline) path.lineTo(...this.place(corner));
    path.closePath();
    const outside = new Path2D(path);
    outside.rect(0, 0, this.width, this.height);
    Object.assign(this.context, { globalCompositeOperation: "source-atop", fillStyle: "#fffa" });
    this.context.fill(outside, "evenodd");
    this.context.globalCompositeOperation = "source-over";
    this.stroke(path, "#777", 2);
  }

  paintCurve({ points, colour }) {
    const path = new Path2D();
    for (let i = 0; i < points.length; i += 2) {
      path.lineTo(...this.place([points[i], points[i + 1]]));
    }
    this.stroke(path, "#fff", 3.5);
    this.stroke(path, colour, 2);
  }

  // Dots shrink where there are many, and a projected sample is a square.
  paintDot({ point, colour, isProjected }) {
    const room = (this.width * this.height) / this.data.dots.length;
    const radius = clamp((this.viewport.zoom * Math.sqrt(room)) / 9, 2, 4);
    const [x, y] = this.place(point);
    const path = new Path2D();
    if (isProjected) path.rect(x - 0.8 * radius, y - 0.8 * radius, 1.6 * radius, 1.6 * radius);
    else path.arc(x, y, radius, 0, 2 * Math.PI);
    this.context.fillStyle = colour;
    this.context.fill(path);
    this.stroke(path, "#000", 0.8);
  }
}
