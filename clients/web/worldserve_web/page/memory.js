// What a tab keeps for a reload or Back, and hands to the tab that Fork opens.

/** @import {Start} from "./messages.js" */
/** @import {Tally} from "./score.js" */
/**
 * @typedef {object} Kept
 * @property {string} name The world's.
 * @property {Tally} tally
 * @property {boolean} isUnderWay
 * @property {Start} [start] What the game goes on from.
 * @property {Uint8Array[]} [images] What Restart begins from.
 * @property {string} [prompt] One that was still waiting.
 * @property {string} [worldToken] Only from a page that is leaving, or a duplicate tab would take its world.
 * @property {string} [forkToken] Of the copy that was just made.
 */
import { fromBase64 } from "./held.js";

const KEY = "game", CHUNK_BYTES = 8192;
const address = location.pathname + location.search; // other options are another game

/**
 * Storage holds a few megabytes, so the largest parts may be left out. Returns whether the start was kept.
 * @param {Kept} kept
 */
export function keep(kept) {
  for (const without of [{}, { images: undefined }, { images: undefined, start: undefined }]) {
    const rest = { ...kept, ...without, address };
    try {
      sessionStorage.setItem(KEY, JSON.stringify(rest, pack));
      return rest.start !== undefined;
    } catch {
      sessionStorage.removeItem(KEY);
    }
  }
  return false;
}

/**
 * @param {string | null} forkToken If this tab was opened for a copy.
 * @returns {Kept | undefined}
 */
export function recall(forkToken) {
  const kept = JSON.parse(sessionStorage.getItem(KEY) ?? "null", unpack);
  if (kept?.address !== address || (forkToken && forkToken !== kept.forkToken)) return undefined;
  return kept;
}

/**
 * @param {string} _
 * @param {unknown} value
 */
function pack(_, value) {
  if (typeof value === "bigint") return { bigint: String(value) };
  if (!(value instanceof Uint8Array)) return value;
  let text = "";
  for (let at = 0; at < value.length; at += CHUNK_BYTES) {
    text += String.fromCharCode(...value.subarray(at, at + CHUNK_BYTES));
  }
  return { base64: btoa(text) };
}

/**
 * @param {string} _
 * @param {any} value
 */
function unpack(_, value) {
  if (value?.bigint) return BigInt(value.bigint);
  return value?.base64 === undefined ? value : fromBase64(value.base64);
}
