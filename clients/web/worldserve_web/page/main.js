// The page: turns what the player and the server do into events, and acts on the state that follows.

/** @import {Frame, Input, Opened, Problem, Start, World} from "./messages.js" */
/** @import {Origin} from "./setup.js" */
/** @import {Event as PageEvent, Waiting} from "./state.js" */
import { addressOfCopy, options, takeFragment } from "./address.js";
import { WorldConnection, isSetAside } from "./connection.js";
import { Controls, isTyping } from "./controls.js";
import { download, readStart } from "./files.js";
import { keep, recall } from "./memory.js";
import { Panel } from "./panel.js";
import { Recorder } from "./recorder.js";
import { Score } from "./score.js";
import { Screen } from "./screen.js";
import { Setup } from "./setup.js";
import { firstState, isAtHand, nextState, shown } from "./state.js";
import { describe, element, isThrottled, notice, promptBox, render, showThrottling } from "./view.js";
import { GAVE_WAY, YOUR_TURN, badFile } from "./words.js";

const LAST_TAPS_MS = 500; // taps meant for the game that just ended do not start the next
const OUTAGE_MS = 2000; // after this, the player is no longer braced for the next pipe
const UNPLAYABLE_SECONDS = 0.4; // a game that ends this soon never had a player in its picture

const { token, forkToken } = takeFragment();
const kept = recall(forkToken);

let state = firstState(!forkToken && Boolean(kept?.isUnderWay));
/** @type {World | undefined} */ let world;
let painted = { index: 0, at: 0 };
/** @type {{at: number, press?: Input} | undefined} what asked for a world that was set aside */ let recalled;

const setup = new Setup(options.seed);
const panel = new Panel(element("panel"));
const recorder = new Recorder(element("screen"));
const score = new Score({
  score: element("survived"), best: element("best"), bestName: element("best-name"), numbers: element("numbers"),
});
const connection = new WorldConnection(new URL(".", location.href), { opened, frame, rejected, retrying, waiting, failed }, {
  codec: options.codec,
  quality: 95,
  backups: options.backups,
  start: setup.nextStart,
  worldToken: forkToken ?? kept?.worldToken,
  resumeFrom: kept?.start,
});
const screen = new Screen(element("screen"), paint, (frame) => connection.frameUsed(frame));
const controls = new Controls(element("stage"), element("keys"), (input, isPress) => {
  if (recalled && isPress) recalled.press = input;
  const id = connection.input(input);
  panel.sent(id, isPress);
  return id;
}, wake, isPlaying);

/** @param {PageEvent} event The one way in which the state changes. */
function dispatch(event) {
  const before = state.game.name, { name } = (state = nextState(state, event)).game;
  if (name !== before) {
    connection.pause(name !== "playing");
    if (name === "playing") element("stage").scrollIntoView({ block: "nearest" });
    else if (before === "playing") controls.releaseAll(), document.exitPointerLock?.();
    if (name === "playing" && setup.origin.kind === "kept") setup.origin = { kind: "new" }; // it is news only once
    // On a thin line the save would hold up the next game for seconds, so the newest backup has to do.
    if (name === "paused" || name === "over") isThrottled() && connection.lastStart?.save ? remember() : saveForLater();
  }
  refresh();
}

function refresh() {
  recorder.follow(isPlaying());
  render(state, { world, setup, score: score.summary, isRecording: recorder.isOn });
}

function isPlaying() {
  return shown(state).name === "playing";
}

function isInLine() {
  return state.link.name === "waiting" && state.link.why === "line";
}

/** A game that stands still may outlast its session, its server or this page. */
function saveForLater() {
  connection.save().then(() => remember(), () => {});
}

/** @param {{worldToken?: string, forkToken?: string}} tokens Returns whether the game can go on from what is kept. */
function remember(tokens = {}) {
  if (!world) return false;
  const { images, waiting } = setup, start = connection.lastStart, isUnderWay = state.game.name !== "ready";
  return keep({ name: world.name, tally: score.tally, isUnderWay, start, images, prompt: waiting?.prompt, ...tokens });
}

