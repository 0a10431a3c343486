// @ts-check
// Translates with the export that lies beside this file.
//
//   const translator = await load();
//   await translator.translate("A dog runs. It is fast.");

import { Tensor, getGlobalLiteRtPromise, loadAndCompile, loadLiteRt } from "./vendor/litert.js";
import { SentencePieceProcessor } from "./vendor/sentencepiece.js";
import { beamSearch } from "./search.js";

/**
 * @typedef {object} Options
 * @property {number} [beamSize] At most the export's, which is the default. 1 is greedy search.
 * @property {boolean} [splitSentences] False takes each line as one sentence.
 *
 * @typedef {Record<string, Int32Array | Float32Array>} Arrays
 */

/**
 * @param {object} [options]
 * @param {string | URL} [options.url] The export's folder, ending in a slash.
 * @param {"wasm" | "webgpu"} [options.accelerator]
 * @param {(share: number) => void} [options.onProgress] How much of the model has arrived, to 1.
 * @returns {Promise<Translator>}
 */
export async function load({ url = "./", accelerator = "wasm", onProgress } = {}) {
  const folder = new URL(url, import.meta.url);
  const json = async (/** @type {string} */ name) =>
    JSON.parse(new TextDecoder().decode(await download(new URL(name, folder))));
  const [config, abbreviations, vocabulary, weights] = await Promise.all([
    json("config.json"),
    json("abbreviations.json"),
    download(new URL("vocabulary.model", folder)),
    download(new URL("model.tflite", folder), onProgress),
    getGlobalLiteRtPromise() ?? loadRuntime(accelerator),
  ]);
  const pieces = new SentencePieceProcessor();
  const bytes = Array.from(vocabulary, (byte) => String.fromCharCode(byte)).join("");
  await pieces.loadFromB64StringModel(btoa(bytes));
  return new Translator(config, abbreviations, pieces, await loadAndCompile(weights, { accelerator }));
}

export class Translator {
  #config;
  #abbreviations;
  #pieces;
  #model;
  #lengths;
  #segmenter;

  /**
   * @param {any} config
   * @param {string[]} abbreviations
   * @param {SentencePieceProcessor} pieces
   * @param {Awaited<ReturnType<typeof loadAndCompile>>} model
   */
  constructor(config, abbreviations, pieces, model) {
    this.#config = config;
    this.#abbreviations = new Set(abbreviations);
    this.#pieces = pieces;
    this.#model = model;
    /** @type {{source: string | null, target: string | null}} */
    this.languages = config.languages;
    const steps = Object.keys(model.signatures).filter((name) => name.startsWith("step_"));
    this.#lengths = steps.map((name) => Number(name.slice(5))).sort((a, b) => a - b);
    // A model may name its source in words that are no locale.
    const locale = /^[a-z]{2,3}(?=-|$)/.exec(config.languages.source ?? "")?.[0] ?? "en";
    this.#segmenter = new Intl.Segmenter(locale, { granularity: "sentence" });
  }

