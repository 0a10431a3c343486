// Takes the place of the web export's translator.js, so that the same page asks the server.

const REFUSALS = {
  413: "The text is too long for this server.",
  429: "The server is busy.",
  503: "The server is not available.",
};

export async function load() {
  const config = await fetchJson("config.json");
  const ask = (q, { signal, key }) => {
    const body = JSON.stringify({ q, api_key: key });
    return fetchJson("page", { method: "POST", body, signal }, key);
  };
  let acceptedKey;
  return {
    languages: config.languages,
    maxCharacters: config.max_characters,
    isRemote: true,

    async checkKey(options) {
      if (options.key !== acceptedKey) await ask("", options);
      acceptedKey = options.key;
    },

    // Only the server splits a line, since it knows what must stay in one piece.
    parts: (line) => [{ source: line, length: line.length }],

    async translatePart(source, options) {
      const capitalised = (warning) => warning[0].toUpperCase() + warning.slice(1);
      return (await ask(source, options)).map(([text, its]) => ({ text, warnings: its.map(capitalised) }));
    },
  };
}

async function fetchJson(address, options, key) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  if (response.status !== 403) throw new Error(REFUSALS[response.status] ?? "Something went wrong on the server.");
  throw Object.assign(new Error(key ? "This access key is wrong." : "This server needs an access key."), { needsKey: true });
}
