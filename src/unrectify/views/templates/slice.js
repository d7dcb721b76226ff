// Draws each slice on a canvas, in unit coordinates, with pan, zoom and a readout.
(function () {
  const brief = (value) => String(Number.isSafeInteger(value) ? value : Number(value.toPrecision(4)));
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer;
  const floats = (text) => new Float32Array(bytes(text));
  const integers = (text) => new Uint32Array(bytes(text));
  const rgb = (parts) => `rgb(${parts.map(Math.round).join(",")})`;
  const rampColour = (share) => rgb([255 - 40 * share, 247 - 175 * share, 215 - 190 * share]);

  function segments(numbers, wanted = () => true) {
    const path = new Path2D();
    for (let i = 0; i < numbers.length; i += 4) {
      if (!wanted(i / 4)) continue;
      path.moveTo(numbers[i], numbers[i + 1]);
      path.lineTo(numbers[i + 2], numbers[i + 3]);
    }
    return path;
  }

  // A model has items, each with a class and a slope. It can trace one, and find one at a point.
  function exactModel(slice) {
    const [points, sizes, owners] = [floats(slice.points), integers(slice.sizes), integers(slice.owners)];
    const [slopes, maps] = [floats(slice.slopes), floats(slice.maps)];
    const [edges, divides] = [floats(slice.edges), integers(slice.divides)];
    const starts = [0];
    sizes.forEach((size) => starts.push(starts.at(-1) + 2 * size));
    const holds = (item, x, y) => {
      for (let b = starts[item], a = starts[item + 1] - 2; b < starts[item + 1]; a = b, b += 2) {
        const side = (points[b] - points[a]) * (y - points[a + 1]) - (points[b + 1] - points[a + 1]) * (x - points[a]);
        if (side < 0) return false;
      }
      return points[starts[item]] !== points[starts[item] + 2] || points[starts[item] + 1] !== points[starts[item] + 3];
    };
    const formula = (item, output, row) => {
      const at = (owners[item] * slice.outputs.length + row) * (slice.axes.length + 1);
      const terms = [...slice.axes.map((axis, i) => `${brief(maps[at + i])} ${axis}`), brief(maps[at + slice.axes.length])];
      return `y${output} = ${terms.join(" + ").replaceAll("+ -", "− ")}`;
    };
    return {
      slope: (item) => slopes[owners[item]],
      // The first output's least and largest value on an item, each with a place along its gradient.
      ramp(item) {
        const d = slice.axes.length, at = owners[item] * slice.outputs.length * (d + 1);
        const [gx, gy = 0] = slice.half.map((half, i) => maps[at + i] * half);
        const centre = slice.middle.reduce((sum, middle, i) => sum + maps[at + i] * middle, maps[at + d]);
        const rises = Array.from({ length: sizes[item] }, (_, i) => gx * points[starts[item] + 2 * i] + gy * points[starts[item] + 2 * i + 1]);
        const square = gx * gx + gy * gy || 1;
        return [Math.min(...rises), Math.max(...rises)].map((rise) => [centre + rise, (gx * rise) / square, (gy * rise) / square]);
      },
      trace(path, item) {
        path.moveTo(points[starts[item]], points[starts[item] + 1]);
        for (let i = starts[item] + 2; i < starts[item + 1]; i += 2) path.lineTo(points[i], points[i + 1]);
        path.lineTo(points[starts[item]], points[starts[item] + 1]);
      },
      find: (x, y) => sizes.findIndex((_, item) => holds(item, x, y)),
      details: (item) => [`region ${owners[item]}`, ...slice.outputs.map((output, row) => formula(item, output, row))],
      edges: (stage) => segments(edges, (i) => stage >= slice.stages.length || (stage > 0 && (divides[i] >>> (stage - 1)) & 1)),
      outline: segments(floats(slice.boundary)),
    };
  }

  function sampledModel(slice) {
    const [slopes, values] = [floats(slice.slopes), floats(slice.values)];
    const step = 2 / (slice.stops - 1);
    const rows = slice.axes.length === 2 ? slice.stops : 1;
    const nearest = (value) => Math.round((value + 1) / step);
    const outline = new Path2D();
    if (slice.inset) outline.rect(-slice.inset, rows > 1 ? -slice.inset : -1, 2 * slice.inset, rows > 1 ? 2 * slice.inset : 2);
    return {
      slope: (item) => slopes[item],
      ramp: (item) => [[values[item]], [values[item]]],
      trace(path, item) {
        const [x, y] = [Math.floor(item / rows), item % rows].map((index) => (index - 0.5) * step - 1);
        path.rect(x, y, step, rows > 1 ? step : 2 + step);
      },
      find: (x, y) => nearest(x) * rows + (rows > 1 ? nearest(y) : 0),
      details: (item) => [`y0 = ${brief(values[item])}`, "at the nearest grid point"],
      edges: () => new Path2D(),
      outline,
    };
  }

  function show(figure, slice) {
    const model = slice.kind === "exact" ? exactModel(slice) : sampledModel(slice);
    const [canvas, select, slider] = ["canvas", "select", "input"].map((name) => figure.querySelector(name));
    const [classes, marks] = [integers(slice.classes), floats(slice.marks)];
    const present = [...new Set(classes)].sort((a, b) => a - b);
    const className = (number) => slice.names[number];
    const classColour = (number) => {
      const index = (present.at(-1) < 20 ? number : present.indexOf(number)) % 20;
      return rgb(slice.palette[index].map((part) => 255 - 0.55 * (255 - part)));
    };
    const steepest = classes.reduce((most, _, item) => Math.max(most, model.slope(item)), 0);
    const ramps = Array.from(classes, (_, item) => model.ramp(item));
    const lowest = ramps.reduce((least, [[value]]) => Math.min(least, value), Infinity);
    const range = ramps.reduce((most, [, [value]]) => Math.max(most, value - lowest), 0);
    const picture = document.createElement("canvas");
    let view = { x: 0, y: 0, zoom: 1 };
    let fills, edges, hovered = -1, grabbed = null;

    const shade = (value, span) => rampColour(Math.round((64 * value) / (span || 1)) / 64);

    function outputColour(item) {
      const [[low, ...from], [high, ...to]] = ramps[item];
      if (high - low <= range / 32) return shade((low + high) / 2 - lowest, range);
      const gradient = picture.getContext("2d").createLinearGradient(...from, ...to);
      [low, high].forEach((value, stop) => gradient.addColorStop(stop, shade(value - lowest, range)));
      return gradient;
    }

    function restyle() {
      const [byClass, bySlope] = [select.value === "class", select.value === "slope"];
      const paths = new Map();
      classes.forEach((number, item) => {
        const colour = byClass ? classColour(number) : bySlope ? shade(model.slope(item), steepest) : outputColour(item);
        if (!paths.has(colour)) paths.set(colour, new Path2D());
        model.trace(paths.get(colour), item);
      });
      const keys = byClass
        ? present.slice(0, 20).map((number) => [className(number), classColour(number)])
        : [0, 0.5, 1].map((share) => [`${select.value} ${brief(bySlope ? share * steepest : lowest + share * range)}`, rampColour(share)]);
      const chip = ([text, colour]) => Object.assign(document.createElement("span"), { textContent: text, style: `background:${colour}` });
      figure.querySelector(".legend").replaceChildren(...keys.map(chip));
      fills = paths;
    }

    function restage() {
      const stage = slider ? Number(slider.value) : Infinity;
      edges = model.edges(stage);
      if (!slider) return;
      const [name, count] = stage ? slice.stages[stage - 1] : ["the input", 1];
      figure.querySelector(".stage").textContent = `${count.toLocaleString("en")} region${count > 1 ? "s" : ""} up to ${name}`;
    }

    function place(context) {
      const half = canvas.width / 2, scale = half * view.zoom;
      context.setTransform(scale, 0, 0, -scale, half - scale * view.x, half + scale * view.y);
      return devicePixelRatio / scale;
    }

    function redraw() {
      canvas.width = canvas.height = picture.width = picture.height = Math.round(canvas.clientWidth * devicePixelRatio);
      const context = picture.getContext("2d"), pixel = place(context);
      for (const [colour, path] of fills) {
        context.fillStyle = colour;
        context.fill(path);
      }
      context.lineWidth = pixel * Math.min(1, (0.25 + 30 / Math.sqrt(classes.length)) * Math.sqrt(view.zoom));
      context.strokeStyle = "#222b";
      context.stroke(edges);
      Object.assign(context, { lineWidth: 2.5 * pixel, strokeStyle: "#000", lineCap: "round", fillStyle: "#fff" });
      context.stroke(model.outline);
      context.lineWidth = pixel;
      for (let i = 0; i < marks.length; i += 2) {
        context.beginPath();
        context.arc(marks[i], marks[i + 1], (marks.length > 20 ? 2.5 : 5) * pixel, 0, 2 * Math.PI);
        context.fill();
        context.stroke();
      }
      highlight();
    }

    function highlight() {
      const context = canvas.getContext("2d"), path = new Path2D();
      context.reset();
      context.drawImage(picture, 0, 0);
      if (hovered < 0) return;
      model.trace(path, hovered);
      Object.assign(context, { lineWidth: 2 * place(context), strokeStyle: "#e0115f" });
      context.stroke(path);
    }

    function pointer(event) {
      const box = canvas.getBoundingClientRect();
      const [x, y] = [(event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height];
      return [view.x + (2 * x - 1) / view.zoom, view.y + (2 * y - 1) / view.zoom];
    }

    function move(x, y, zoom) {
      const within = (value) => Math.max(1 / zoom - 1, Math.min(1 - 1 / zoom, value));
      view = { x: within(x), y: within(y), zoom };
      redraw();
    }

    function zoomAt([x, y], factor) {
      const zoom = Math.max(1, Math.min(1e4, view.zoom * factor)), kept = view.zoom / zoom;
      move(x + (view.x - x) * kept, y + (view.y - y) * kept, zoom);
    }

    function inspect(event) {
      const point = pointer(event).map((value) => Math.max(-1, Math.min(1, value)));
      hovered = model.find(...point);
      if (hovered >= 0) {
        const where = slice.axes.map((axis, i) => `${axis} = ${brief(slice.middle[i] + point[i] * slice.half[i])}`);
        const lines = [where.join(", "), ...(slice.names ? [className(classes[hovered])] : []), `slope ${brief(model.slope(hovered))}`];
        figure.querySelector(".readout").textContent = [...lines, ...model.details(hovered)].join("\n");
      }
      highlight();
    }

    canvas.addEventListener("pointerdown", (event) => {
      grabbed = pointer(event);
      canvas.setPointerCapture(event.pointerId);
      inspect(event);
    });
    canvas.addEventListener("lostpointercapture", () => (grabbed = null));
    canvas.addEventListener("pointermove", (event) => {
      if (!grabbed) return inspect(event);
      const [x, y] = pointer(event);
      move(view.x + grabbed[0] - x, view.y + grabbed[1] - y, view.zoom);
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      zoomAt(pointer(event), Math.exp(-event.deltaY / 400));
    }, { passive: false });
    for (const button of figure.querySelectorAll("button")) {
      button.addEventListener("click", () => zoomAt([view.x, view.y], Number(button.dataset.zoom)));
    }
    select.addEventListener("change", () => (restyle(), redraw()));
    slider?.addEventListener("input", () => (restage(), redraw()));
    if (!slice.names) select.querySelector('[value="class"]').remove();
    if (present.length === 1) select.value = "output";
    restyle();
    restage();
    new ResizeObserver(() => canvas.clientWidth && redraw()).observe(figure);
  }

  document.querySelectorAll(".slice").forEach((figure) => show(figure, JSON.parse(figure.querySelector("script").textContent)));
})();
