// Keeps the model off the page's thread. It is a classic worker, as LiteRT.js needs importScripts.

const loading = import("./translator.js").then(({ load }) =>
  load({ onProgress: (progress) => postMessage({ progress }) }),
);
const report = (error) => postMessage({ error: String(error.message ?? error) });
loading.then(({ languages }) => postMessage({ languages }), report);

// The lines of the last text, so that typing translates only the line that changes.
let known = new Map();

onmessage = async ({ data: text }) => {
  try {
    const [translator, lines, now] = [await loading, text.split("\n"), new Map()];
    for (const line of lines) {
      now.set(line, now.get(line) ?? known.get(line) ?? (await translator.translate(line)));
    }
    known = now;
    postMessage({ translation: lines.map((line) => now.get(line)).join("\n") });
  } catch (error) {
    report(error);
  }
};
