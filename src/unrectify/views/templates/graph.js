// Colours the graph by a measure, and links its boxes with the rows of the layer table.
(function () {
  const dag = document.getElementById("dag");
  if (!dag) return;
  const boxes = [...dag.querySelectorAll(".box")];
  const table = document.querySelector('[data-table="layers"]');
  const rows = [...table.tBodies[0].rows];
  const rowsOf = (box) => box.dataset.rows.split(" ").map((index) => rows[index]);
  const select = document.getElementById("measure");

  function colour() {
    const measure = data.measures[select.value];
    if (!measure) return;
    const finite = measure.values.filter((value) => typeof value === "number");
    const [least, most] = [Math.min(...finite), Math.max(...finite)];
    const span = Math.log1p(most) - Math.log1p(least) || 1;
    boxes.forEach((box, i) => {
      const value = measure.values[i];
      const share = typeof value === "number" ? (Math.log1p(value) - Math.log1p(least)) / span : 1;
      const title = box.querySelector("title");
      box.dataset.name ??= title.textContent;
      box.querySelector("rect").style.fill = value === null ? "" : `rgba(240, 120, 20, ${0.08 + 0.62 * share})`;
      title.textContent = box.dataset.name + (value === null ? "" : `\n${measure.label}: ${brief(value)}`);
    });
    const range = finite.length ? `from ${brief(least)} (faint) to ${brief(most)} (strong), ` : "";
    document.getElementById("scale").textContent = range + measure.status;
  }

  function choose(box) {
    document.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
    [box, ...rowsOf(box)].forEach((element) => element.classList.add("chosen"));
    table.parentElement.scrollTop = rowsOf(box)[0].offsetTop - 80;
  }

  data.measures.forEach((measure, i) => select.add(new Option(measure.label, i)));
  select.addEventListener("change", colour);
  for (const box of boxes) {
    const reveal = () => {
      choose(box);
      rowsOf(box)[0].scrollIntoView({ block: "nearest" });
    };
    box.addEventListener("click", reveal);
    box.addEventListener("keydown", (event) => event.key === "Enter" && reveal());
    for (const row of rowsOf(box)) {
      row.addEventListener("click", () => {
        choose(box);
        box.scrollIntoView({ block: "center", inline: "center" });
      });
    }
  }
  colour();
})();
