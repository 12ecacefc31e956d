// What every page has: the "/" shortcut, copy buttons, the warning about old results, the pickers.
"use strict";

document.documentElement.classList.add("js");

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input:not([type=checkbox]), textarea, select");
  if (event.key !== "/" || typing || event.metaKey || event.ctrlKey) return;
  event.preventDefault();
  const search = document.getElementById("q");
  search.focus();
  search.select();
});

function addCopyButton(box) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.setAttribute("aria-live", "polite");
  button.addEventListener("click", async () => {
    const text = box.querySelector("pre");
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  box.append(button);
}

function openComparison(event) {
  event.preventDefault();
  const chosen = [...event.target.querySelectorAll("select")].map((select) => select.selectedOptions[0]);
  const [older, newer] = chosen.sort((a, b) => a.index - b.index).map((option) => option.value);
  if (older === newer) event.target.querySelector("output").textContent = "Choose two different releases.";
  else location.href = `${event.target.dataset.root}compare/${older}...${newer}.html`;
}

function showInstallChoice(form) {
  const chosen = `${form.elements.python.value} ${form.elements.arch.value}`;
  for (const choice of document.querySelectorAll("[data-choice]")) choice.hidden = choice.dataset.choice !== chosen;
}

// Several pickers on a page show the same release. It lives in the address, so that Back keeps it.
function showRelease(release) {
  for (const picker of document.querySelectorAll("select.release")) picker.value = release;
  for (const part of document.querySelectorAll("[data-on]")) part.hidden = !part.dataset.on.split(" ").includes(release);
}

function pickRelease({ target: picker }) {
  const top = picker.getBoundingClientRect().top;
  showRelease(picker.value);
  scrollBy(0, picker.getBoundingClientRect().top - top);
  history.replaceState(null, "", `?release=${picker.value}${location.hash}`);
}

document.addEventListener("DOMContentLoaded", () => {
  const pickers = document.querySelectorAll("select.release");
  // A stack's id begins with its release.
  const [release] = (new URLSearchParams(location.search).get("release") ?? "").split("-");
  for (const picker of pickers) picker.addEventListener("change", pickRelease);
  if ([...(pickers[0]?.options ?? [])].some((option) => option.value === release)) showRelease(release);
  document.querySelectorAll(".copyable").forEach(addCopyButton);
  document.querySelector("form.compare")?.addEventListener("submit", openComparison);
  const install = document.querySelector("form.install");
  install?.addEventListener("change", () => showInstallChoice(install));
  // After Back, the browser puts the earlier choice into the form without a change event.
  if (install) addEventListener("pageshow", () => showInstallChoice(install));
  // The site may not be rebuilt for months, so the reader's clock decides too.
  for (const warning of document.querySelectorAll("[data-stale-from]")) {
    if (Date.now() >= Date.parse(warning.dataset.staleFrom)) warning.hidden = false;
  }
  // Where a table is too wide, start at the newest release.
  for (const frame of document.querySelectorAll(".scroll.newest-last")) frame.scrollLeft = frame.scrollWidth;
});
