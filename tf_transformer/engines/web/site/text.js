// @ts-check
// Cleaning, splitting and checking text. Nothing here repairs a translation.

const ADDRESS = /(?<![\w.+-])(?:(?:https?:\/\/|www\.)[^\s<>"]*[^\s<>"'”’».,;:!?)\]]|[\w.+-]+@[\w-]+(?:\.[\w-]+)+)/gi;
const NUMBER = /\p{Nd}{1,3}(?:\p{Zs}\p{Nd}{3})+(?!\p{Nd})|\p{N}+(?:[.,:'’٫٬]\p{N}+)*/gu;
// What is not a plain word, by kind.
const NOT_PLAIN = new RegExp(
  [
    ADDRESS,
    /\{+[^{}]{0,200}\}+|<\/?\w[^<>]{0,200}>|(?<!\w)(?:[%#@$]\(?|--|\/)[A-Za-z_]\w*/, // {name}, <b>, %s, #cats
    /(?<!\w)(?:[A-Za-z][\w-]*(?:\.[a-z]\w+)+|\w*(?:_|[A-Za-z]\d|\d-[A-Z]{2}|[A-Z]{2}-\d)\w*)/, // amazon.com, B12
    `(?:(?<![\\p{L}\\p{N}])(?<sign>[-–−+])(?<unit>\\p{Sc})?)?(?<number>${NUMBER.source})`,
    /\p{RI}{2}|[\p{S}%‰§#@*\\]/u,
  ].map((kind) => kind.source ?? kind).join("|"),
  "gu",
);
const LIST_MARKER = /^\s*(?:(?:[-–•*+>]+|\(?(?:\d{1,3}|[a-z])\))\s+)+/;
const STOP = /[\p{STerm}…][)"'”’»]*(?:\s|$)|[。！？]/u;
const CLOSED_END = /(?<!\b(?:Mrs?|Ms|Dr))[\p{STerm}…:][)"'”’»」]*$/u;
const OPEN_END = /(?:,|\b(?:an?|the|my|y?our|their|of|to|in|at|on|by|for|from|with|and|or|that|is|are|was|Mrs?\.|Ms\.|Dr\.))$/;
const THOUSANDS_SEPARATOR = /[.,'’٬\p{Zs}](?=\p{Nd}{3}(?!\p{Nd}))/gu;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\u3001-\u303f\uff01-\uff60]/u;

/**
 * What every text goes through, as in training. Without it a model meets tokens it never saw.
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

/** @param {string} text */
export function hasWords(text) {
  return /\p{L}/u.test(text.replace(ADDRESS, ""));
}

/**
 * The lines of a text, each with where it ends. Lines that a sentence clearly runs across, as in
 * an e-mail, become one. Lists and addresses stay, since their lines are short or end in no stop.
 * @param {string} text
 */
export function unwrapped(text) {
  let end = -1;
  const rows = text.split("\n").map((line) => {
    const [, quote, words] = /^\s*((?:>(?!>\w)\s*)*)(.*)/s.exec(line) ?? ["", "", ""];
    return { line, end: (end += line.length + 1), depth: quote.split(">").length, words: words.trimEnd() };
  });
  const lines = [];
  // From the last row up, since a row runs on only into what comes to a stop.
  for (let [index, hasStop, width] = [rows.length - 1, false, 0]; index >= 0; index--) {
    const [above, { words, depth, line }, next] = [rows[index - 1], rows[index], rows[index + 1]];
    if (above && runsOn(above.words, words)) width = Math.max(width, above.words.length);
    const mayJoin = next?.depth === depth && (hasStop || hasWords(next.words)) && !LIST_MARKER.test(next.words);
    // The last sentence of a message may lack its stop.
    const isProse = hasStop || (mayJoin && /^\p{Ll}/u.test(next.words) && (STOP.test(words) || OPEN_END.test(words)));
    // In a paragraph that is wrapped at about `width`, the next word had no room.
    const isFull = width >= 40 && words.length < width + 15 && words.length + next?.words.split(" ")[0].length >= width - 3;
    if (mayJoin && isProse && (isFull || runsOn(words, next.words)) && !/^\d\d?\.\s/.test(next.words)) {
      const gap = /\p{L}-$/u.test(words) ? "" : separator(words, next.words);
      lines.at(-1).line = line.trimEnd() + gap + next.words + lines.at(-1).line.slice(next.line.trimEnd().length);
      [hasStop, width] = [true, Math.max(width, words.length)];
    } else {
      lines.push({ line, end: rows[index].end });
      [hasStop, width] = [STOP.test(words) || words.endsWith(":"), 0];
    }
  }
  return lines.reverse();
}

/**
 * Whether the words on both sides of a line break show that a sentence goes on.
 * @param {string} line
 * @param {string} next
 */
function runsOn(line, next) {
  const [isLong, isSmall] = [line.length >= (UNSPACED.test(line) ? 20 : 40), /^\p{Ll}/u.test(next)];
  if (CLOSED_END.test(line.slice(-20))) return false;
  if (OPEN_END.test(line.slice(-20))) return isLong || (isSmall && line.split(" ").length > 3);
  return isLong && (isSmall || STOP.test(line)); // A heading has no stop inside.
}

/**
 * The sentences of a line, after its list marker if it has one. Put end to end, they are the line.
 * @param {string} line
 * @param {[string, string][]} rules The SavedModel's. They put a line break after each sentence.
 */
export function* sentences(line, rules) {
  let start = LIST_MARKER.exec(line)?.[0].length ?? 0;
  if (start) yield line.slice(0, start);
  let marked = line.slice(start).replace(/\s/g, " ").replace(ADDRESS, (address) => "x".repeat(address.length));
  for (const [pattern, replacement] of rules) marked = marked.replace(new RegExp(pattern, "gu"), replacement);
  for (const { length } of marked.replace(/[\n\r]+( *)/g, "$1\n").split("\n")) {
    if (length) yield line.slice(start, (start += length));
  }
}

/**
 * What goes between two translated sentences: a space, but not in Chinese or Japanese.
 * @param {string} before
 * @param {string} after
 */
export function separator(before, after) {
  if (!before || !after) return "";
  return UNSPACED.test(before.slice(-1)) && UNSPACED.test(after[0]) ? "" : " ";
}

/**
 * A warning for each thing in the source that is not a plain word, and that the translation lacks.
 * A number may be written in the target's way: 1,500.5 is found in 1.500,5.
 * @param {string} source
 * @param {string} translation
 */
export function missing(source, translation) {
  const items = (/** @type {string} */ text) =>
    Array.from(text.matchAll(NOT_PLAIN), ({ 0: item, groups }) => {
      const { sign = "", unit, number } = groups ?? {};
      const [first, ...rest] = number ? digitRuns(number) : [item];
      return { item, keys: [sign.replace(/[–−]/, "-") + first, ...rest, ...(unit ?? [])] };
    });
  const unused = items(translation).flatMap(({ keys }) => keys);
  const take = (/** @type {string} */ key) => unused.includes(key) && unused.splice(unused.indexOf(key), 1);
  const lost = items(source).filter(({ keys }) => !keys.every(take));
  return [...new Set(lost.map(({ item }) => `“${item}” is not in the translation.`))];
}

/**
 * "1,500.5" gives "1500" and "5", whatever the script of its digits.
 * @param {string} number
 */
function digitRuns(number) {
  const ascii = number.replace(THOUSANDS_SEPARATOR, "").replace(/\p{Nd}/gu, (digit) => {
    // Unicode keeps each script's digits in a row, from zero to nine.
    const code = digit.codePointAt(0) ?? 0;
    let value = 0;
    while (/\p{Nd}/u.test(String.fromCodePoint(code - value - 1))) value++;
    return String(value % 10);
  });
  return ascii.match(/\d+|\p{N}/gu) ?? [];
}
