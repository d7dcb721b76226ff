// The ticks of the two axes. They are placed in percent, so they follow the picture into print.

const LETTER_WIDTH = 7.5;
const LONGEST_LEVEL_LABEL = 6; // Longer labels on the vertical axis are turned to run along it.

// The ticks on the unit coordinates from `low` to `high`, which take up `length` pixels.
function ticksOf(axis, low, high, length) {
  const ends = [low, high].map((unit) => valueOn(axis, clamp(unit, -1, 1)));
  const letters = Math.max(0, ...ticksBetween(...ends, 8).map((tick) => tick.label.length));
  const room = Math.max(56, letters * LETTER_WIDTH + 20);
  const share = (clamp(high, -1, 1) - clamp(low, -1, 1)) / (high - low);
  for (let count = Math.max(2, (length * share) / room); ; count++) {
    const ticks = ticksBetween(...ends, count);
    if (ticks.length >= 2 || count > 4) return ticks;
  }
}

function tickAt(label, side, share) {
  const tick = element("span", label, "tick");
  tick.style[side] = `${100 * share}%`;
  return tick;
}

function showAxes(figure, viewport, [across, up]) {
  const plot = figure.querySelector(".slice-plot");
  const [left, bottom] = viewport.pointAt([0, 1]);
  const [right] = viewport.pointAt([1, 1]);
  const [, top] = viewport.pointAt([0, 0]);

  const below = ticksOf(across, left, right, plot.clientWidth).map(({ value, label }) =>
    tickAt(label, "left", viewport.spotOf([unitOn(across, value), bottom])[0]),
  );
  figure.querySelector(".ticks-below").replaceChildren(...below);

  const beside = ticksOf(up, bottom, top, plot.clientHeight).map(({ value, label }) =>
    tickAt(label, "top", viewport.spotOf([0, unitOn(up, value)])[1]),
  );
  const column = figure.querySelector(".ticks-beside");
  const isLong = beside.some((tick) => tick.textContent.length > LONGEST_LEVEL_LABEL);
  column.replaceChildren(...beside);
  column.classList.toggle("turned", isLong);
}
