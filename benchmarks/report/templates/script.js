"use strict";

// A click on a header sorts by its column, and a second click reverses the order. Empty cells stay last.
function getSortKey(cell) {
  if (cell.dataset.value !== undefined) return Number(cell.dataset.value);
  return cell.matches(".muted") ? "" : cell.textContent.trim();
}

for (const button of document.querySelectorAll(".sortable thead button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = [...body.rows].map((row) => [getSortKey(row.cells[heading.cellIndex]), row]);
    keyed.sort(([a], [b]) => {
      if (a === "" || b === "") return (a === "") - (b === "");
      if (typeof a === "number" && typeof b === "number") return sign * (a - b);
      return sign * String(a).localeCompare(String(b), undefined, { numeric: true });
    });
    body.append(...keyed.map(([, row]) => row));
  });
}

// The page embeds every row's paired difference from each selectable reference.
for (const select of document.querySelectorAll(".reference-selector select")) {
  const comparisons = JSON.parse(select.dataset.comparisons);
  const rows = [...select.closest("section").querySelectorAll(".results tbody tr")];
  const cells = rows.map((row) => ['[data-column="Difference"]', ".verdict", ".against"].map((selector) => row.querySelector(selector)));
  if (cells[0].includes(null)) continue;
  const defaults = cells.map(([difference, verdict, against]) =>
    [difference.textContent, difference.dataset.value ?? null, verdict.textContent, against.textContent]);
  select.parentElement.hidden = false;
  select.addEventListener("change", () => {
    cells.forEach(([difference, verdict, against], index) => {
      const [text, value, verdictText, caption] = select.value ? comparisons[select.value - 1][index] : defaults[index];
      difference.textContent = text.replace(" (", "\n(");
      if (value === null) delete difference.dataset.value;
      else difference.dataset.value = value;
      verdict.textContent = verdict.dataset.verdict = verdictText;
      against.textContent = caption;
    });
  });
}

// Hovering over a row dims the other series in every chart.
for (const section of document.querySelectorAll("section")) {
  const series = section.querySelectorAll(".chart .series");
  section.addEventListener("pointerover", (event) => {
    const row = event.target.closest("[data-row]")?.dataset.row;
    for (const line of series) line.classList.toggle("dimmed", row !== undefined && line.dataset.row !== row);
  });
}
