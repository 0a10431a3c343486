// @ts-check
// Translates with the export that lies beside this file.
//
//   const translator = await load();
//   await translator.translate("A dog runs. It is fast.");

import { Tensor, getGlobalLiteRtPromise, loadAndCompile, loadLiteRt, supportsFeature } from "./vendor/litert.js";
import { SentencePieceProcessor } from "./vendor/sentencepiece.js";
import { clean, hasWords, missing, sentences, separator } from "./text.js";

export { clean };

// As in text/alignment.py: the neighbouring pieces whose attention is averaged, and how many times
// more a whole sentence needs.
const [WINDOW, SENTENCE] = [5, 6];

/**
 * @typedef {object} Options
 * @property {boolean} [splitSentences] False takes each line as one sentence.
 *
 * @typedef {object} Part A sentence, or a piece of one that is too long for the model.
 * @property {string} source What to translate, with its line's prefix if that has one.
 * @property {number} length How many of the line's characters it stands for.
 * @property {boolean} [wasCut]
 *
 * @typedef {Record<string, Int32Array | Float32Array>} Arrays
 */

/**
 * @param {object} [options]
 * @param {string | URL} [options.url] The export's folder, ending in a slash.
 * @param {"wasm" | "webgpu"} [options.accelerator]
 * @param {(share: number) => void} [options.onProgress] How much has been downloaded, from 0 to 1.
 * @returns {Promise<Translator>}
 */
export async function load({ url = "./", accelerator = "wasm", onProgress } = {}) {
  const folder = new URL(url, import.meta.url);
  const json = async (/** @type {string} */ name) =>
    JSON.parse(new TextDecoder().decode(await download(new URL(name, folder))));
  const [sizes, runtime] = await Promise.all([json("sizes.json").catch(() => ({})), runtimeName(accelerator)]);
  const total = sizes["model.tflite"] + (getGlobalLiteRtPromise() ? 0 : sizes[`${runtime}.wasm`]);
  let arrived = 0;
  const count = (/** @type {number} */ bytes) => total && onProgress?.(Math.min((arrived += bytes) / total, 1));
  const [config, rules, vocabulary, weights] = await Promise.all([
    json("config.json"),
    json("splitting.json"),
    download(new URL("vocabulary.model", folder)),
    download(new URL("model.tflite", folder), count),
    getGlobalLiteRtPromise() ?? loadRuntime(runtime, count),
  ]);
  const pieces = new SentencePieceProcessor();
  const bytes = Array.from(vocabulary, (byte) => String.fromCharCode(byte)).join("");
  await pieces.loadFromB64StringModel(btoa(bytes));
  return new Translator(config, rules, pieces, await loadAndCompile(weights, { accelerator }));
}

export class Translator {
  #config;
  #rules;
  #pieces;
  #model;
  #lengths;

  /**
   * @param {any} config
   * @param {[string, string][]} rules Those that split sentences.
   * @param {SentencePieceProcessor} pieces
   * @param {Awaited<ReturnType<typeof loadAndCompile>>} model
   */
  constructor(config, rules, pieces, model) {
    this.#config = config;
    this.#rules = rules;
    this.#pieces = pieces;
    this.#model = model;
    /** @type {{source: string | null, target: string | null}} */
    this.languages = config.languages;
    const searches = Object.keys(model.signatures).filter((name) => name.startsWith("search_"));
    this.#lengths = searches.map((name) => Number(name.slice(7))).sort((a, b) => a - b);
  }

  /**
   * Gives a line for each line of `text`.
   * @param {string} text
   * @param {Options} [options]
   * @returns {Promise<string>}
   */
  async translate(text, { splitSentences } = {}) {
    const lines = [];
    for (const line of text.split(/\r\n?|\n/).map(clean)) {
      let translation = "";
      for (const { source } of this.parts(line, { splitSentences })) {
        const { text: next } = await this.translatePart(source);
        translation += separator(translation, next) + next;
      }
      lines.push(translation);
    }
    return lines.join("\n");
  }

