// The names that `opmatrix query` accepts, for the site's search. It follows names.py function by function,
// and a test holds the two to the same answers. `index` comes from names.name_index.
"use strict";

const { resolveNames, suggestNames } = (() => {
  const short = (name) => name.split("/").pop().split(".").pop();
  const bare = (name) => name.trim().replace(/^['"`]+|['"`]+$/g, "").replace(/\/+$/, "");
  const plain = (name) => bare(name).toLowerCase().replaceAll("tf_keras.", "keras.")
    .replace(/^(?:tensorflow|tf)\.(?:compat\.v[12]\.|python\.)?/, "").replace(/[_\- ]/g, "");
  const endingOf = (name) => plain(short(bare(name).replace(/:0$/, "")).replace(/_\d+$/, ""));
  const isOp = (probe) => probe.startsWith("ops/");
  const or = (found, otherwise) => (found.length ? found : otherwise);
  const sortedBy = (items, rank) => [...items].sort((a, b) => rank(a) - rank(b));

  function byOwnName(name, probes) {
    if (name.includes(".") && !name.includes("/")) return [];
    const [wanted, typed] = [plain(name), name.trim()];
    const squeezed = (probe) => probe.toLowerCase().replace(/[_\- ]/g, "");
    let found = probes.filter((probe) => [squeezed(probe), squeezed(probe).split("/")[0]].includes(wanted));
    if (!found.length && !name.includes(".")) {
      found = probes.filter((probe) => short(squeezed(probe)) === wanted);
      if (/^[A-Z]/.test(typed)) found = or(found.filter((probe) => !/^[a-z]/.test(short(probe))), found);
    }
    return sortedBy(found, (probe) => short(probe) !== typed);
  }

  function byApi(named, ending, wanted) {
    const lists = (apis) => apis.join("").toLowerCase().replaceAll("_", "").includes(ending)
      && apis.some((api) => (wanted ? plain(api) === wanted : plain(short(api)) === ending));
    const isNamesake = (probe) => plain(short(probe)).replace(/v\d$/, "") === ending;
    let usual = named.filter(([, ordinary]) => lists(ordinary)).map(([probe]) => probe);
    const others = named.filter(([probe, , rare]) => !usual.includes(probe) && lists(rare)).map(([probe]) => probe);
    if (!usual.length) usual = or(others.filter((probe) => isOp(probe) && isNamesake(probe)), others);
    const ranked = sortedBy(usual, (probe) => 2 * probe.startsWith("workloads/") + !isNamesake(probe));
    return [...ranked, ...others.filter((probe) => !usual.includes(probe))];
  }

  function meaningOf({ scopes, aliases, probes: named }, typed) {
    const name = Object.hasOwn(aliases, plain(typed)) ? aliases[plain(typed)] : typed;
    const found = byOwnName(name, named.map(([probe]) => probe));
    if (found.length) return found;
    const [wanted, ending] = [plain(name), endingOf(name)];
    const module = wanted.replace(/^keras\.(?:src\.|api\.)?/, "").split(".")[0];
    const scope = named.filter(([probe]) => (Object.hasOwn(scopes, module)
      ? scopes[module].some((start) => probe.startsWith(start)) : !(wanted.startsWith("keras.") && isOp(probe))));
    const namesakes = scope.map(([probe]) => probe).filter((probe) => plain(short(probe)) === ending);
    return or(or(byApi(named, ending, wanted), or(namesakes.filter(isOp), namesakes)), byApi(scope, ending, null));
  }

  function resolveNames(index, typed) {
    let outer = typed;
    while (/\([^()]*\)/.test(outer)) outer = outer.replace(/\([^()]*\)/g, " ");
    const words = outer.split("(")[0].replace(/\w+\s*=/g, " ").split(/[\s,;+[\]]+/);
    const node = typed.match(/(?:\{\{\w*node |\[Op:)([\w./-]+)/);
    let names = node ? [node[1]] : or(words.filter((word) => !["", "and", "with"].includes(word)), [typed]);
    if (names.length > 1 && !/[./]/.test(outer) && meaningOf(index, names.join(" ")).length) names = [names.join(" ")];
    const calls = [...typed.matchAll(/([\w.]+)\(/g)].map((match) => match[1]);
    const found = new Map([...new Set([...names, ...calls])].map((name) => [name, meaningOf(index, name)]));
    return {
      probes: [...new Set([...found.values()].flat())],
      best: [...new Set([...found.values()].flatMap((probes) => probes.slice(0, 1)))],
      unknown: names.find((name) => !found.get(name).length) ?? null,
    };
  }

  function distance(one, other) {
    const rows = [[...Array(other.length + 1).keys()]];
    for (let i = 0; i < one.length; i++) {
      const row = [i + 1];
      for (let j = 0; j < other.length; j++) {
        const cost = Math.min(rows[i][j + 1] + 1, row[j] + 1, rows[i][j] + (one[i] !== other[j]));
        const swapped = i && j && one[i] === other[j - 1] && one[i - 1] === other[j];
        row.push(swapped ? Math.min(cost, rows[i - 1][j - 1] + 1) : cost);
      }
      rows.push(row);
    }
    return rows.at(-1).at(-1);
  }

  function suggestNames({ suggestions, probes: named }, name) {
    const [ending, spellings] = [endingOf(name), new Map()];
    const own = named.map(([probe]) => probe.slice(probe.indexOf("/") + 1));
    for (const known of [...own, ...named.flatMap(([, ordinary, rare]) => [...ordinary, ...rare])]) {
      if (!spellings.has(plain(short(known)))) spellings.set(plain(short(known)), known);
    }
    const [keys, most] = [[...spellings.keys()], Math.min(3, 1 + Math.floor(ending.length / 6))];
    const near = keys.filter((key) => Math.abs(key.length - ending.length) <= most && distance(ending, key) <= most);
    const close = sortedBy(near, (key) => distance(ending, key));
    const containing = sortedBy(keys.filter((key) => ending.length > 2 && key.includes(ending)), (key) => key.length);
    return [...new Set([...close.slice(0, 2), ...containing, ...close])].slice(0, suggestions).map((key) => spellings.get(key));
  }

  return { resolveNames, suggestNames };
})();
