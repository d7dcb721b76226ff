// What lies over the canvas: labelled points, the inset's frame, the cursor and its region.

const TAG_GAP = 8; // In pixels, from a pin to its tag.

function pinAt(pin, viewport, point) {
  pin.hidden = !point || !viewport.shows(point);
  if (pin.hidden) return;
  const [across, down] = viewport.spotOf(point);
  pin.style.left = `${100 * across}%`;
  pin.style.top = `${100 * down}%`;
  const tag = pin.querySelector(".tag");
  if (!tag) return;
  const width = (tag.offsetWidth + TAG_GAP) / pin.parentElement.clientWidth;
  const height = (tag.offsetHeight + TAG_GAP) / pin.parentElement.clientHeight;
  pin.classList.toggle("leftwards", opensBack(across, width));
  pin.classList.toggle("upwards", opensBack(down, height));
}

// A tag opens away from the middle of the picture, unless it lacks the room there.
function opensBack(place, size) {
  return place < 0.5 ? place > size : 1 - place < size;
}

function showPins(figure, viewport, data) {
  figure.querySelectorAll(".labelled").forEach((pin, i) => pinAt(pin, viewport, data.pins[i]));
  if (!data.inset) return;
  const spots = data.inset.map((corner) => viewport.spotOf(corner)).join(" ");
  for (const frame of figure.querySelectorAll("polygon")) frame.setAttribute("points", spots);
  const [upperRight, lowerRight] = [data.inset[2], data.inset[1]];
  const isLine = data.dimension === 1;
  pinAt(figure.querySelector(".inset-label"), viewport, isLine ? lowerRight : upperRight);
}

// `edges` has four numbers for each side of the region under the `cursor`.
function showCursor(figure, viewport, cursor, edges) {
  pinAt(figure.querySelector(".slice-cursor"), viewport, cursor);
  let path = "";
  for (let i = 0; i < edges.length; i += 2) {
    path += `${i % 4 ? "L" : "M"}${viewport.spotOf([edges[i], edges[i + 1]])}`;
  }
  figure.querySelector(".chosen-region").setAttribute("d", path);
}
