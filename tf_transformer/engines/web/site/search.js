// @ts-check
// Beam search for one sentence, by the rules of tf_transformer's decoding/beam_search.py.

/**
 * @typedef {object} Hypothesis
 * @property {number[]} ids Without start and end.
 * @property {number} logProbability
 * @property {number} parent Which of the last step's hypotheses it continues.
 *
 * @typedef {object} Next A hypothesis' likeliest next pieces.
 * @property {ArrayLike<number>} pieces
 * @property {ArrayLike<number>} logProbabilities
 * @property {number} end The log-probability of the end, which the cap forces.
 *
 * @typedef {(hypotheses: Hypothesis[]) => Promise<Next[]>} Step
 */

const BARRED = -5e8; // The graph gives about -1e9 for a piece that may not come.

/**
 * @param {Step} step
 * @param {{beam_size: number, length_penalty: number, beam_style: string,
 *   no_repeat_ngram_size: number}} decoding
 * @param {number} endId
 * @param {number} cap The most pieces that the translation may have.
 * @returns {Promise<number[]>}
 */
export async function beamSearch(step, decoding, endId, cap) {
  const { beam_size: beamSize, no_repeat_ngram_size: ngramSize } = decoding;
  const offset = decoding.beam_style === "paper" ? 5 : 0;
  const penalty = (/** @type {number} */ length) =>
    ((offset + length) / (offset + 1)) ** decoding.length_penalty;
  /** @type {Hypothesis[]} */
  let live = [{ ids: [], logProbability: 0, parent: 0 }];
  /** @type {{ids: number[], score: number}[]} */
  let finished = [];

  for (let length = 1; live.length; length++) {
    const next = await step(live);
    const candidates = live
      .flatMap(({ ids, logProbability }, parent) => {
        const { pieces, logProbabilities, end } = next[parent];
        if (length > cap) return [{ ids, piece: endId, logProbability: logProbability + end, parent }];
        return Array.from(pieces, (piece, rank) => {
          return { ids, piece, logProbability: logProbability + logProbabilities[rank], parent };
        });
      })
      .filter((one) => one.logProbability > BARRED && !repeats(one.ids, one.piece, ngramSize))
      .sort((a, b) => b.logProbability - a.logProbability);

    // A hypothesis finishes when its end is among the best of a step.
    for (const { ids, piece, logProbability } of candidates.slice(0, beamSize)) {
      if (piece === endId) finished.push({ ids, score: logProbability / penalty(length) });
    }
    finished = finished.sort((a, b) => b.score - a.score).slice(0, beamSize);
    live = candidates
      .filter((one) => one.piece !== endId)
      .slice(0, beamSize)
      .map((one) => ({ ...one, ids: [...one.ids, one.piece] }));

    const leader = live[0]?.logProbability ?? -Infinity;
    const hopeless = finished.length && leader / penalty(cap + 1) <= finished[0].score;
    const toBeat = finished.length === beamSize && finished[offset ? 0 : beamSize - 1];
    if (hopeless || (toBeat && leader / penalty(length) <= toBeat.score)) break;
  }
  return finished[0]?.ids ?? [];
}

/**
 * Whether `piece` would complete a run of `size` pieces that `ids` has already.
 * @param {number[]} ids
 * @param {number} piece
 * @param {number} size
 */
function repeats(ids, piece, size) {
  if (!size || ids.length < size) return false;
  const run = [...ids, piece].slice(-size);
  return ids.some((_, start) => run.every((id, place) => ids[start + place] === id));
}
