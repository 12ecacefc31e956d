// `opmatrix explain` in the browser. It matches as matching.py does, with the same rules, and looks the
// findings up in the data from browser.py. A test holds it to the same findings as the command.
"use strict";

function matchErrors({ patterns, limits }, pasted) {
  const rules = new Map(patterns.rules.map((rule) => [rule.id, rule]));
  const ruleOf = (hit) => rules.get(hit.rule) ?? {};
  const isCut = (hit) => hit.kind === "no-kernel" && !hit.culprit;

  function squeeze(raw) {
    let text = `\n${raw}`;
    for (const [pattern, replacement] of patterns.cleanup) text = text.replace(new RegExp(pattern, "g"), () => replacement);
    return text.replace(/[^!-~]|[\\*|]/g, "");
  }

  function* places(phrase, text) {
    for (let at = text.indexOf(phrase); at >= 0; at = text.indexOf(phrase, at + phrase.length)) yield at;
  }

  function* excerpts(rule, text) {
    const spans = rule.triggers.flatMap((trigger) => [...places(trigger, text)].map((at) => [at, at + trigger.length]));
    spans.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
    for (const [index, [at]] of spans.entries()) {
      const earliest = spans[index - 1]?.[1] ?? 0;
      const latest = spans[index + 1]?.[1] ?? text.length;
      yield text.slice(Math.min(at, Math.max(earliest, at - rule.before)), Math.min(latest, at + patterns.window));
    }
  }

  function captures(sources, excerpt) {
    for (const source of sources) {
      const found = [...excerpt.matchAll(new RegExp(source, "g"))].map((match) => match[1]);
      if (found.length) return found;
    }
    return [null];
  }

  function read(rule, excerpt) {
    if (rule.require && !new RegExp(rule.require).test(excerpt)) return [];
    if (rule.unless && new RegExp(rule.unless).test(excerpt)) return [];
    const [type, named, detail, suspect, where] = ["dtype", "named", "detail", "suspect", "place"].map(
      (field) => captures(rule[field], excerpt)[0]);
    const dtype = type && (patterns.dtypes[type] ?? type.toLowerCase());
    const place = where && rule.place_words.replace("{}", () => where);
    return captures(rule.culprit, excerpt).slice(0, limits.hits).map(
      (culprit) => ({ rule: rule.id, kind: rule.kind, culprit: culprit ?? rule.op, dtype, named, detail, suspect, place }));
  }

  function scan(rule, text) {
    const found = new Map();
    for (const excerpt of excerpts(rule, text)) {
      if (found.size >= limits.hits) break;
      for (const hit of read(rule, excerpt)) found.set(JSON.stringify(hit), hit);
    }
    return [...found.values()];
  }

  function weigh(signs, text) {
    let total = 0;
    for (const [mark, weight] of Object.entries(signs)) {
      const found = places(mark, text);
      for (let count = 0; count < patterns.most_counted && !found.next().done; count++) total += weight;
    }
    return total;
  }

  function conclude(all, weights, fatal) {
    const seen = new Set(all.map((hit) => hit.rule));
    const hits = all.filter((hit) => !ruleOf(hit).superseded_by.some((id) => seen.has(id))
      && (weights.Metal || !ruleOf(hit).needs_metal) && !(fatal && ruleOf(hit).harmless));
    let firm = hits.filter((hit) => !ruleOf(hit).last_resort);
    if (firm.every((hit) => ["slow", "symptom"].includes(hit.kind))) {
      firm = [...hits.filter((hit) => !firm.includes(hit) && (!firm.length || hit.kind === "crash")).slice(0, 1), ...firm];
    }
    const named = new Set(firm.filter((hit) => hit.culprit).map((hit) => hit.kind));
    return onceEach(withoutLookAlikes(firm.filter((hit) => !(isCut(hit) && named.has(hit.kind))), weights));
  }

  function withoutLookAlikes(hits, weights) {
    const others = Object.keys(patterns.signs).filter((name) => name !== "Metal" && name !== "Mac");
    for (const backend of others.sort((a, b) => weights[b] - weights[a])) {
      const onAMac = patterns.also_on_a_mac.includes(backend);
      if (weights[backend] < patterns.least_weight || weights[backend] <= weights.Metal + (onAMac ? 0 : weights.Mac)) continue;
      const ours = hits.filter((hit) => hit.kind === "not-metal" || (onAMac && !ruleOf(hit).shared));
      if (ours.length === hits.length) continue;
      const blamed = ours.filter((hit) => hit.kind !== "not-metal");
      const nothing = { culprit: null, dtype: null, named: null, suspect: null, place: null };
      return blamed.length ? blamed : [{ ...nothing, rule: patterns.foreign.id, kind: "not-metal", detail: backend }];
    }
    return hits;
  }

  function onceEach(hits) {
    const withCulprit = new Set(hits.filter((hit) => hit.culprit).map((hit) => hit.rule));
    const merged = new Map();
    for (const hit of hits.filter((one) => one.culprit || !withCulprit.has(one.rule))) {
      const key = isCut(hit) ? "cut" : ruleOf(hit).group || hit.culprit || hit.rule;
      const first = merged.get(key) ?? hit;
      merged.set(key, {
        ...first,
        dtype: first.dtype || hit.dtype,
        detail: first.detail || (hit.kind === "no-kernel" || hit.rule === first.rule ? hit.detail : null),
        suspect: first.suspect || hit.suspect,
        place: first.place || hit.place,
      });
    }
    return [...merged.values()];
  }

  const text = squeeze(pasted);
  const weights = Object.fromEntries(Object.entries(patterns.signs).map(([name, signs]) => [name, weigh(signs, text)]));
  const fatal = patterns.fatal.some((mark) => text.includes(mark));
  return conclude(patterns.rules.flatMap((rule) => scan(rule, text)), weights, fatal);
}

