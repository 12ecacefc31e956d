// The paste box: shows what matching.js finds. The text is never stored or sent; paste.py describes the data.
"use strict";

(() => {
  // A text area with much more than this freezes the page.
  const LONGEST = 20_000_000;
  const data = JSON.parse(document.getElementById("paste-data").textContent);
  const ops = new Map(data.ops.map(([name, page, answer, kernels, causes]) => [name, { page, answer, kernels, causes }]));
  const [box, findings] = ["pasted", "findings"].map((id) => document.getElementById(id));

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  const paragraph = (...children) => element("p", {}, ...children);
  const link = (href, text) => element("a", { href }, text);
  const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? element("code", {}, piece) : piece));

  function aboutCulprit(hit) {
    const op = ops.get(hit.culprit);
    const name = op ? Object.assign(link(op.page, hit.culprit), { className: "culprit" }) : hit.culprit;
    const lines = [element("p", { className: "answer" }, "The culprit is ", element("strong", {}, name), hit.dtype ? ` in ${hit.dtype}.` : ".")];
    if (hit.named && hit.named !== hit.culprit) lines.push(paragraph(`${hit.named}, in the error's first line, is innocent.`));
    if (!op) return [...lines, paragraph("This site has no results for that op.")];
    if (hit.kind === "no-kernel") lines.push(paragraph(data.sentences[op.kernels], " ", data.sentences[op.causes[hit.dtype ?? ""]] ?? ""));
    return [...lines, paragraph(data.sentences[op.answer], " ", link(op.page, "See its releases and workarounds"), ".")];
  }

  function card(hit) {
    const { patterns } = data;
    const rule = patterns.rules.find(({ id }) => id === hit.rule) ?? patterns.foreign;
    const words = hit.kind === "no-kernel" && !hit.culprit ? patterns.cut : rule;
    const links = (rule.probes ?? []).filter((id) => id in data.related).map((id) => link(data.related[id], id));
    if (hit.kind === "version-mismatch") links.push(link("pairs.html", "which pairs load"));
    if (["version-mismatch", "install"].includes(hit.kind)) links.push(link("index.html#install", "what to install today"));
    const made = element("section", { className: "card" },
      element("h2", {}, words.title),
      ...(hit.culprit ? aboutCulprit(hit) : []),
      ...(hit.detail && !hit.culprit ? [paragraph("In your output: ", element("code", {}, hit.detail))] : []),
      paragraph(...withCode(words.why)),
      paragraph(element("strong", {}, "Try: "), ...withCode(words.advice)),
      ...(links.length ? [paragraph("See ", ...links.flatMap((one, index) => (index ? [", ", one] : [one])), ".")] : []));
    Object.assign(made.dataset, { rule: hit.rule, kind: hit.kind, culprit: hit.culprit ?? "", dtype: hit.dtype ?? "" });
    return made;
  }

  function explain() {
    const notice = (text) => findings.replaceChildren(element("p", { className: "notice" }, ...withCode(text)));
    if (box.value.length > LONGEST) return notice("That is over 20 MB. Paste its end, or give the file to `opmatrix explain`.");
    if (!box.value.trim()) return findings.replaceChildren();
    const hits = matchErrors(data.patterns, box.value);
    if (hits.length) return findings.replaceChildren(...hits.map(card));
    notice("Nothing in this is recognised as a tensorflow-metal error. Paste the whole output, down to its last line.");
  }

  box.addEventListener("input", explain);
  explain();
})();
