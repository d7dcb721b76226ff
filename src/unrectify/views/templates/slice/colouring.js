// A colouring gives a pixel's colour by `colourAt(item, x, y)`. One by a number also has a `scale`.

const BLANK = 0; // The pixel for a value that is not finite.

// A colour such as "#1f77b4" as the four bytes of a pixel, read as one number.
function pixelOf(colour) {
  const parts = [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));
  return new Uint32Array(Uint8Array.of(...parts, 255).buffer)[0];
}

function colouringBy(choice, data, model) {
  if (choice === "nothing") {
    const white = pixelOf("#ffffff");
    return { colourAt: () => white };
  }
  if (choice === "class") {
    const pixels = [];
    for (const number in data.classColours) pixels[number] = pixelOf(data.classColours[number]);
    return { colourAt: (item) => pixels[model.classes[item]] ?? BLANK };
  }
  if (choice === "slope") {
    return byNumber(data.slopeScale, data.ramp, (item, x, y) => model.slopeAt(item, x, y));
  }
  const output = Number(choice);
  const scale = data.outputScales[output];
  return byNumber(scale, data.ramp, (item, x, y) => model.outputAt(output, item, x, y));
}

function byNumber(scale, ramp, valueAt) {
  const pixels = Uint32Array.from(ramp, pixelOf);
  const last = pixels.length - 1;
  const factor = last / (scale.high - scale.low);
  const isFlat = scale.low === scale.high;
  function colourAt(item, x, y) {
    const shade = isFlat ? last / 2 : (valueAt(item, x, y) - scale.low) * factor;
    return pixels[clamp(Math.round(shade), 0, last)] ?? BLANK;
  }
  return { colourAt, scale };
}

function showLegend(figure, choice, { scale }, ramp) {
  for (const list of figure.querySelectorAll(".class-key")) list.hidden = choice !== "class";
  const key = figure.querySelector(".scale-key");
  key.hidden = !scale;
  if (!scale) return;
  const isFlat = scale.low === scale.high;
  const colours = isFlat ? Array(2).fill(ramp[ramp.length >> 1]) : ramp;
  const step = (scale.high - scale.low) / 100;
  key.querySelector(".scale-title").textContent = scale.title;
  key.querySelector(".scale-bar").style.background = `linear-gradient(to right, ${colours})`;
  const labels = isFlat
    ? [`${brief(scale.low)} everywhere`]
    : [0, 0.5, 1].map((share) => resolved(between(scale.low, scale.high, share), step));
  key.querySelector(".scale-ticks").replaceChildren(...labels.map((text) => element("span", text)));
}
