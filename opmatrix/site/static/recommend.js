// `opmatrix recommend` as a page. remedies/recommend.py has worked out each cost, and this adds them up.
"use strict";

(() => {
  const [data, index] = ["recommend-data", "names-data"].map((id) => JSON.parse(byId(id).textContent));
  const [form, answer] = ["uses", "recommendation"].map(byId);
  const linesOf = new Map(Object.entries(data.probes));

  // Each probe that is named, once for each of its variants that is named too.
  function usesOf(probes, typed) {
    const words = new Set(typed.toLowerCase().match(/[a-z0-9-]+/g));
    return probes.flatMap((probe) => {
      const lines = linesOf.get(probe);
      const variants = Object.keys(lines).filter((variant) => words.has(variant));
      return (variants.length ? variants : [""]).map((variant) => ({ probe, variant, line: data.lines[lines[variant]] }));
    });
  }

  function candidate([stack, install, note], uses) {
    const at = data.stacks.findIndex(([id]) => id === stack);
    const [, tensorflow, metal, keras] = data.stacks[at];
    const standings = uses.map(({ line, ...use }) => {
      const [cost, label, style, stillWrong] = data.standings[line[at]];
      return { ...use, cost, label, style, stillWrong };
    });
    const versions = [`TensorFlow ${tensorflow}, tensorflow-metal ${metal} and Keras ${keras} (stack `, link(`releases/${stack}.html`, stack), ")"];
    return { stack, install, note, versions, standings, cost: standings.reduce((sum, one) => sum + one.cost, 0) };
  }

  function card(opening, { stack, install, note, versions, standings }) {
    const item = ({ probe, variant, label, style, stillWrong }) => element("li", {},
      probeLink(probe), variant && ` (${variant})`, ": ", element("strong", { className: `verdict ${style}` }, label),
      stillWrong.length && element("ul", {}, stillWrong.map((sentence) => element("li", {}, withCode(sentence)))));
    const made = element("section", { className: "card" },
      element("h2", {}, opening, versions), command(install), element("p", { className: "small" }, note),
      element("ul", {}, standings.map(item)));
    made.dataset.stack = stack;
    return made;
  }

  function recommend() {
    const notice = (...content) => answer.replaceChildren(element("p", { className: "notice" }, content));
    const { uses: typed, python, arch } = Object.fromEntries(new FormData(form));
    if (!typed.trim()) return notice("Name at least one layer, optimizer or op.");
    const { best: probes, unknown } = resolveNames(index, typed);
    if (unknown !== null) {
      const meant = suggestNames(index, unknown).join(", ");
      return notice(`Nothing is called “${unknown}”.`, meant && ` Did you mean ${meant}?`);
    }
    const installs = data.installs[`${python}|${arch}|${Number(probes.some((probe) => probe.startsWith(data.probability)))}`];
    if (typeof installs === "string") return notice(withCode(installs));
    const uses = usesOf(probes, typed);
    const [first, second] = installs.map((install) => candidate(install, uses)).sort((a, b) => a.cost - b.cost);
    const pin = card("Pin ", first);
    if (/metalfix mend/.test(pin.textContent)) pin.append(byId("metalfix").content.cloneNode(true));
    answer.replaceChildren(pin, second ? card("The runner-up is ", second) : "");
  }

  for (const [name, value] of new URLSearchParams(location.search)) {
    const control = ["uses", "python", "arch"].includes(name) && form.elements[name];
    if (control && (!control.options || [...control.options].some((option) => option.value === value))) control.value = value;
  }
  const remember = () => history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  form.addEventListener("input", recommend);
  form.addEventListener("change", remember);
  form.addEventListener("submit", (event) => event.preventDefault());
  recommend();
})();