  /**
   * Gives a line for each line of `text`.
   * @param {string} text
   * @param {Options} [options]
   * @returns {Promise<string>}
   */
  async translate(text, { beamSize = this.#config.decoding.beam_size, splitSentences = true } = {}) {
    const most = this.#config.decoding.beam_size;
    if (!Number.isInteger(beamSize) || beamSize < 1 || beamSize > most) {
      throw new RangeError(`This export has room for a beamSize of 1 to ${most}, not ${beamSize}.`);
    }
    const lines = [];
    for (const line of text.split(/\r\n?|\n/).map(clean)) {
      const { by_language: known = {}, default: usual = "" } = this.#config.vocabulary.prefixes ?? {};
      const tag = /^>>[\w-]{1,30}<</.exec(line)?.[0];
      const own = tag ?? Object.values(known).find((prefix) => line.startsWith(prefix)) ?? "";
      const [prefix, rest] = [this.#pieces.encodeIds(own || usual), line.slice(own.length)];
      const parts = [];
      for (const sentence of splitSentences ? this.#sentences(rest) : [rest]) {
        for (const ids of this.#fitted(sentence, this.#config.model.max_length - 1 - prefix.length)) {
          const found = await this.#search([...prefix, ...ids], beamSize);
          const written = this.#pieces.decodeIds(Int32Array.from(found));
          parts.push(clean(written.replace(/ \u2047+ /g, " ").replaceAll("\u2047", "")));
        }
      }
      lines.push(parts.filter(Boolean).join(" ").replace(BETWEEN_UNSPACED, ""));
    }
    return lines.join("\n");
  }

  /** Frees the model's memory. */
  delete() {
    this.#model.delete();
  }

  /** Intl.Segmenter knows no abbreviations, and would end a sentence at "Mr."
   * @param {string} line */
  #sentences(line) {
    const sentences = [""];
    for (const { segment } of this.#segmenter.segment(line)) {
      sentences[sentences.length - 1] += segment;
      const word = /(?<![\p{L}'’])(\p{L}+)\.\s*$/u.exec(segment.slice(-24))?.[1] ?? "";
      if (!this.#abbreviations.has(word) && !/^\p{Lu}$/u.test(word)) sentences.push("");
    }
    return sentences;
  }

  /**
   * The sentence's ids, or those of its halves if it has more than `limit`.
   * @param {string} sentence
   * @param {number} limit
   * @returns {number[][]}
   */
  #fitted(sentence, limit) {
    // Longer text cannot fit, and would overflow the stack of SentencePiece's build.
    const ids = sentence.length > 16 * limit ? null : this.#pieces.encodeIds(sentence.trim());
    const characters = Array.from(sentence.trim());
    if (ids && (ids.length <= limit || characters.length < 2)) {
      return ids.length ? [ids.slice(0, limit)] : [];
    }
    const middle = characters.length >> 1;
    const space = characters.lastIndexOf(" ", middle);
    const cut = space > middle / 2 ? space : middle;
    const halves = [characters.slice(0, cut), characters.slice(cut)];
    return halves.flatMap((half) => this.#fitted(half.join(""), Math.min(limit, 64)));
  }

  /**
   * @param {number[]} source
   * @param {number} beamSize
   */
  async #search(source, beamSize) {
    const { model: settings, decoding } = this.#config;
    let bucket = this.#lengths.findIndex((length) => length > source.length);
    const ids = new Int32Array(this.#lengths[bucket]).fill(settings.pad_id);
    ids.set([...source, settings.end_id]);
    const memory = await this.#run(`encode_${this.#lengths[bucket]}`, { source_ids: ids });
    let inputs = this.#stepInputs(bucket, { source_ids: ids, ...memory });
    let used = 0; // The cache has an entry for each hypothesis of each step, and is never reordered.
    /** @type {number[][]} The entries that each hypothesis descends from. */
    let history = [[]];

    /** @type {import("./search.js").Step} */
    const step = async (hypotheses) => {
      const rows = decoding.beam_size;
      const slots = () => inputs.mask.length / rows - rows;
      if (used + hypotheses.length > slots()) inputs = this.#stepInputs(++bucket, inputs);
      inputs.mask.fill(0);
      inputs.positions.fill(hypotheses[0].ids.length);
      inputs.asked.fill(settings.end_id);
      history = hypotheses.map(({ ids, parent }, row) => {
        inputs.ids[row] = ids.at(-1) ?? settings.start_id;
        for (const entry of [...history[parent], slots() + row]) {
          inputs.mask[row * (slots() + rows) + entry] = 1;
        }
        return [...history[parent], used + row];
      });
      const signature = `step_${this.#lengths[bucket]}`;
      const outputs = await this.#run(signature, inputs);
      for (const { name, shape } of this.#model.signatures[signature].getInputDetails()) {
        if (!name.startsWith("cache")) continue;
        const added = outputs[name.replace("cache", "new")];
        copyHeads(added, inputs[name], shape[1], hypotheses.length * shape[3], used * shape[3]);
      }
      used += hypotheses.length;
      const few = outputs.pieces.length / rows;
      return hypotheses.map((_, row) => ({
        pieces: outputs.pieces.subarray(row * few, (row + 1) * few),
        logProbabilities: outputs.log_probabilities.subarray(row * few, (row + 1) * few),
        end: outputs.asked_log_probabilities[row],
      }));
    };

    const longest = settings.positions === "learned" ? settings.max_length - 1 : Infinity;
    const cap = Math.min(source.length + decoding.extra_length, longest);
    return beamSearch(step, { ...decoding, beam_size: beamSize }, settings.end_id, cap);
  }

  /**
   * Arrays for a bucket's step, which take over the source, memory and cache in `earlier`.
   * @param {number} bucket
   * @param {Arrays} earlier
   */
  #stepInputs(bucket, earlier) {
    /** @type {Arrays} */
    const inputs = {};
    const details = this.#model.signatures[`step_${this.#lengths[bucket]}`].getInputDetails();
    for (const { name, shape, dtype } of details) {
      const size = Array.from(shape).reduce((a, b) => a * b);
      inputs[name] = dtype === "int32" ? new Int32Array(size) : new Float32Array(size);
      if (name === "source_ids") inputs[name].fill(this.#config.model.pad_id).set(earlier[name]);
      else if (shape.length === 4 && earlier[name]) {
        copyHeads(earlier[name], inputs[name], shape[1], earlier[name].length / shape[1], 0);
      }
    }
    return inputs;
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

const UNSPACED = "[\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\u3001-\\u303f\\uff01-\\uff60]";
const BETWEEN_UNSPACED = new RegExp(`(?<=${UNSPACED}) (?=${UNSPACED})`, "gu");

/**
 * What every text goes through, as in training. Without it a model meets pieces it never saw.
 * @param {string} text
 */
export function clean(text) {
  return text
    .replace(/\ufeff|\x1b\[[0-9;]*m/g, "")
    .replace(/[\p{Cc}\u2028\u2029]+/gu, " ")
    .replace(/\p{Cs}+/gu, "\ufffd")
    .normalize("NFC")
    .trim();
}

/**
 * Copies the first `count` numbers of each head to `offset` in the same head of `to`.
 * @param {Arrays[string]} from
 * @param {Arrays[string]} to
 * @param {number} heads
 * @param {number} count
 * @param {number} offset
 */
function copyHeads(from, to, heads, count, offset) {
  for (let head = 0; head < heads; head++) {
    const start = (head * from.length) / heads;
    to.set(from.subarray(start, start + count), (head * to.length) / heads + offset);
  }
}

/** @param {"wasm" | "webgpu"} accelerator */
function loadRuntime(accelerator) {
  const folder = new URL("vendor/wasm/", import.meta.url).href;
  // In a worker, the runtime would look for its binary beside the worker's script.
  Object.assign(globalThis, { Module: { locateFile: (/** @type {string} */ name) => folder + name } });
  return loadLiteRt(folder, { jspi: accelerator === "webgpu" });
}

/**
 * @param {URL} url
 * @param {(share: number) => void} [onProgress]
 */
async function download(url, onProgress) {
  const response = await fetch(url);
  if (!response.ok || !response.body) throw new Error(`${url} could not be fetched (${response.status}).`);
  const total = Number(response.headers.get("Content-Length")) || Infinity;
  let arrived = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      onProgress?.(Math.min((arrived += chunk.length) / total, 1));
      controller.enqueue(chunk);
    },
  });
  return new Uint8Array(await new Response(response.body.pipeThrough(counter)).arrayBuffer());
}
