// @ts-check
// Cleaning, splitting and checking text. Nothing here repairs a translation.

const ADDRESS = /(?<![\w.+-])(?:(?:https?:\/\/|www\.)[^\s<>"]*[^\s<>"'”’».,;:!?)\]]|[\w.+-]+@[\w-]+(?:\.[\w-]+)+)/gi;
const NUMBER = /\p{Nd}{1,3}(?:\p{Zs}\p{Nd}{3})+(?!\p{Nd})|\p{N}+(?:[.,:'’٫٬]\p{N}+)*/gu;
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
 * The sentences of a line. Put end to end, they are the line.
 * @param {string} line
 * @param {string | null} language
 * @param {Set<string>} abbreviations
 */
export function* sentences(line, language, abbreviations) {
  // A model may name its source in words that are no locale.
  const locale = /^[a-z]{2,3}(?=-|$)/.exec(language ?? "")?.[0] ?? "en";
  // Intl.Segmenter ends a sentence at a full stop only before a capital, so it is shown one. Not
  // after "e.g." or "etc.", and not after "3.", which in many languages means "third".
  const number = locale === "en" ? "\\d" : "\\d{4}";
  const before = `(?:\\p{L}{2}|${number})(?<!\\b(?:etc|approx|incl|cf|usw|bzw|ca))`;
  const smallStart = new RegExp(`(${before}\\.["'”’)]*\\s+)(?=\\p{Ll})[\\0-\\uffff]`, "gu");
  // It would also end one at the question mark in a link.
  const shown = line.replace(ADDRESS, (address) => "x".repeat(address.length)).replace(smallStart, "$1X");
  let start = 0;
  for (const { segment, index } of new Intl.Segmenter(locale, { granularity: "sentence" }).segment(shown)) {
    const end = index + segment.length;
    const word = /(?<![\p{L}'’])(\p{L}+)\.\s*$/u.exec(line.slice(Math.max(start, end - 24), end))?.[1] ?? "";
    if (end < line.length && (abbreviations.has(word) || /^\p{Lu}$/u.test(word))) continue;
    yield line.slice(start, end);
    start = end;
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
 * A warning for each link, e-mail address and number of the source that the translation lacks.
 * A number may be written in the target's way: 1,500.5 is found in 1.500,5.
 * @param {string} source
 * @param {string} translation
 */
export function missing(source, translation) {
  const numbers = (/** @type {string} */ text) => text.replace(ADDRESS, " ").match(NUMBER) ?? [];
  const unused = [...(translation.match(ADDRESS) ?? []), ...numbers(translation).flatMap(digitRuns)];
  const take = (/** @type {string} */ item) => unused.includes(item) && unused.splice(unused.indexOf(item), 1);
  const lost = [
    ...(source.match(ADDRESS) ?? []).filter((address) => !take(address)),
    ...numbers(source).filter((number) => !digitRuns(number).every(take)),
  ];
  return [...new Set(lost)].map((item) => `“${item}” is not in the translation.`);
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
