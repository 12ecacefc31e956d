// The matrix's filters and keys. The rows are the page's own; cells.js looks up what their cells say.
"use strict";

(() => {
  const PAGE = 20;
  const SELECTS = ["release", "family", "status", "dtype", "mode", "evidence", "host"];
  const RANKED = ["fail", "fallback", "pass"];
  const PLAIN_VIEW = lens({});
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("matrix-data").textContent);
  const [table, search, form, more] = ["matrix", "q", "filters", "more"].map(byId);
  const frame = table.parentElement;
  const cells = cellPainter(data);
  const finder = nameFinder(JSON.parse(byId("search-data").textContent));

  const groups = [...table.tBodies].map((body) => {
    const [heading, ...elements] = body.rows;
    return { heading, elements, name: body.dataset.group };
  });
  const rows = groups
    .flatMap((group) => group.elements.map((element) => ({ group, element, family: element.dataset.family ?? group.name })))
    .map((row, index) => ({ ...row, index, painted: PLAIN_VIEW }));
  const notesHeading = make("th", "Notes", { scope: "col", className: "notes" });
  const releaseHeadings = [...table.tHead.rows[0].cells].slice(1);

  const nearEnd = new IntersectionObserver((entries) => entries.pop().isIntersecting && showMore(), { root: frame, rootMargin: "600px" });
  let state, view, columns, matches, shown, best;

  // The filters that change what a row says, and not only which rows are listed.
  function lens({ release = "", dtype = "", mode = "", evidence = "", host = "" }) {
    return JSON.stringify([release, dtype, mode, evidence, host]);
  }

  // Of failure, fallback and pass, a row has only the worst that its cells show.
  function hasStatus(views, status) {
    const any = (wanted) => views.some((one) => one.status === wanted);
    if (status === "wrong-values") return views.some((one) => one.is_silent);
    return RANKED.includes(status) ? RANKED.find(any) === status : any(status);
  }

  function passesFilters(row) {
    if (state.family && row.family !== state.family) return false;
    if (view === PLAIN_VIEW && !state.status && !state.changed) return true;
    const views = columns.map((at) => cells.lookUp(row.index, at, state)).filter(Boolean);
    if (state.evidence === "reported" && !views.some((one) => one.is_reported)) return false;
    if (state.changed && !views.some((one) => one.is_changed)) return false;
    return state.status ? hasStatus(views, state.status) : views.length > 0;
  }

  function paint(row) {
    const [, ...tds] = row.element.cells;
    data.stacks.forEach((_, at) => {
      tds[at].hidden = !columns.includes(at);
      if (!tds[at].hidden) cells.paint(tds[at], cells.lookUp(row.index, at, state));
    });
    tds[data.stacks.length]?.remove();
    if (state.release) cells.writeNotes(row.element.insertCell(), cells.lookUp(row.index, columns[0], state), linkOf(row).getAttribute("href"));
    row.painted = view;
  }

  // A group's heading comes again wherever the group changes, so that the best matches stay first.
  function bodyFor({ heading, name }) {
    const last = table.tBodies[table.tBodies.length - 1];
    if (last?.dataset.group === name) return last;
    const body = table.createTBody();
    body.dataset.group = name;
    if (!byId(name)) body.id = name;
    body.append(heading.cloneNode(true));
    body.rows[0].cells[0].colSpan = state.release ? 3 : releaseHeadings.length + 1;
    return body;
  }

  function showMore() {
    for (const row of matches.slice(shown, shown + PAGE)) {
      if (row.painted !== view) paint(row);
      bodyFor(row.group).append(row.element);
    }
    shown = Math.min(shown + PAGE, matches.length);
    more.hidden = shown === matches.length;
    // Asks afresh, in case the end is still in sight.
    nearEnd.disconnect();
    nearEnd.observe(more);
  }

  function showColumns() {
    columns = [...data.stacks.keys()].filter((at) => !state.release || data.stacks[at] === state.release);
    releaseHeadings.forEach((heading, at) => (heading.hidden = !columns.includes(at)));
    table.classList.toggle("one-release", Boolean(state.release));
    if (state.release) table.tHead.rows[0].append(notesHeading);
    else notesHeading.remove();
  }

  function sayWhatWasFound(found) {
    const filtered = Object.values(state).some(Boolean);
    const total = `${rows.length.toLocaleString("en")} row${rows.length === 1 ? "" : "s"}`;
    byId("count").textContent = filtered ? `${matches.length.toLocaleString("en")} of ${total}` : total;
    byId("clear").hidden = !filtered;
    byId("overview").hidden = state.q !== "";
    byId("nothing").hidden = matches.length > 0 || found.topics.length > 0;
    byId("filtered-out").hidden = !found.rows.length;
    byId("no-such-name").hidden = found.rows.length > 0;
    byId("guessed").hidden = !found.suggestions.length;
    byId("suggestions").replaceChildren(...found.suggestions.flatMap(({ name, q }, index) => [
      index ? ", " : "", make("a", name, { href: `?${parameters({ ...state, q })}` }),
    ]));
    const release = state.release ? `?${parameters({ release: state.release })}` : "";
    const topics = found.topics.slice(0, 5).map(({ title, page, id }) => make("a", title.replaceAll("`", ""), { href: `${page}${release}#${id}` }));
    byId("topics").hidden = !topics.length;
    byId("topics").replaceChildren(...topics);
    frame.hidden = !matches.length && topics.length > 0;
    best = found.isName ? linkOf(matches[0]) ?? topics[0] : topics[0] ?? linkOf(matches[0]);
  }

  function apply(then) {
    const chosen = { q: search.value.trim(), changed: form.elements.changed.checked ? "1" : "" };
    for (const name of SELECTS) chosen[name] = form.elements[name].value;
    if (!cells.canShow(chosen)) return cells.load(() => apply(then), () => reloadWith(chosen));
    state = chosen;
    if (view !== lens(state)) {
      view = lens(state);
      showColumns();
    }
    const found = finder.find(state.q);
    matches = found.rows.map((index) => rows[index]).filter(passesFilters);
    shown = 0;
    for (const body of [...table.tBodies]) body.remove();
    showMore();
    sayWhatWasFound(found);
    table.classList.add("live");
    then();
  }

  function reloadWith(chosen) {
    state = chosen;
    writeAddress();
    location.reload();
  }

  function parameters(values) {
    return new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  }

  // Rows are shown as they are needed, so the browser cannot find the place again by itself after Back.
  function rememberPlace() {
    history.replaceState({ shown, page: scrollY, top: frame.scrollTop, left: frame.scrollLeft }, "");
  }

  function returnToPlace() {
    const place = history.state;
    if (!place) return !state.q && Object.values(state).some(Boolean) && form.scrollIntoView();
    while (shown < Math.min(place.shown, matches.length)) showMore();
    frame.scrollTo(place.left, place.top);
    scrollTo(0, place.page);
  }

  function readAddress() {
    const given = new URLSearchParams(location.search);
    search.value = given.get("q") ?? "";
    form.elements.changed.checked = ["1", "true", "on"].includes(given.get("changed"));
    for (const name of SELECTS) {
      const control = form.elements[name];
      const wanted = given.get(name) ?? "";
      const known = [...control.options].find((option) => option.value.toLowerCase() === wanted.toLowerCase());
      // A link to something that these results lack must show nothing, not everything.
      if (!known) control.add(new Option(wanted, wanted));
      control.value = known ? known.value : wanted;
    }
    apply(returnToPlace);
  }

  function writeAddress() {
    const query = parameters(state);
    try {
      history.replaceState(null, "", location.href.split(/[?#]/)[0] + (query && `?${query}`));
    } catch {
      // Safari allows only so many changes in a few seconds.
      setTimeout(writeAddress, 1000);
    }
  }

  function update() {
    apply(() => {
      frame.scrollTop = 0;
      writeAddress();
    });
  }

  function linkOf(row) {
    return row?.element.querySelector("a");
  }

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
    if (event.key === "ArrowDown") return best?.focus();
    search.value = "";
    update();
  });
  search.form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (state.q) best?.click();
  });
  form.addEventListener("change", update);
  byId("clear").addEventListener("click", () => {
    form.reset();
    search.value = "";
    update();
    form.elements.release.focus();
  });
  table.addEventListener("keydown", moveFocus);
  table.addEventListener("click", (event) => event.target.closest("td:not(.notes)")?.parentElement.querySelector("a").click());
  more.addEventListener("click", () => {
    const next = matches[shown];
    showMore();
    linkOf(next)?.focus();
  });
  document.addEventListener("click", (event) => event.target.closest("a") && rememberPlace());
  addEventListener("popstate", readAddress);
  readAddress();
})();