// What the server does.

/**
 * @param {Opened} message
 * @param {"new" | "resumed" | "restarted"} how
 */
function opened(message, how) {
  const isFirst = !world;
  if (how !== "restarted" && isInLine()) notice(YOUR_TURN, true);
  if (how !== "restarted") describe((world = message.world)), controls.configure(world);
  if (isFirst && kept?.name === message.world.name) score.tally = kept.tally;
  if (how === "new" && (!isFirst || forkToken || kept?.isUnderWay)) {
    notice(`That ${isFirst && forkToken ? "copy" : "game"} could not be resumed, so this is a new one.`);
  }
  screen.begin(message.world, message.frame);
  panel.opened(message.video ? "video" : options.codec === "png" ? "PNG" : "JPEG");
  if (how === "resumed") {
    if (isFirst) takeOver();
    setup.resume(message);
    score.resume(message.frame);
    dispatch({ type: "resumed", isInterrupted: performance.now() - painted.at > OUTAGE_MS || document.hidden });
  } else {
    setup.begin(message, how === "restarted");
    score.newGame(message.frame);
    painted.index = message.frame.index;
    dispatch({ type: "begun", isLast: !setup.isRestarting });
  }
  answerRecall(how === "resumed");
  if (isFirst || how !== "resumed") promptBox.offer(setup.nextStart.prompt ?? "");
  remember();
}

/** @param {boolean} isBack The press that asked for it then counts, unless the player has had to wait. */
function answerRecall(isBack) {
  const { at = -Infinity, press } = recalled ?? {};
  recalled = undefined;
  if (!isBack || performance.now() - at > OUTAGE_MS || !wake() || !press || !isPlaying()) return;
  connection.input(press);
  controls.sendHeld();
}

/** Goes on with the world of the tab that forked it, or of this tab before a reload. */
function takeOver() {
  const isUntouched = !kept?.isUnderWay && !kept?.start?.save;
  setup.origin = { kind: forkToken ? "copy" : isUntouched ? "new" : "kept" };
  setup.images = kept?.images;
  if (!connection.lastStart) saveForLater();
  if (kept?.prompt) changePrompt(kept.prompt);
}

/** @param {Frame} frame */
function frame(frame) {
  const { prompt, waiting } = setup;
  setup.see(frame);
  score.add(frame);
  screen.add(frame);
  panel.received(frame);
  showThrottling(frame.throttled);
  if (prompt !== setup.prompt || waiting !== setup.waiting) refresh();
}

/**
 * @param {Frame} frame
 * @param {number} arrived
 */
function paint(frame, arrived) {
  panel.painted(frame, arrived);
  painted = { index: frame.index, at: performance.now() };
  if (!world || state.game.name === "over" || "back" in state.game) return;
  score.show(frame);
  if (!frame.ended) return;
  const isPicturesFault = Boolean(setup.images) && score.endedAt <= UNPLAYABLE_SECONDS * world.fps;
  if (isPicturesFault) setup.images = undefined;
  dispatch({ type: "ended", over: { name: "over", since: painted.at, isPicturesFault } });
}

/** @param {Problem} problem */
function rejected(problem) {
  const restart = setup.refuse(problem), origin = restart?.origin;
  const isFilesFault = world && origin?.kind === "save" && problem.code === "INVALID_ARGUMENT";
  notice(world && isFilesFault ? badFile(origin.file, problem.message, world) : `That did not work: ${problem.message}.`);
  if (restart?.prompt && !setup.waiting) changePrompt(restart.prompt);
  if (restart && !setup.isRestarting) dispatch({ type: "refused" });
  else refresh();
}

/** @param {Problem} problem */
function retrying({ code, retry_ms }) {
  wait(code === "RESOURCE_EXHAUSTED" ? "full" : world ? "lost" : retry_ms ? "loading" : "unreachable");
}

