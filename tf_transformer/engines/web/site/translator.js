// @ts-check
// Translates with the export that lies beside this file.
//
//   const translator = await load();
//   await translator.translate("A dog runs. It is fast.");

import { Tensor, getGlobalLiteRtPromise, loadAndCompile, loadLiteRt, supportsFeature } from "./vendor/litert.js";
import { SentencePieceProcessor } from "./vendor/sentencepiece.js";
import { beamSearch } from "./search.js";
import { clean, hasWords, missing, sentences, separator } from "./text.js";

export { clean };

/**
 * @typedef {object} Options
 * @property {number} [beamSize] At most the export's, which is the default. 1 is greedy search.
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
  const [config, abbreviations, vocabulary, weights] = await Promise.all([
    json("config.json"),
    json("abbreviations.json"),
    download(new URL("vocabulary.model", folder)),
    download(new URL("model.tflite", folder), count),
    getGlobalLiteRtPromise() ?? loadRuntime(runtime, count),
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
  }

  /**
   * Gives a line for each line of `text`.
   * @param {string} text
   * @param {Options} [options]
   * @returns {Promise<string>}
   */
  async translate(text, { beamSize, splitSentences } = {}) {
    const lines = [];
    for (const line of text.split(/\r\n?|\n/).map(clean)) {
      let translation = "";
      for (const { source } of this.parts(line, { splitSentences })) {
        const { text: next } = await this.translatePart(source, { beamSize });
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
    for (const sentence of splitSentences ? sentences(rest, this.languages.source, this.#abbreviations) : [rest]) {
      for (const text of hasWords(sentence) ? this.#fitted(sentence, limit) : [sentence]) {
        yield { source: clean(`${own} ${text}`), length: skipped + text.length, wasCut: text !== sentence };
        skipped = 0;
      }
    }
  }

  /**
   * Translates one of `parts`, and says what looks wrong. Text without words is copied.
   * @param {string} source
   * @param {Options} [options]
   * @returns {Promise<{text: string, warnings: string[]}>}
   */
  async translatePart(source, { beamSize = this.#config.decoding.beam_size } = {}) {
    const { model: settings, decoding } = this.#config;
    if (!Number.isInteger(beamSize) || beamSize < 1 || beamSize > decoding.beam_size) {
      throw new RangeError(`This export has room for a beamSize of 1 to ${decoding.beam_size}, not ${beamSize}.`);
    }
    const { rest, prefixIds } = this.#splitPrefix(source);
    if (!hasWords(rest)) return { text: rest.trim(), warnings: [] };
    const ids = [...prefixIds, ...this.#pieces.encodeIds(rest.trim())].slice(0, settings.max_length - 1);
    const longest = settings.positions === "learned" ? settings.max_length - 1 : Infinity;
    const cap = Math.min(ids.length + decoding.extra_length, longest);
    const found = await this.#search(ids, beamSize, cap);
    const written = this.#pieces.decodeIds(Int32Array.from(found));
    const text = clean(written.replace(/ \u2047+ /g, " ").replaceAll("\u2047", ""));
    const warnings = missing(rest, text);
    if (found.length >= cap) warnings.push("The translation is unfinished, or repeats itself.");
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
   * @param {number[]} source
   * @param {number} beamSize
   * @param {number} cap The most tokens that the translation may have.
   */
  async #search(source, beamSize, cap) {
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
