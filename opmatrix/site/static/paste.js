// The paste box: shows the findings of explain.js, which are those of `opmatrix explain --json`.
"use strict";

(() => {
  // A text area with much more than this freezes the page.
  const LONGEST = 20_000_000;
  const MOST_CAUSES = 4;
  const data = JSON.parse(byId("explain-data").textContent);
  const [box, findings, clear] = ["pasted", "findings", "clear"].map(byId);

  const commas = (items) => items.map((item, index) => [index ? ", " : "", item]);
  const sources = (urls) => commas(urls.map((url) => element("a", { href: url, rel: "noreferrer" }, url.replace("https://", ""))));
  const fact = (name, ...content) => [element("dt", {}, name), element("dd", {}, content)];

  function culprit({ culprit: op, dtype, innocent }) {
    const name = Object.assign(probeLink(`ops/${op}`, op), { className: "culprit" });
    return [
      element("p", { className: "answer" }, "The culprit is ", element("strong", {}, name), dtype ? ` in ${dtype}.` : "."),
      innocent && paragraph(`${innocent}, in the error's first line, is innocent.`),
    ];
  }

  const isMetalfix = (offer) => offer.variant === "metalfix";
  const download = () => paragraph(element("a", { href: "metalfix.py", download: "", className: "button" }, "Download metalfix.py"));

  function workaround(offer, probe) {
    return element("li", {}, withCode(offer.sentence.replace(...site.metalfix)), " ",
      isMetalfix(offer) ? download() : probeLink(probe, "The script that ran", "#workarounds"));
  }

  function testedFix({ workarounds, probe }) {
    return workarounds.length && fact("What to do",
      paragraph("Tested on ", probeLink(probe), ", which fails from the same cause:"),
      element("ul", {}, workarounds.map((offer) => workaround(offer, probe))));
  }

  function otherRemedies({ kind, advice, workarounds, upgrade_to: upgrade }) {
    return [
      // XLA has several causes, and the probe that matched shows only one.
      advice && (workarounds.every(isMetalfix) || kind === "xla") && fact("General advice", withCode(advice)),
      upgrade && fact("Install", withCode(upgrade.sentence), command(upgrade.install), link("recommend.html", "Choose versions for your own layers")),
    ];
  }

  function fromSymptom({ symptom, release, causes }) {
    const { also, confirm, mend } = site.symptoms[symptom];
    const cause = (fault) => element("li", {}, link(`bugs.html#${fault.id}`, withCode(fault.title)), ". ", withCode(fault.trigger));
    return [
      fact("Causes",
        causes.length && [paragraph(`In tensorflow-metal ${release}, the likeliest first:`), element("ol", {}, causes.slice(0, MOST_CAUSES).map(cause))],
        paragraph(withCode(also), " ", link(`symptoms.html#${symptom}`, "See every cause, or choose your own release"), ".")),
      fact("Confirm", withCode(confirm)),
      fact("Mend", paragraph(withCode(mend.replace(...site.metalfix))), causes.length && download()),
    ];
  }

  function reading({ kind, faults, known_issues: reports }) {
    const aboutInstall = ["version-mismatch", "install"].includes(kind);
    return [
      faults.map((fault) => fact("Known bug", link(`bugs.html#${fault.id}`, fault.title), ". ", sources(fault.reports))),
      reports.filter(({ id }) => !faults.some((fault) => fault.known_issue === id)).map((report) => fact("Reported", withCode(report.symptom), " ", sources(report.urls))),
      aboutInstall && fact("See", link("pairs.html#install", "What to install, and which pairs load")),
    ];
  }

  function card(finding) {
    const made = element("section", { className: "card" },
      element("h2", {}, withCode(finding.title)),
      finding.culprit && culprit(finding),
      element("dl", { className: "facts" },
        testedFix(finding),
        finding.crashed_in && fact("Where", `In ${finding.crashed_in}.`),
        fact("Why", paragraph(withCode(finding.why)), finding.notes.length && paragraph(withCode(finding.notes.join(" ")))),
        finding.fixed_by && fact("Fixed in", finding.fixed_by),
        finding.symptom && fromSymptom(finding),
        otherRemedies(finding),
        reading(finding)));
    Object.assign(made.dataset, { kind: finding.kind, culprit: finding.culprit ?? "", dtype: finding.dtype ?? "" });
    return made;
  }

  function explain() {
    const notice = (text) => findings.replaceChildren(element("p", { className: "notice" }, withCode(text)));
    clear.hidden = !box.value;
    if (box.value.length > LONGEST) return notice("That is over 20 MB. Paste its end, or give the file to `opmatrix explain`.");
    if (!box.value.trim()) return findings.replaceChildren();
    const found = explainText(data, box.value);
    if (found.length) return findings.replaceChildren(...found.map(card));
    notice("Nothing in this is recognised as a tensorflow-metal error. Paste the whole output, down to its last line. ");
    findings.firstChild.append("The plugin's worst faults print nothing, so you can also ", link("symptoms.html", "start from the symptom"), ".");
  }

  box.addEventListener("input", (event) => {
    explain();
    // Only after a paste: the page must not move under someone who types.
    if (["insertFromPaste", "insertFromDrop"].includes(event.inputType)) {
      box.blur();
      if (findings.getBoundingClientRect().bottom > innerHeight) findings.scrollIntoView();
    }
  });
  clear.addEventListener("click", () => {
    box.value = "";
    explain();
    box.focus();
  });
  // After Back, the browser puts the text into the box again, without an input event.
  addEventListener("pageshow", explain);
})();
