// Finds known errors in pasted text: opmatrix/answers/matching.py in JavaScript, run on the same patterns.
// A browser test holds the two to the same hits.
"use strict";

function matchErrors(patterns, pasted) {
  const MOST_HITS_PER_RULE = 20;
  const rules = new Map(patterns.rules.map((rule) => [rule.id, rule]));
  const isCut = (hit) => hit.kind === "no-kernel" && !hit.culprit;

  function squeeze(raw) {
    let text = `\n${raw}`;
    for (const [pattern, replacement] of patterns.cleanup) text = text.replace(new RegExp(pattern, "g"), () => replacement);
    return text.replace(/[^!-~]|[\\*|]/g, "");
  }

  function* excerpts(rule, text) {
    const spans = [];
    for (const trigger of rule.triggers) {
      for (let at = text.indexOf(trigger); at >= 0; at = text.indexOf(trigger, at + trigger.length)) {
        spans.push([at, at + trigger.length]);
      }
    }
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
    const [type, named, detail] = ["dtype", "named", "detail"].map((field) => captures(rule[field], excerpt)[0]);
    const dtype = type && (patterns.dtypes[type] ?? type.toLowerCase());
    const culprits = captures(rule.culprit, excerpt).slice(0, MOST_HITS_PER_RULE);
    return culprits.map((culprit) => ({ rule: rule.id, kind: rule.kind, culprit, dtype, named, detail }));
  }

  function scan(rule, text) {
    const found = new Map();
    for (const excerpt of excerpts(rule, text)) {
      if (found.size >= MOST_HITS_PER_RULE) break;
      for (const hit of read(rule, excerpt)) found.set(JSON.stringify(hit), hit);
    }
    return [...found.values()];
  }

  function conclude(all, signs) {
    const seen = new Set(all.map((hit) => hit.rule));
    let hits = all.filter((hit) => !rules.get(hit.rule).superseded_by.some((id) => seen.has(id)));
    hits = hits.filter((hit) => signs.includes("Metal") || !rules.get(hit.rule).needs_metal);
    const firm = hits.filter((hit) => !rules.get(hit.rule).last_resort);
    hits = firm.length ? firm : hits.slice(0, 1);
    if (hits.some((hit) => hit.kind === "no-kernel" && hit.culprit)) hits = hits.filter((hit) => !isCut(hit));
    if (signs.length && !signs.includes("Metal") && hits.some((hit) => hit.kind !== "not-metal")) {
      return [{ rule: patterns.foreign.id, kind: "not-metal", culprit: null, dtype: null, named: null, detail: signs[0] }];
    }
    const merged = new Map();
    for (const hit of hits) {
      const first = merged.get(hit.culprit || hit.rule) ?? hit;
      merged.set(hit.culprit || hit.rule, { ...first, dtype: first.dtype || hit.dtype, detail: first.detail || hit.detail });
    }
    return [...merged.values()];
  }

  const text = squeeze(pasted);
  const signs = Object.keys(patterns.signs).filter((name) => patterns.signs[name].some((mark) => text.includes(mark)));
  return conclude(patterns.rules.flatMap((rule) => scan(rule, text)), signs);
}