/**
 * The game stands still meanwhile, or it would start when the player is not looking.
 * @param {number} place
 * @param {"idle" | "turn"} [gaveWay]
 */
function waiting(place, gaveWay) {
  if (gaveWay && !isInLine()) notice(GAVE_WAY[gaveWay]);
  if (gaveWay === "idle") return pause(); // nobody is there to wait
  if (!place) return notice(YOUR_TURN, true), dispatch({ type: "link", link: { name: "open" } });
  connection.reserve();
  dispatch({ type: "link", link: { name: "waiting", why: "line", place } });
  pause();
}

/** @param {Problem} problem */
function failed(problem) {
  if (isSetAside(problem)) return dispatch({ type: "link", link: { name: "aside" } });
  if (problem.code !== "UNAUTHENTICATED") return dispatch({ type: "link", link: { name: "stopped", problem } });
  dispatch({ type: "link", link: { name: "locked", hadToken: Boolean(connection.token) } });
  element("token").focus();
}

/** @param {Exclude<Waiting["why"], "line">} why */
function wait(why) {
  dispatch({ type: "link", link: { name: "waiting", why } });
}

// What the player does.

function connect() {
  wait("connecting");
  connection.connect();
}

/** What is asked of a world that was set aside waits until it is back. */
function bringBack() {
  if (state.link.name === "aside") connect();
}

/** @param {string} token */
function logIn(token) {
  sessionStorage.token = connection.token = token;
  if (state.link.name !== "open") connect();
}

/** Called for each press. Returns whether it also goes to the world. */
function wake() {
  const now = shown(state);
  if (state.link.name === "aside") return connect(), (recalled = { at: performance.now() }), true;
  if (now.name === "stopped") connect();
  if (now.name === "over" && performance.now() - now.since > LAST_TAPS_MS) restart();
  if (now.name === "ready" || now.name === "paused") sendPrompt(promptBox.takeDraft());
  if (now.name !== "playing") dispatch({ type: "play" });
  return ["playing", "starting"].includes(shown(state).name); // the server keeps a press for the first step
}

function pause() {
  recalled = undefined;
  dispatch({ type: "pause" });
}

function togglePause() {
  if (isPlaying()) pause();
  else wake();
}

/**
 * @param {Start} changes
 * @param {Origin} [origin]
 */
function restart(changes = {}, origin) {
  const draft = promptBox.takeDraft(); // a save brings its own prompt, which then takes its place
  const start = changes.save ? changes : { ...setup.nextStart, ...(draft && { prompt: draft }), ...changes };
  origin ??= start.images && setup.origin.kind === "pictures" ? setup.origin : { kind: "new" };
  notice(""); // it was about the old game
  dispatch({ type: "start" }); // first, as it stops the old game
  bringBack();
  setup.ask({ id: connection.restart(start), start, origin });
  refresh();
}

/** @param {string} prompt Before play it begins a new world, unless that would lose a loaded or forked one. */
function sendPrompt(prompt) {
  if (!prompt) return;
  const isNew = ["new", "pictures"].includes(setup.origin.kind) && state.game.name === "ready";
  if (isNew || state.game.name === "over") restart({ prompt });
  else changePrompt(prompt);
  if (["stopped", "aside"].includes(state.link.name)) connect();
}

/** @param {string} prompt */
function changePrompt(prompt) {
  setup.waiting = { id: controls.sendHeld({ prompt }), prompt };
  refresh();
}

/** @param {File | undefined} file A save, or a picture or video to start from. */
async function load(file) {
  if (!file) return;
  if (!world || !isAtHand(state) || state.game.name === "reading") {
    return notice(`“${file.name}” was not used. Try again when the world is ready.`);
  }
  const read = (/** @type {number | undefined} */ progress = undefined) => dispatch({ type: "read", file: file.name, progress });
  read();
  try {
    const start = await readStart(file, world, read);
    restart(start, { kind: start.save ? "save" : "pictures", file: file.name });
  } catch (error) {
    notice(badFile(file.name, /** @type {Error} */ (error).message, world));
    dispatch({ type: "refused" });
    if (setup.isRestarting) dispatch({ type: "start" });
  }
}

