// The search box. What `opmatrix query` finds comes first (names.js); then the rows that hold the words typed.
"use strict";

function nameFinder({ index, probes, culprits, symptoms, faults }) {
  const positions = new Map(probes.map((probe, at) => [probe, at]));
  const apis = new Map(index.probes.map(([probe, ...names]) => [probe, names.flat().join(" ")]));
  let folded;

  // Spelling that people vary: random_flip, "RandomFlip" and RANDOMFLIP are one name.
  const fold = (text) => text.toLowerCase().replace(/[-_'"`,:;()[\]]/g, "");

  function rowsHolding(typed) {
    folded ??= probes.map((probe, at) => ({
      at, name: fold(probe.slice(probe.indexOf("/") + 1)), text: fold(`${probe} ${apis.get(probe)} ${culprits[at]}`),
    }));
    const words = fold(typed).split(/\s+/).filter(Boolean);
    const whole = words.join("");
    const rank = ({ name }) => (name === whole ? 0 : name.startsWith(whole) ? 1 : name.includes(whole) ? 2 : 3);
    return folded
      .filter((row) => words.every((word) => row.text.includes(word)))
      .sort((a, b) => rank(a) - rank(b))
      .map((row) => row.at);
  }

  const rowsOf = (named) => named.probes.map((probe) => positions.get(probe));
  const wordsOf = (text) => text.toLowerCase().match(/\w+/g) ?? [];
  const begin = (stems, words) => stems.every((stem) => words.some((word) => word.startsWith(stem)));

  // Symptoms match as in answers/symptoms.py. A fault comes before them if its whole title was typed.
  function topicsOf(typed) {
    const words = wordsOf(typed);
    const named = faults.filter(([, title]) => words.length > 1 && begin(words, wordsOf(title)))
      .map(([id, title]) => ({ title, page: "bugs.html", id, isWhole: begin(wordsOf(title), words) }));
    const described = symptoms.filter(([, , phrases]) => phrases.some((phrase) => begin(phrase.split(" "), words)))
      .map(([id, title]) => ({ title, page: "symptoms.html", id }));
    return [...named.filter((one) => one.isWhole), ...described, ...named.filter((one) => !one.isWhole)];
  }

  function find(typed) {
    if (!typed) return { rows: [...probes.keys()], topics: [], suggestions: [] };
    const [named, topics] = [resolveNames(index, typed), topicsOf(typed)];
    const isName = named.unknown === null;
    const rows = [...new Set([...(isName ? rowsOf(named) : []), ...rowsHolding(typed)])];
    if (rows.length || topics.length) return { rows, topics, isName, suggestions: [] };
    const meant = suggestNames(index, named.unknown);
    const guessed = meant.flatMap((name) => rowsOf(resolveNames(index, name)));
    const suggestions = meant.map((name) => ({ name, q: typed.replace(named.unknown, () => name) }));
    return { rows: [...new Set([...rowsOf(named), ...guessed])], topics, suggestions };
  }

  return { find };
}
