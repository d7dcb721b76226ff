// The lines that say what the network does at a point.

const NEAR_A_DOT = 0.015; // As a share of the picture.

function coordinatesOf(point, viewport, data) {
  const coordinates = data.axes.slice(0, data.dimension).map((axis, i) => {
    const step = axis.half / viewport.zoom / 500;
    return `${axis.name} = ${resolved(valueOn(axis, point[i]), step)}`;
  });
  return coordinates.join(", ");
}

// Each input is `middle + x·across + y·up` at the point (x, y).
function inputsAt([x, y], inputs) {
  const values = inputs.map(({ name, middle, across, up }) => {
    return `${name} = ${brief(middle + x * across + y * up)}`;
  });
  return values.join(", ");
}

function nearestDot(point, viewport, dots) {
  const [across, down] = viewport.spotOf(point);
  let [nearest, least] = [null, NEAR_A_DOT];
  for (const dot of dots) {
    const spot = viewport.spotOf(dot.point);
    const distance = Math.hypot(spot[0] - across, spot[1] - down);
    if (distance < least) [nearest, least] = [dot, distance];
  }
  return nearest;
}

function readoutAt(point, item, viewport, data, model) {
  const lines = [coordinatesOf(point, viewport, data)];
  if (item < 0) return [...lines, "outside the domain"];
  if (data.inputs.length) lines.push(inputsAt(point, data.inputs));
  const dot = nearestDot(point, viewport, data.dots);
  if (dot) lines.push(`near ${dot.text}`);
  const label = data.classLabels[model.classes[item]];
  if (label) lines.push(label);
  return [...lines, ...model.describe(item, point)];
}
