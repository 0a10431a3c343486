// Shows what worker.js translates. Every text gets an id, and answers to older ids are ignored.

const element = (id) => document.getElementById(id);
const [source, output, warnings, progress] = ["source", "translation", "warnings", "progress"].map(element);
let worker;
let limit = 0; // The most characters to translate. It is 0 until the translator has loaded.
let current = { id: 0, text: "" };
const shown = []; // The translated sentences, each with its nodes.

function say(message, { detail = "", isError = false, isBusy = false } = {}) {
  const small = Object.assign(document.createElement("small"), { textContent: detail });
  element("status").replaceChildren(message, small);
  element("status").classList.toggle("error", isError);
  progress.hidden = !isBusy;
  output.setAttribute("aria-busy", isBusy);
  element("copy").disabled = isBusy || isError || !output.textContent.trim();
  element("retry").hidden = !isError;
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
  say("Translating…", { isBusy: true });
  worker.postMessage({ ...current, key: element("key").value });
}

function keep(count) {
  for (const { nodes } of shown.splice(count)) for (const node of nodes) node.remove();
}

function show(index, part) {
  progress.value = part.end / current.text.length;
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
  if (data.needsKey) element("key").hidden = false;
  if ("progress" in data) progress.value = data.progress;
  else if ("loaded" in data) start(data.loaded);
  else if ("part" in data) show(data.index, data.part);
  else if ("count" in data) finish(data.count);
  else fail(data.error);
}

source.addEventListener("input", translate);
element("key").addEventListener("change", translate);
element("retry").addEventListener("click", () => (limit ? translate() : location.reload()));
element("clear").addEventListener("click", () => {
  source.value = "";
  source.focus();
  translate();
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

if (location.protocol === "file:") {
  fail("This page needs a web server. In its folder, run: python -m http.server");
} else {
  worker = new Worker("worker.js");
  worker.onmessage = receive;
  worker.onerror = () => fail("worker.js could not be started.");
}
