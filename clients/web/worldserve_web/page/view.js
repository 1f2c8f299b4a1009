// Shows the state. Nothing here decides anything.

/** @import {World} from "./messages.js" */
/** @import {Setup} from "./setup.js" */
/** @import {State} from "./state.js" */
import { Recorder } from "./recorder.js";
import { isAtHand, shown } from "./state.js";
import * as words from "./words.js";

const NOTICE_MS = 8000, THROTTLED_MS = 1500;
let noticeTimer = 0, throttledAt = -Infinity;

export const element = (/** @type {string} */ id) => /** @type {any} */ (document.getElementById(id));

/**
 * Leaves equal text alone, which a screen reader would read out again.
 * @param {string} id
 */
function write(id, text = "") {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/** @param {World} world */
export function describe(world) {
  document.title = `${world.title}, dreamed · worldserve`;
  write("title", world.title);
  write("model", world.name);
  element("stage").style.setProperty("--aspect", world.aspect);
  element("stage").classList.toggle("steers", world.takes_mouse);
  element("prompt").hidden = !world.takes_prompt;
  element("picture").hidden = !world.start_images;
  element("video").hidden = world.start_images < 2;
  element("record").hidden = !Recorder.isAvailable;
  element("views").hidden = world.views.length < 2;
  element("view").replaceChildren(...world.views.map((view) => new Option(view, view)));
  element("help").replaceChildren(...words.keyboardHelp(world).map((textContent) =>
    Object.assign(document.createElement("span"), { textContent })));
}

/**
 * @param {State} state
 * @param {{world?: World, setup: Setup, score: string, isRecording: boolean}} facts
 */
export function render(state, { world, setup, score, isRecording }) {
  const now = shown(state), isPlaying = now.name === "playing";
  document.body.dataset.state = now.name;
  const [headline, detail, hint] = words.overlay(now, world, setup, score);
  write("headline", headline);
  write("detail", detail);
  write("hint", hint);
  if (now.name === "reading" && now.progress !== undefined) element("progress").value = now.progress;
  else element("progress").removeAttribute("value");

  write("pause", isPlaying ? "Pause" : "Play");
  write("record", isRecording ? "Stop clip" : "Record clip");
  // What is already in this tab can be written to a file without a server.
  const worksAlone = { save: Boolean(world), record: isRecording };
  const isFree = isAtHand(state) && now.name !== "reading";
  for (const control of element("actions").elements) {
    control.disabled = !isFree && !worksAlone[/** @type {keyof worksAlone} */ (control.id)];
  }
  element("usual").hidden = !setup.images;
  element("view").value = setup.nextStart.view ?? world?.views[0];

  write("send", setup.waiting && isPlaying ? "Sending…" : "Send");
  write("in-force", (element("in-force").title = words.promptStatus(setup, isPlaying)));
  element("words").placeholder = now.name === "ready" ? "Describe a world to begin in" : "Describe what happens next";
}

/** @param {string} text */
export function notice(text, isGood = false) {
  element("notice").classList.toggle("good", isGood);
  element("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => element("notice").replaceChildren(), NOTICE_MS);
}

/** @param {number} throttled It stays for a while, or a network that is nearly enough would make it flicker. */
export function showThrottling(throttled) {
  if (!throttled && performance.now() - throttledAt < THROTTLED_MS) return;
  if (throttled) throttledAt = performance.now();
  write("network", words.THROTTLED[throttled]);
}

export const isThrottled = () => Boolean(element("network").textContent);

/** The prompt box. Its default value is what was last sent or shown, so anything else is a draft. */
export const promptBox = {
  /** @returns {string} */
  take() {
    const box = element("words");
    return (box.defaultValue = box.value).trim();
  },
  /** @returns {string} Empty unless the player has typed something and not sent it. */
  takeDraft() {
    return element("words").value === element("words").defaultValue ? "" : this.take();
  },
  /** @param {string} prompt It does not replace a draft. */
  offer(prompt) {
    const box = element("words");
    if (box.value !== box.defaultValue) return;
    box.value = prompt;
    box.defaultValue = box.value; // which has lost any line breaks
  },
};
