const [source, output, progress, status] = ["textarea", "output", "progress", "#status"].map(
  (selector) => document.querySelector(selector),
);
if (location.protocol === "file:") status.textContent = "Serve this folder: python -m http.server";
const worker = new Worker("worker.js");
let busy = true; // With loading, or with one text. What is typed meanwhile waits its turn.
let sent = "";
let pause;

function send() {
  if (busy || source.value === sent) return;
  busy = true;
  output.ariaBusy = "true";
  status.textContent = "Translating…";
  worker.postMessage((sent = source.value));
}

function name(code, element) {
  if (!code) return;
  element.lang = code;
  try {
    code = new Intl.DisplayNames("en", { type: "language" }).of(code);
  } catch {
    // It is no locale, and stands for itself.
  }
  element.labels[0].textContent = code;
}

worker.onmessage = ({ data }) => {
  if ("progress" in data) {
    progress.value = data.progress;
    return;
  }
  if (data.languages) {
    name(data.languages.source, source);
    name(data.languages.target, output);
  }
  if ("translation" in data) output.textContent = data.translation;
  status.textContent = data.error ? `That failed: ${data.error}` : "Ready.";
  progress.hidden = true;
  output.ariaBusy = "false";
  busy = false;
  send();
};
worker.onerror = () => (status.textContent = "worker.js could not be started.");

source.addEventListener("input", () => {
  clearTimeout(pause);
  pause = setTimeout(send, 200);
});
