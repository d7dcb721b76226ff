// The keyboard. Arrows move the cursor, and the view follows it.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5, _: 0.5 };
const [SHORT_STEP, LONG_STEP] = [0.02, 0.2]; // As shares of what is in view.

function listenToKeys(plot, view) {
  plot.addEventListener("keydown", (event) => {
    if (event.target !== plot || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) {
      const length = event.shiftKey ? LONG_STEP : SHORT_STEP;
      view.stepCursor(ARROWS[event.key].map((direction) => direction * length));
    } else if (event.key in ZOOM_KEYS) {
      view.zoom(ZOOM_KEYS[event.key]);
    } else if (event.key === "0") {
      view.reset();
    } else {
      return;
    }
    event.preventDefault();
  });
}