  /**
   * Divides a line into what the model can take.
   * @param {string} line
   * @param {Options} [options]
   * @returns {Generator<Part>}
   */
  *parts(line, { splitSentences = true } = {}) {
    const { own, rest, prefixIds } = this.#splitPrefix(line);
    const limit = this.#config.model.max_length - 1 - prefixIds.length;
    let skipped = line.length - rest.length;
    for (const sentence of splitSentences ? sentences(rest, this.#rules) : [rest]) {
      for (const text of hasWords(sentence) ? this.#fitted(sentence, limit) : [sentence]) {
        yield { source: clean(`${own} ${text}`), length: skipped + text.length, wasCut: text !== sentence };
        skipped = 0;
      }
    }
  }

  /**
   * Translates one of `parts`, and says what looks wrong. Text without words is copied.
   * @param {string} source
   * @returns {Promise<{text: string, warnings: string[]}>}
   */
  async translatePart(source) {
    const { rest, prefixIds } = this.#splitPrefix(source);
    if (!hasWords(rest)) return { text: rest.trim(), warnings: [] };
    const ids = [...prefixIds, ...this.#pieces.encodeIds(rest.trim())].slice(0, this.#config.model.max_length - 1);
    const size = this.#lengths.find((length) => length > ids.length) ?? 0;
    const source_ids = this.#padded(ids, size);
    const found = await this.#run(`search_${size}`, { source_ids, ...(await this.#run(`encode_${size}`, { source_ids })) });
    const output = found.ids.slice(0, found.length[0]);
    const written = this.#pieces.decodeIds(output);
    const text = clean(written.replace(/ \u2047+ /g, " ").replaceAll("\u2047", ""));
    const warnings = missing(rest, text);
    const leftOut = await this.#leftOut(rest.trim(), ids, prefixIds.length, [...output]);
    if (leftOut) warnings.push(`“${leftOut}” seems to be left out.`);
    if (found.truncated[0]) warnings.push("The translation is unfinished, or repeats itself.");
    if (written.includes("\u2047")) warnings.push("A character that the model cannot write is missing.");
    return { text, warnings };
  }

  /** Frees the model's memory. */
  delete() {
    this.#model.delete();
  }

  /**
   * A line may begin with its own prefix, such as ">>fr<<". Otherwise it gets the model's.
   * @param {string} line
   */
  #splitPrefix(line) {
    const { by_language: known = {}, default: usual = "" } = this.#config.vocabulary.prefixes ?? {};
    const trimmed = line.trimStart();
    const tag = /^>>[\w-]{1,30}<</.exec(trimmed)?.[0];
    const own = tag ?? Object.values(known).find((prefix) => trimmed.startsWith(prefix)) ?? "";
    return { own, rest: trimmed.slice(own.length), prefixIds: this.#pieces.encodeIds(own || usual) };
  }

  /**
   * The sentence, or its halves if it has more than `limit` tokens.
   * @param {string} sentence
   * @param {number} limit
   * @returns {Generator<string>}
   */
  *#fitted(sentence, limit) {
    const characters = Array.from(sentence);
    // Longer text cannot fit, and would overflow the stack of SentencePiece's build.
    const text = clean(sentence);
    const fits = text.length <= 16 * limit && this.#pieces.encodeIds(text).length <= limit;
    if (fits || characters.length < 2) return yield sentence;
    const middle = characters.length >> 1;
    const space = characters.lastIndexOf(" ", middle);
    const cut = space > middle / 2 ? space : middle;
    for (const half of [characters.slice(0, cut), characters.slice(cut)]) {
      yield* this.#fitted(half.join(""), Math.min(limit, 64));
    }
  }

  /**
   * The words of `text` that the translation hardly attends to.
   * @param {string} text
   * @param {number[]} source Its ids, after `skipped` ids of a prefix.
   * @param {number} skipped
   * @param {number[]} target
   */
  async #leftOut(text, source, skipped, target) {
    const size = this.#lengths.find((length) => length > Math.max(source.length, target.length));
    if (!size) return ""; // The translation is longer than the model can read.
    const inputs = { source_ids: this.#padded(source, size), target_ids: this.#padded(target, size) };
    const { attention } = await this.#run(`source_attention_${size}`, inputs);
    const ids = source.slice(skipped);
    const got = ids.map((_, place) => sum(target.map((_, row) => attention[row * size + skipped + place])));
    const least = (this.#config.alignment.threshold * sum(got)) / target.length;
    const [pieces, places] = [this.#pieces.encodePieces(text), [...ids.keys()]];
    const isBelow = (/** @type {number[]} */ some, /** @type {number} */ mean) =>
      sum(some.map((place) => got[place])) < mean * some.length;

    const width = Math.min(WINDOW, ids.length);
    const windows = places.slice(width - 1).map((last) => places.slice(last + 1 - width, last + 1));
    const low = windows.filter((window) => isBelow(window, least)).flat();
    // The splitter leaves a stop after an abbreviation alone, though it may end a sentence.
    const around = (/** @type {number} */ at) => `${pieces.slice(0, at).join("")}\n${pieces.slice(at, at + 2).join("")}`;
    const starts = places.filter((at) => !at || /[.!?…]["'”’»)]*\n▁[^\p{Ll}]/u.test(around(at)));
    for (const [index, start] of starts.length > 1 ? starts.entries() : []) {
      const sentence = places.slice(start, starts[index + 1]);
      const counted = sentence.filter((place) => /[\p{L}\p{N}]/u.test(pieces[place]));
      const isOneWord = sentence.slice(1).every((place) => pieces[place][0] !== "▁");
      if (counted.length > (isOneWord ? 3 : 1) && isBelow(counted, SENTENCE * least)) low.push(...sentence);
    }
    if (!low.length) return "";
    const words = places.filter((place) => pieces[place][0] === "▁");
    const [first, last] = [Math.min(...low), Math.max(...low)];
    const whole = ids.slice(words.findLast((place) => place <= first), words.find((place) => place > last));
    return this.#pieces.decodeIds(Int32Array.from(whole));
  }

  /**
   * @param {number[]} ids
   * @param {number} size
   */
  #padded(ids, size) {
    const padded = new Int32Array(size).fill(this.#config.model.pad_id);
    padded.set([...ids, this.#config.model.end_id]);
    return padded;
  }

  /**
   * @param {string} signature
   * @param {Arrays} arrays
   * @returns {Promise<Arrays>}
   */
  async #run(signature, arrays) {
    const runner = this.#model.signatures[signature];
    /** @type {Record<string, Tensor>} */
    const inputs = {};
    /** @type {Record<string, Tensor>} */
    let outputs = {};
    try {
      for (const { name, shape } of runner.getInputDetails()) {
        inputs[name] = new Tensor(/** @type {any} */ (arrays[name]), shape);
      }
      outputs = await runner.run(inputs);
      /** @type {Record<string, any>} */
      const results = {};
      for (const [name, tensor] of Object.entries(outputs)) results[name] = await tensor.data();
      return results;
    } finally {
      for (const tensor of [...Object.values(inputs), ...Object.values(outputs)]) tensor.delete();
    }
  }
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((a, b) => a + b, 0);
}

/**
 * The build of LiteRT that this browser can run. With JSPI, WebGPU may leave single ops to the
 * CPU. Without it, LiteRT moves the whole model there if it has to.
 * @param {"wasm" | "webgpu"} accelerator
 */
async function runtimeName(accelerator) {
  if (!(await supportsFeature("relaxedSimd"))) return "litert_wasm_compat_internal";
  const jspi = accelerator === "webgpu" && (await supportsFeature("jspi"));
  return jspi ? "litert_wasm_jspi_internal" : "litert_wasm_internal";
}

/**
 * Downloads the runtime's binary here, since the runtime would not report its progress.
 * @param {string} name
 * @param {(bytes: number) => void} onBytes
 */
async function loadRuntime(name, onBytes) {
  const path = new URL(`vendor/wasm/${name}`, import.meta.url).href;
  const wasmBinary = await download(new URL(`${path}.wasm`), onBytes);
  if (getGlobalLiteRtPromise()) return getGlobalLiteRtPromise(); // Another `load` was quicker.
  Object.assign(globalThis, { Module: { wasmBinary } });
  return loadLiteRt(`${path}.js`);
}

/**
 * @param {URL} url
 * @param {(bytes: number) => void} [onBytes]
 */
async function download(url, onBytes) {
  const response = await fetch(url);
  if (!response.ok || !response.body) throw new Error(`${url} could not be fetched (${response.status}).`);
  const counter = new TransformStream({
    transform(chunk, controller) {
      onBytes?.(chunk.length);
      controller.enqueue(chunk);
    },
  });
  return new Uint8Array(await new Response(response.body.pipeThrough(counter)).arrayBuffer());
}
