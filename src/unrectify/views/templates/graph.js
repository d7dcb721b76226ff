// Colours the graph by a measure, and links its boxes with the rows of the layer table.
(function () {
  const graph = document.getElementById("graph");
  if (!graph) return;
  const shadings = JSON.parse(graph.querySelector("script").textContent);
  const select = document.getElementById("measure");
  const boxes = [...graph.querySelectorAll(".box")];
  const rows = [...document.querySelector('[data-table="layers"]').tBodies[0].rows];
  const rowsOf = (box) => box.dataset.rows.split(" ").map((index) => rows[index]);
  const boxOf = new Map(boxes.flatMap((box) => rowsOf(box).map((row) => [row, box])));

  function colour() {
    const chosen = select.selectedIndex;
    graph.querySelectorAll(".scale").forEach((scale, i) => (scale.hidden = i !== chosen));
    boxes.forEach((box, i) => {
      const shade = shadings[chosen][i];
      box.classList.toggle("shaded", shade !== null);
      box.querySelector("rect").style.fill = shade?.colour ?? "";
      box.querySelector(".value").textContent = shade?.text ?? "";
    });
  }

  function choose(box) {
    document.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
    [box, ...rowsOf(box)].forEach((element) => element.classList.add("chosen"));
  }

  function goTo(element) {
    element.focus({ preventScroll: true });
    element.scrollIntoView({ block: "center", inline: "nearest" });
  }

  // The items are one stop for the Tab key. Arrows move among them, and Enter acts as a click.
  function makeNavigable(items, activate) {
    let current = items[0];
    items.forEach((item, i) => {
      item.tabIndex = item === current ? 0 : -1;
      item.addEventListener("focusin", () => {
        current.tabIndex = -1;
        current = item;
        current.tabIndex = 0;
      });
      item.addEventListener("click", () => activate(item));
      item.addEventListener("keydown", (event) => {
        const target = { ArrowUp: i - 1, ArrowDown: i + 1, Home: 0, End: items.length - 1 }[event.key];
        if (event.key === "Enter" || event.key === " ") activate(item);
        else if (target !== undefined) items[target]?.focus();
        else return;
        event.preventDefault();
      });
    });
  }

  makeNavigable(boxes, (box) => {
    choose(box);
    goTo(rowsOf(box).at(-1)); // The box is named after its last node.
  });
  makeNavigable(rows, (row) => {
    choose(boxOf.get(row));
    goTo(boxOf.get(row));
  });
  if (select) {
    select.addEventListener("change", colour);
    addEventListener("pageshow", colour); // After Back, the browser may have set the control.
    colour();
  }
})();
