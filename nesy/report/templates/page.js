"use strict";

// The page is whole without this script, which adds sorting and filtering.
function enliven(table) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headers = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });

  function sortBy(header) {
    const current = header.getAttribute("aria-sort");
    const opposite = { ascending: "descending", descending: "ascending" }[current];
    const order = opposite ?? header.dataset.first ?? "ascending";
    const sign = order === "ascending" ? 1 : -1;
    const keyed = rows.map((row) => {
      const cell = row.cells[header.cellIndex];
      return [row, "value" in cell.dataset ? parseFloat(cell.dataset.value) : cell.textContent];
    });
    // A rule with no figure goes last in either direction.
    keyed.sort(([, a], [, b]) =>
      typeof a === "string" ? sign * collator.compare(a, b) : isNaN(a) - isNaN(b) || sign * (a - b) || 0,
    );
    body.replaceChildren(...keyed.map(([row]) => row));
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", order);
  }

  for (const header of headers) {
    const button = document.createElement("button");
    button.type = "button";
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortBy(header));
    header.append(button);
  }

  const [find, head, shown] = ["find", "head", "shown"].map((id) => document.getElementById(id));
  const folded = (text) => text.normalize("NFKC").toLowerCase();
  const texts = rows.map((row) => folded(`${row.cells[1].textContent} ${row.cells[2].textContent}`));

  function filter() {
    const words = folded(find.value).split(/\s+/);
    rows.forEach((row, place) => {
      const isWanted = head.value === "" || head.value === row.dataset.head;
      row.hidden = !(isWanted && words.every((word) => texts[place].includes(word)));
    });
    const count = rows.filter((row) => !row.hidden).length;
    shown.value = `Showing ${count.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    shown.parentElement.classList.toggle("active", count < rows.length);
  }

  find.addEventListener("input", filter);
  head.addEventListener("change", filter);
  shown.parentElement.hidden = false;
  filter();
}

function nameRulesUnderPointer(strips) {
  const order = strips.dataset.order.split(" ");
  const pointed = document.getElementById("pointed");
  pointed.hidden = false;
  for (const type of ["pointermove", "pointerdown"]) {
    strips.addEventListener(type, (event) => {
      const box = event.target.closest(".strip")?.getBoundingClientRect();
      const number = box && order[Math.floor(((event.clientX - box.left) / box.width) * order.length)];
      if (!number) return;
      const [, answer, condition] = document.getElementById(`rule-${number}`).cells;
      pointed.classList.add("active");
      const copy = (cell) => cell.cloneNode(true).childNodes;
      pointed.replaceChildren(`Rule ${number}: `, ...copy(answer), " ", ...copy(condition));
    });
  }
}

document.querySelectorAll("table.rules").forEach(enliven);
document.querySelectorAll("table.strips").forEach(nameRulesUnderPointer);
addEventListener("beforeprint", () => {
  document.querySelectorAll("details").forEach((details) => (details.open = true));
});
