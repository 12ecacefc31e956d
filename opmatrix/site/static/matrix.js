// Search and filters for the matrix. The rows are the page's own; matrix.py describes the data.
"use strict";

(() => {
  const PAGE = 25;
  const SELECTS = ["family", "status", "dtype", "mode", "evidence", "host"];
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("matrix-data").textContent);
  const [table, search, form, more] = ["matrix", "q", "filters", "more"].map(byId);

  const facts = data.facts.map(([dtype, mode, grade, evidence, host, count, counts, changed]) => (
    { dtype, mode, grade, evidence, host: data.hosts[host], count, counts, changed }));
  const groups = [...table.tBodies].map((body) => {
    const [heading, ...elements] = body.rows;
    return { body, heading, elements, family: body.dataset.family };
  });
  const rows = groups
    .flatMap((group) => group.elements.map((element) => ({ group, element })))
    .map((row, index) => {
      const [probe, names, line, reports] = data.rows[index];
      const own = [probe, probe.slice(probe.indexOf("/") + 1), ...names].map(fold);
      return { ...row, own, reports, text: own.join(" "), cells: data.lines[line], painted: lens({}) };
    });

  const nearEnd = new IntersectionObserver((entries) => entries.pop().isIntersecting && showMore(), { rootMargin: "600px" });
  let state, verdicts, matches, shown;

  // Spelling that people vary: random_flip, "RandomFlip" and RANDOMFLIP are one name.
  function fold(text) {
    return text.toLowerCase().replace(/[-_'"`,:;()[\]]/g, "");
  }

  // The filters that change what a cell says, and not only which rows are listed.
  function lens({ dtype = "", mode = "", evidence = "", host = "" }) {
    return JSON.stringify([dtype, mode, evidence, host]);
  }

  function applies(fact) {
    // Reports belong to a row, not to its cells.
    const evidence = state.evidence === "reported" ? "" : state.evidence;
    // A declared verdict has no mode, and one for an op without a type attribute has no dtype.
    const declared = fact.evidence === "declared";
    return (evidence || state.host || fact.counts)
      && (!evidence || fact.evidence === evidence)
      && (!state.host || fact.host === state.host)
      && (!state.dtype || fact.dtype === state.dtype || (declared && !fact.dtype))
      && (!state.mode || fact.mode === state.mode || (declared && !fact.mode));
  }

  function judge(cell) {
    const [disagrees, ...indexes] = data.cells[cell];
    const chosen = indexes.map((index) => facts[index]).filter(applies);
    if (!chosen.length) return null;
    const counts = {};
    for (const fact of chosen) counts[fact.grade] = (counts[fact.grade] ?? 0) + fact.count;
    const grades = data.grades.filter((grade) => grade in counts);
    const behind = data.evidence.filter((kind) => chosen.some((f) => f.grade === grades[0] && f.evidence === kind));
    const evidence = grades[0] === "pass" ? behind[behind.length - 1] : behind[0];
    return { grades, counts, evidence, disagrees, changed: chosen.some((fact) => fact.changed) };
  }

  function verdict(cell) {
    if (!verdicts.has(cell)) verdicts.set(cell, judge(cell));
    return verdicts.get(cell);
  }

  function paint(td, found) {
    td.removeAttribute("title");
    if (!found) {
      td.removeAttribute("class");
      td.replaceChildren();
      return;
    }
    const { grades, counts, evidence } = found;
    const mixed = grades.filter((grade) => ["fail", "fallback", "pass"].includes(grade)).length > 1;
    const words = data.labels[evidence === "declared" ? "declared" : "run"];
    td.className = [grades[0], evidence, mixed && "mixed", mixed && !counts.pass && "nopass"].filter(Boolean).join(" ");
    const small = document.createElement("small");
    small.textContent = data.labels.evidence[evidence] + (found.disagrees ? " ≠" : "");
    td.replaceChildren(`${words[grades[0] + (mixed ? " mixed" : "")]} `, small);
    if (mixed) td.title = grades.map((grade) => `${counts[grade]} ${data.labels.counted[grade]}`).join(", ");
  }

  function passesFilters(row) {
    if (state.family && row.group.family !== state.family) return false;
    if (state.evidence === "reported" && !row.reports) return false;
    const anyCell = (test) => row.cells.some((cell) => verdict(cell) && test(verdict(cell)));
    if (state.changed && !anyCell((found) => found.changed)) return false;
    if (state.status) return anyCell((found) => found.grades.includes(state.status));
    return !(state.dtype || state.mode || state.evidence || state.host) || anyCell(() => true);
  }

  function rank(row, query) {
    if (row.own[0] === query || row.own[1] === query) return 0;
    if (row.own.some((name) => name === query || name.endsWith(`.${query}`))) return 1;
    return row.own[1].startsWith(query) ? 2 : row.own[1].includes(query) ? 3 : 4;
  }

  function select() {
    const words = fold(state.q).split(/\s+/).filter(Boolean);
    const found = rows.filter((row) => words.every((word) => row.text.includes(word)) && passesFilters(row));
    if (!words.length) return found;
    const query = words.join("");
    for (const row of found) row.rank = rank(row, query);
    found.sort((a, b) => a.rank - b.rank);
    return [...new Set(found.map((row) => row.group))].flatMap((group) => found.filter((row) => row.group === group));
  }

  function showMore() {
    const current = lens(state);
    for (const row of matches.slice(shown, shown + PAGE)) {
      if (row.painted !== current) row.cells.forEach((cell, at) => paint(row.element.cells[at + 1], verdict(cell)));
      row.painted = current;
      if (!row.group.body.isConnected) table.append(row.group.body);
      row.group.body.append(row.element);
    }
    shown = Math.min(shown + PAGE, matches.length);
    more.hidden = shown === matches.length;
    // Asks afresh, in case the end is still in sight.
    nearEnd.disconnect();
    nearEnd.observe(more);
  }

  function apply() {
    state = { q: search.value.trim(), changed: form.elements.changed.checked ? "1" : "" };
    for (const name of SELECTS) state[name] = form.elements[name].value;
    verdicts = new Map();
    matches = select();
    shown = 0;
    for (const group of groups) {
      group.body.remove();
      group.body.replaceChildren(group.heading);
    }
    showMore();
    const filtered = Object.values(state).some(Boolean);
    const total = `${rows.length.toLocaleString("en")} row${rows.length === 1 ? "" : "s"}`;
    byId("count").textContent = filtered ? `${matches.length.toLocaleString("en")} of ${total}` : total;
    byId("nothing").hidden = matches.length > 0;
    byId("overview").hidden = state.q !== "";
    byId("clear").hidden = !filtered;
  }

  function readAddress() {
    const parameters = new URLSearchParams(location.search);
    search.value = parameters.get("q") ?? "";
    form.elements.changed.checked = ["1", "true", "on"].includes(parameters.get("changed"));
    for (const name of SELECTS) {
      const control = form.elements[name];
      const wanted = parameters.get(name) ?? "";
      const known = [...control.options].find((option) => option.value.toLowerCase() === wanted.toLowerCase());
      // A link to something that these results lack must show nothing, not everything.
      if (!known) control.add(new Option(wanted, wanted));
      control.value = known ? known.value : wanted;
    }
    apply();
  }

  function writeAddress() {
    const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
    try {
      history.replaceState(null, "", location.href.split(/[?#]/)[0] + (query && `?${query}`));
    } catch {
      // Safari allows only so many changes in a few seconds.
      setTimeout(writeAddress, 1000);
    }
  }

  function update() {
    apply();
    table.parentElement.scrollTop = 0;
    writeAddress();
  }

  const linkOf = (row) => row?.element.querySelector("a");

  function moveFocus(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const at = matches.findIndex((row) => row.element.contains(event.target));
    if (!step || at < 0) return;
    event.preventDefault();
    if (at + step >= shown) showMore();
    (at + step < 0 ? search : linkOf(matches[at + step]))?.focus();
  }

  search.addEventListener("input", update);
  search.addEventListener("keydown", (event) => {
    if (event.isComposing || !["Escape", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "ArrowDown") return linkOf(matches[0])?.focus();
    search.value = "";
    update();
  });
  search.form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (state.q) linkOf(matches[0])?.click();
  });
  form.addEventListener("change", update);
  byId("clear").addEventListener("click", () => {
    form.reset();
    search.value = "";
    update();
    form.elements.family.focus();
  });
  table.addEventListener("keydown", moveFocus);
  table.addEventListener("click", (event) => event.target.closest("td")?.parentElement.querySelector("a").click());
  more.addEventListener("click", () => {
    const next = matches[shown];
    showMore();
    linkOf(next)?.focus();
  });
  addEventListener("popstate", readAddress);

  readAddress();
  table.classList.add("live");
  const frame = table.parentElement;
  const fit = () => frame.classList.toggle("fits", table.offsetWidth <= frame.clientWidth);
  fit();
  addEventListener("resize", fit);
  if (!state.q && Object.values(state).some(Boolean)) form.scrollIntoView();
})();
