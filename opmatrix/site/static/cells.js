// Looks up what a cell of the matrix says under the filters. matrix/views.py has worked it all out.
"use strict";

function make(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function cellPainter(data) {
  const named = (views) => views.map((values) => Object.fromEntries(data.fields.map((field, at) => [field, values[at]])));
  const plainViews = named(data.views);
  let filteredViews, loading;

  // Reports belong to a cell, not to its cases.
  const source = ({ evidence, host }) => `${evidence === "reported" ? "" : evidence}|${host}`;
  const isPlain = (filters) => !filters.dtype && !filters.mode && source(filters) === "|";
  const canShow = (filters) => isPlain(filters) || Boolean(filteredViews);

  // The rows of another build would put its verdicts beside the wrong names.
  function load(then, ifPageIsOld) {
    loading ??= document.head.appendChild(make("script", "", { src: `static/filtered-cells.js?${data.build}` }));
    loading.addEventListener("load", () => {
      if (filteredBuild !== data.build) return ifPageIsOld();
      filteredViews ??= named(filteredCells.views);
      then();
    });
  }

  function lookUp(row, column, filters) {
    if (isPlain(filters)) return plainViews[data.lines[data.rows[row]][column]];
    const table = filteredCells.tables[filteredCells.cells[filteredCells.rows[row][column]]?.[source(filters)]];
    const { dtype, mode } = filters;
    // A declared case can hold for any dtype or mode, and is then filed under "*".
    return table && filteredViews[table[`${dtype}|${mode}`] ?? table[`${dtype}|*`] ?? table[`*|${mode}`] ?? table["*|*"]];
  }

  function paint(td, view) {
    td.removeAttribute("class");
    if (!view) return td.replaceChildren();
    const [css, words, qualifier, basis] = view.badge;
    td.className = css;
    td.replaceChildren(`${words} `, ...(qualifier ? [make("i", qualifier), " "] : []), make("small", basis));
  }

  // With one release chosen, there is room to spell out the exceptions and the marks.
  function writeNotes(td, view, page) {
    const basis = view?.badge[3] ?? "";
    const notes = [
      view?.exceptions,
      ...(view?.faults ?? []).map((id) => make("a", `${data.faults[id].replaceAll("`", "")}.`, { href: `bugs.html#${id}` })),
      view?.status === "fail" && !basis.startsWith("decl") && make("a", "What to do instead.", { href: `${page}#workarounds` }),
      basis.includes("†") && make("a", "See the public reports.", { href: `${page}#reports` }),
      basis.includes("≠") && make("a", "The evidence disagrees.", { href: `${page}#disagreements` }),
    ];
    td.className = "notes";
    td.replaceChildren(...notes.filter(Boolean).flatMap((note) => [note, " "]));
  }

  return { canShow, load, lookUp, paint, writeNotes };
}
