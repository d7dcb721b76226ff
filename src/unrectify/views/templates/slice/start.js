// Connects each figure to the events that change it.

function listenToControls(controls, view) {
  const actions = {
    "zoom-in": () => view.zoom(2, MIDDLE),
    "zoom-out": () => view.zoom(0.5, MIDDLE),
    whole: () => view.reset(),
  };
  for (const button of controls.querySelectorAll("button")) {
    button.addEventListener("click", actions[button.name]);
  }
  controls.addEventListener("input", () => {
    view.readControls();
    view.drawSoon();
  });
}

for (const figure of document.querySelectorAll("figure.slice")) {
  const view = new SliceView(figure);
  const plot = figure.querySelector(".slice-plot");
  listenToControls(figure.querySelector(".slice-controls"), view);
  listenToMouse(plot, view);
  listenToWheel(plot, view);
  listenToPinch(plot, view);
  listenToKeys(plot, view);
  new ResizeObserver(() => view.drawIfResized()).observe(plot);
  addEventListener("resize", () => view.drawIfResized()); // The screen's density may have changed.
  addEventListener("beforeprint", () => view.startPrinting());
  addEventListener("afterprint", () => view.stopPrinting());
}