/** @param {string} extension */
const fileName = (extension) => `${world?.name}-${painted.index}.${extension}`;

async function save() {
  const isOpen = state.link.name === "open";
  if (isOpen) notice("Saving…", true);
  const blob = isOpen ? await connection.save() : connection.lastStart?.save;
  if (isOpen) notice("");
  if (!blob) throw new Error("the server is out of reach, and has sent no backup of this game");
  download(new Blob([blob.slice()]), isOpen ? fileName("world") : `${world?.name}-backup.world`);
}

async function fork() {
  pause();
  bringBack();
  // With no slot for a copy, the new tab finds none by its token, and goes on from the save.
  const forkToken = await connection.fork().catch(async (error) => {
    if (error.code !== "RESOURCE_EXHAUSTED") throw error;
    await connection.save();
    if (!remember()) throw error;
    return `unmade-${Date.now()}`;
  });
  remember({ forkToken }); // a new tab begins with a copy of this one's storage
  if (!open(addressOfCopy(forkToken))) throw new Error("the browser blocked the new tab");
}

async function record() {
  if (!recorder.isOn) return recorder.start(), refresh();
  const stopping = recorder.stop();
  refresh();
  const clip = await stopping;
  if (clip) download(clip, fileName(clip.type.includes("mp4") ? "mp4" : "webm"));
  else notice("There is no clip, because nothing was played while it was recording.");
}

const chooseFile = (/** @type {string} */ accept) => (pause(), Object.assign(element("file"), { accept }).click());
const giveKeysToGame = () => element("stage").focus({ preventScroll: true });
/** @type {Record<string, () => unknown>} */
const clicks = {
  pause: () => (togglePause(), giveKeysToGame()),
  restart: () => (restart(), giveKeysToGame()),
  usual: () => (restart({ images: undefined }), giveKeysToGame()),
  save: () => save().catch((error) => notice(`Not saved: ${error.message}.`)),
  fork: () => fork().catch((error) => notice(`Not forked: ${error.message}.`)),
  load: () => chooseFile(".world"),
  picture: () => chooseFile("image/*"),
  video: () => chooseFile("video/*"),
  record,
};
for (const [id, action] of Object.entries(clicks)) {
  element(id).onclick = (/** @type {MouseEvent} */ event) => {
    if (event.detail || isPlaying()) giveKeysToGame(); // or Space would press this button again
    action();
  };
}
element("file").onchange = () => (load(element("file").files[0]), (element("file").value = ""));
element("view").onchange = () => (giveKeysToGame(), restart({ view: element("view").value }));
element("unlock").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  giveKeysToGame();
  logIn(element("token").value.trim());
  element("unlock").reset();
};
element("prompt").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  giveKeysToGame();
  sendPrompt(promptBox.take());
};
element("words").onfocus = () => element("words").select(); // typing replaces the prompt in force
addEventListener("keydown", (event) => event.code === "Escape" && !isTyping(event.target) && togglePause());
// With the pointer locked, Esc goes to the browser and never to us.
document.addEventListener("pointerlockchange", () => document.pointerLockElement || pause());
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => (event.preventDefault(), load(event.dataTransfer?.files[0])));
addEventListener("visibilitychange", () => document.hidden && pause());
addEventListener("hashchange", () => {
  const { token } = takeFragment();
  if (token !== null) logIn(token);
});
addEventListener("pagehide", () => {
  // A world that this tab cannot keep is left parked on the server, which is long enough for a reload.
  if (remember({ worldToken: connection.worldToken }) || !world) connection.close();
});
addEventListener("pageshow", (event) => event.persisted && location.reload());

logIn(token ?? sessionStorage.token ?? "");
