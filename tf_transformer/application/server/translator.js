// Takes the place of the web export's translator.js, so that the same page asks the server.

import { missing, sentences } from "./text.js";

// A shorter line is sent whole, since the server splits better. A longer one appears bit by bit.
const LONG_LINE = 500;
const REFUSALS = {
  403: "This server needs the right access key.",
  413: "The text is too long for this server.",
  429: "The server is busy.",
};

export async function load() {
  const config = await fetchJson("config.json");
  let abbreviations;
  return {
    languages: config.languages,
    maxCharacters: config.max_characters,
    isRemote: true,

    async *parts(line) {
      if (line.length <= LONG_LINE) return yield { source: line, length: line.length };
      abbreviations ??= new Set(await fetchJson("abbreviations.json"));
      const tag = /^\s*>>[\w-]{1,30}<</.exec(line)?.[0] ?? "";
      for (const sentence of sentences(line, config.languages.source, abbreviations)) {
        yield { source: sentence.startsWith(tag) ? sentence : `${tag} ${sentence}`, length: sentence.length };
      }
    },

    async translatePart(source, { signal, key }) {
      const body = JSON.stringify({ instances: [source], api_key: key });
      const { predictions } = await fetchJson(config.predict, { method: "POST", body, signal });
      const [{ translation: text, warnings }] = predictions;
      const capitalised = warnings.map((warning) => warning[0].toUpperCase() + warning.slice(1));
      return { text, warnings: [...capitalised, ...(config.protect ? [] : missing(source, text))] };
    },
  };
}

async function fetchJson(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  const message = REFUSALS[response.status] ?? "Something went wrong on the server.";
  throw Object.assign(new Error(message), { needsKey: response.status === 403 });
}
