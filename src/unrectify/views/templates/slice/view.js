// One figure: it keeps the state of the view, and draws whatever a change affects.

const PRINT_DENSITY = 3;
// A picture that moves is only sketched: at a density of 1, and without edges if they are many.
const SKETCHED_EDGES = 3000;
const REST = 150; // After so many milliseconds without a move, it is drawn in full.
const MIDDLE = [0.5, 0.5];
const CURSOR_MARGIN = 0.05; // The view pans to keep the cursor this far from its edges.

class SliceView {
  constructor(figure) {
    this.figure = figure;
    this.data = JSON.parse(figure.querySelector("script").textContent);
    this.model = this.data.isExact ? new ExactRegions(this.data) : new SampledGrid(this.data);
    this.viewport = new Viewport(this.data.shear, this.model.mostZoom);
    const canvas = figure.querySelector("canvas");
    this.painter = new Painter(canvas, this.viewport, this.data, this.model);
    this.cursor = null;
    this.cursorEdges = [];
    this.isDrawDue = this.isMoving = this.isPrinting = false;
    this.readControls();
    this.draw();
  }

  readControls() {
    const { figure, data, model } = this;
    const [choice, stage, edges] = ["colour", "stage", "edges"].map((name) =>
      figure.querySelector(`[name=${name}]`),
    );
    this.colouring = colouringBy(choice.value, data, model);
    showLegend(figure, choice.value, this.colouring, data.ramp);
    if (stage) {
      model.setStage(Number(stage.value));
      stage.setAttribute("aria-valuetext", model.stage.text);
      figure.querySelector(".stage").replaceChildren(lineOf(model.stage.text));
    }
    this.edges = edges?.checked ? model.edgesAround() : [];
    for (const key of figure.querySelectorAll(".edge-key")) key.hidden = !this.edges.length;
    if (this.cursor) this.inspect(this.cursor);
  }

  drawSoon() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => {
      this.isDrawDue = false;
      if (!this.isPrinting) this.draw();
    });
  }

  draw(density = devicePixelRatio) {
    const hasEdges = !this.isMoving || this.edges.length <= 4 * SKETCHED_EDGES;
    this.painter.paint(this.colouring, hasEdges ? this.edges : [], this.isMoving ? 1 : density);
    showAxes(this.figure, this.viewport, this.data.axes);
    showPins(this.figure, this.viewport, this.data);
    showCursor(this.figure, this.viewport, this.cursor, this.cursorEdges);
  }

  drawIfResized() {
    const { canvas } = this.painter;
    if (canvas.width !== Math.round(canvas.clientWidth * devicePixelRatio)) this.drawSoon();
  }

  // Paper gets the whole picture. The screen returns to where it was.
  startPrinting() {
    const before = { ...this.viewport };
    [this.isPrinting, this.isMoving] = [true, false];
    this.viewport.reset();
    this.draw(PRINT_DENSITY);
    Object.assign(this.viewport, before);
  }

  stopPrinting() {
    this.isPrinting = false;
    this.drawSoon();
  }

  move(from, to, factor = 1) {
    this.viewport.move(from, to, factor);
    this.drawSoon();
  }

  // One of the many moves of a drag, a pinch or the wheel.
  glide(from, to, factor = 1) {
    this.move(from, to, factor);
    this.isMoving = true;
    clearTimeout(this.restTimer);
    this.restTimer = setTimeout(() => {
      this.isMoving = false;
      this.drawSoon();
    }, REST);
  }

  reset() {
    this.viewport.reset();
    this.drawSoon();
  }

  // Where the cursor is on the screen, or else the middle.
  get focus() {
    const isShown = this.cursor && this.viewport.shows(this.cursor);
    return isShown ? this.viewport.spotOf(this.cursor) : MIDDLE;
  }

  zoom(factor, spot = this.focus) {
    this.move(spot, spot, factor);
  }

  stepCursor(step) {
    const wanted = this.focus.map((share, axis) => share + step[axis]);
    const point = this.viewport.pointAt(wanted).map((unit) => clamp(unit, -1, 1));
    const spot = this.viewport.spotOf(point);
    const kept = spot.map((share) => clamp(share, CURSOR_MARGIN, 1 - CURSOR_MARGIN));
    if (kept.some((share, axis) => share !== spot[axis])) this.move(spot, kept);
    this.inspect(point);
  }

  inspectSpot(spot) {
    this.inspect(this.viewport.pointAt(spot.map((share) => clamp(share, 0, 1))));
  }

  inspect(point) {
    const { figure, viewport, data, model } = this;
    const item = model.itemAt(point);
    const lines = readoutAt(point, item, viewport, data, model);
    this.cursor = point;
    this.cursorEdges = item < 0 ? [] : model.edgesAround(item);
    figure.querySelector(".readout").replaceChildren(...lines.map(lineOf));
    showCursor(figure, viewport, point, this.cursorEdges);
  }
}
