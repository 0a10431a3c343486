// Shows what worker.js translates. Every text gets an id, and answers to older ids are ignored.

const PATIENCE = 15_000; // Milliseconds without news from the worker, before the page says so.

const element = (id) => document.getElementById(id);
const [source, output, warnings, progress, key] = ["source", "translation", "warnings", "progress", "key"].map(element);
let worker, watchdog;
let limit = 0; // The most characters to translate. It is 0 until the translator has loaded.
let current = { id: 0, text: "" };
let cleared = ""; // What "Undo" brings back.
const shown = []; // The translated sentences, each with its nodes.

// The tab's own storage outlives a reload, and ends with the tab.
function remember(box, isLoading = false) {
  const name = new URL(box.id, location).pathname;
  try {
    if (isLoading) box.value ||= sessionStorage.getItem(name) ?? "";
    sessionStorage.setItem(name, box.value);
  } catch {
    // The browser forbids storage, or it is full.
  }
}

function say(message, { detail = "", isError = false, isBusy = false } = {}) {
  const small = Object.assign(document.createElement("small"), { textContent: detail });
  element("status").replaceChildren(message, small);
  element("status").classList.toggle("error", isError);
  progress.hidden = !isBusy;
  output.setAttribute("aria-busy", isBusy);
  element("copy").disabled = isBusy || isError || !output.textContent.trim();
  element("retry").hidden = !isError;
  clearTimeout(watchdog);
  if (isBusy && !isError) watchdog = setTimeout(warnOfDelay, PATIENCE);
}

function sayBusy() {
  say(limit ? "Translating…" : "Loading the translator…", { isBusy: true });
}

// Nothing is given up, since the answer may only be slow.
function warnOfDelay() {
  const message = limit ? "No translation has come for a while." : "The download seems to be stuck.";
  say(message, { detail: "You can wait, or try again.", isError: true, isBusy: true });
}

function edited(removed = "") {
  cleared = removed;
  element("clear").textContent = cleared ? "Undo" : "Clear";
  remember(source);
  translate();
}

function translate() {
  if (!limit) return;
  const text = source.value.slice(0, limit);
  element("cut").hidden = text === source.value;
  // Only sentences before the first change still hold.
  let unchanged = 0;
  while (unchanged < text.length && text[unchanged] === current.text[unchanged]) unchanged++;
  keep(shown.filter(({ part }) => part.end < unchanged).length);
  current = { id: current.id + 1, text };
  progress.value = 0;
  sayBusy();
  worker.postMessage({ ...current, key: key.value.trim() });
}

function keep(count) {
  for (const { nodes } of shown.splice(count)) for (const node of nodes) node.remove();
}

function advance(share) {
  progress.value = share;
  if (element("retry").hidden) {
    clearTimeout(watchdog);
    watchdog = setTimeout(warnOfDelay, PATIENCE);
  } else if (!progress.hidden) sayBusy();
}

function show(index, part) {
  advance(part.end / current.text.length);
  if (JSON.stringify(shown[index]?.part) === JSON.stringify(part)) return;
  keep(index);
  const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  const nodes = [make("span", part.gap), make(part.warnings.length ? "mark" : "span", part.text)];
  nodes[1].title = part.warnings.join("\n");
  // The parts of one long sentence share a warning.
  const isNew = (warning) => !shown.at(-1)?.part.warnings.includes(warning);
  const items = part.warnings.filter(isNew).map((warning) => make("li", warning));
  output.append(...nodes);
  warnings.append(...items);
  shown.push({ part, nodes: [...nodes, ...items] });
}

function finish(count) {
  keep(count);
  if (!element("cut").hidden) say("Only the beginning of the text was translated.");
  else say(warnings.children.length ? "Please check the marked sentences." : "Ready.");
}

function fail(detail) {
  const message = limit ? "The translation stopped." : "The translator could not be loaded.";
  say(message, { detail, isError: true });
}

function askForKey(message) {
  say(message, { isError: true });
  if (key.hidden) Object.assign(key, { hidden: false }).focus();
}

function load() {
  if (location.protocol === "file:") return fail("This page needs a web server. In its folder, run: python -m http.server");
  sayBusy();
  worker?.terminate();
  worker = new Worker("worker.js");
  worker.onmessage = receive;
  worker.onerror = () => fail("worker.js could not be started.");
}

function start({ languages, isRemote, maxCharacters = Infinity }) {
  for (const [box, code] of [[source, languages.source], [output, languages.target]]) {
    if (!code) continue;
    box.lang = box.labels[0].textContent = code;
    try {
      box.labels[0].textContent = new Intl.DisplayNames("en", { type: "language" }).of(code);
    } catch {
      // It is no locale, and stands for itself.
    }
  }
  element("privacy").textContent = isRemote
    ? "Your text is sent to this server to be translated."
    : "The model runs in this browser, and your text stays here.";
  limit = Math.min(100_000, maxCharacters);
  element("cut").textContent = `Only the first ${limit.toLocaleString("en")} characters are translated.`;
  translate();
}

function receive({ data }) {
  if ("id" in data && data.id !== current.id) return;
  if ("progress" in data) advance(data.progress);
  else if (data.needsKey) askForKey(data.error);
  else if ("loaded" in data) start(data.loaded);
  else if ("part" in data) show(data.index, data.part);
  else if ("count" in data) finish(data.count);
  else fail(data.error);
}

source.addEventListener("input", () => edited());
key.addEventListener("change", () => {
  remember(key);
  translate();
});
element("retry").addEventListener("click", () => {
  // If the header shrank, "Clear" would move under the finger of someone who taps twice.
  const header = document.querySelector("header");
  header.style.minHeight = getComputedStyle(header).height;
  (limit ? translate : load)();
});
element("clear").addEventListener("click", () => {
  const removed = source.value;
  source.value = cleared;
  source.focus();
  edited(removed);
});
element("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(output.textContent);
    say("Copied.");
  } catch {
    // Only https and localhost have a clipboard.
    getSelection().selectAllChildren(output);
    say(document.execCommand("copy") ? "Copied." : "The translation is selected, for you to copy.");
  }
});

for (const box of [source, key]) remember(box, true);
load();