function explainText(data, pasted) {
  const { patterns, limits, pool } = data;
  const FIELD = /\{(culprit|detail|suspect)\}/g;

  function unpack(place) {
    const value = pool[place];
    if (Array.isArray(value)) return value.map(unpack);
    if (value === null || typeof value !== "object") return value;
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, unpack(inner)]));
  }

  const table = (name) => pool[pool[data.tables][name]];
  const lookUp = (name, key, otherwise) => unpack(table(name)[Object.hasOwn(table(name), key) ? key : otherwise]);
  const filled = (notes, hit) => notes
    .filter((note) => [...note.matchAll(FIELD)].every(([, field]) => hit[field]))
    .map((note) => note.replace(FIELD, (_, field) => hit[field]));

  function inWords(hit, name, words) {
    const innocent = hit.culprit && hit.named !== hit.culprit ? hit.named : null;
    const notes = filled(words.notes, hit);
    return { ...lookUp("findings", name), culprit: hit.culprit, dtype: hit.dtype, innocent, notes, crashed_in: hit.place };
  }

  // As similar_failures.py chooses: by the node's name, and then the first of a few that helps.
  function kernelFacts(hit) {
    const node = (hit.detail ?? "").toLowerCase();
    const isOp = (choice) => Number(Boolean(choice.fields.probe?.startsWith("ops/")));
    const inNode = (choice) => choice.words.filter((word) => node.includes(word)).length;
    const choices = lookUp("kernels", hit.culprit, "{culprit}")[hit.dtype ?? ""]
      .sort((a, b) => isOp(a) - isOp(b) || inNode(b) - inNode(a)).slice(0, limits.probes);
    const best = choices.find((one) => one.fields.workarounds.length) ?? choices.find((one) => one.upgrades) ?? choices[0];
    return { ...best.fields, notes: filled([lookUp("kernelSentences", hit.culprit, "{culprit}"), ...best.notes], hit) };
  }

  function knownName(quoted, known) {
    const bare = quoted.split("/").pop().replace(/^_+/, "");
    const [whole] = known.filter((name) => bare.startsWith(name)).sort((a, b) => b.length - a.length);
    if (whole !== bare && bare.length >= limits.fragment) return known.find((name) => name.startsWith(bare)) ?? whole;
    return whole;
  }

  function findingFor(hit) {
    const rule = patterns.rules.find(({ id }) => id === hit.rule);
    if (hit.kind === "no-kernel" && !hit.culprit) return inWords(hit, "cut", patterns.cut);
    if (!rule) return inWords(hit, "foreign", patterns.foreign);
    const finding = inWords(hit, rule.id, rule);
    if (hit.kind === "no-kernel") return { ...finding, ...kernelFacts(hit) };
    if (!rule.probes.length && finding.faults.length) {
      const names = (hit.detail ?? "").toLowerCase().replace(/_\d*/g, "").split("/");
      return { ...finding, ...lookUp("faulty", finding.faults[0].id).find(({ name }) => names.includes(name))?.fields };
    }
    const className = rule.names_a_class && knownName(hit.detail ?? "", Object.keys(table("classes")));
    if (className) return { ...finding, ...lookUp("classes", className) };
    if (!rule.names_a_pair || !hit.detail) return finding;
    const name = knownName(hit.detail, Object.keys(table("pairNotes")));
    return name ? { ...finding, notes: lookUp("pairNotes", name) } : inWords(hit, "unknown_symbol", patterns.unknown_symbol);
  }

  return matchErrors(data, pasted).map(findingFor);
}
