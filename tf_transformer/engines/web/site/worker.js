// Translates off the page's thread. It is a classic worker, because LiteRT.js needs importScripts.

const TYPING_PAUSE = 200; // Milliseconds without new input, before the model is asked.
const MOST_REMEMBERED = 10_000;
const CUT = "A very long sentence was translated in parts.";

const remembered = new Map(); // So that typing translates only the sentence that changes.
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
let translator, separator, unwrapped, running;

(async () => {
  const modules = await Promise.all([import("./translator.js"), import("./text.js")]);
  ({ separator, unwrapped } = modules[1]);
  translator = await modules[0].load({ onProgress: (progress) => postMessage({ progress }) });
  const { languages, isRemote, maxCharacters } = translator;
  postMessage({ loaded: { languages, isRemote, maxCharacters } });
})().catch((error) => postMessage({ error: String(error.message ?? error) }));

onmessage = async ({ data: { id, text, key } }) => {
  running?.abort();
  const { signal } = (running = new AbortController());
  try {
    await translator.checkKey?.({ signal, key });
    let index = 0;
    for await (const part of translate(text, { signal, key })) postMessage({ id, index: index++, part });
    postMessage({ id, count: index });
  } catch (error) {
    if (!signal.aborted) postMessage({ id, error: String(error.message ?? error), needsKey: error.needsKey });
  }
};

/** Yields each sentence's translation, the `gap` before it, and where its source ends in `text`. */
async function* translate(text, options) {
  const pause = sleep(TYPING_PAUSE);
  let gap = "";
  for (const { line, end: lineEnd } of unwrapped(text)) {
    let [end, last] = [lineEnd - line.length, ""];
    for (const { source, length, wasCut } of line.trim() ? translator.parts(line) : []) {
      let found = remembered.get(source);
      if (!found) {
        await pause;
        await sleep(0); // Lets the message with a newer text in.
        options.signal.throwIfAborted();
        found = [await translator.translatePart(source, options)].flat(); // A server gives several.
        if (remembered.size >= MOST_REMEMBERED) remembered.clear();
        remembered.set(source, found);
      }
      end += length;
      gap += separator(last, found[0]?.text ?? "");
      for (const { text, warnings } of found) {
        yield { gap, text, warnings: wasCut ? [CUT, ...warnings] : warnings, end };
        [gap, last] = ["", text || last];
      }
    }
    gap += "\n";
  }
  if (gap.length > 1) yield { gap: gap.slice(1), text: "", warnings: [], end: text.length };
}
