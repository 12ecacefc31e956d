// Small parts of a page, for the scripts that write answers. Text is only ever added as text.
"use strict";

const byId = (id) => document.getElementById(id);
const site = JSON.parse(byId("site-data").textContent);
const unusualPaths = new Map(Object.entries(site.unusual));
const plainPaths = new Set(site.plain);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

const paragraph = (...children) => element("p", {}, children);
const link = (href, text) => element("a", { href }, text);
const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? element("code", {}, piece) : piece));

function probeLink(probe, text = probe, fragment = "") {
  const path = plainPaths.has(probe) ? `${probe}.html` : unusualPaths.get(probe);
  return path ? link(path + fragment, text) : element("span", {}, text);
}

function command(text) {
  // Words are kept whole, since a line that breaks after a hyphen reads as two arguments.
  const words = text.split(" ").map((word, index) => [index && " ", element("span", {}, word)]);
  const made = element("div", { className: "copyable" }, element("pre", { className: "wrap command" }, words));
  addCopyButton(made);
  return made;
}
