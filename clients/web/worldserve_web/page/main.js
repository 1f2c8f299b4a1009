// The page: which state the game is in, and what each control does in it.

/** @import {Frame, Opened, Problem, Start, World} from "./connection.js" */
import { lastFrames } from "./clips.js";
import { State as ConnectionState, WorldConnection } from "./connection.js";
import { Controls, isTyping, keyLabel } from "./controls.js";
import { Panel } from "./panel.js";
import { Score } from "./score.js";
import { Screen } from "./screen.js";

/** @typedef {"waiting" | "locked" | "stopped" | "ready" | "playing" | "paused" | "over"} State */

const LAST_TAPS_MS = 500; // taps meant for the game that just ended do not start the next
const MAX_FILE_BYTES = 15 * 2 ** 20, NOTICE_MS = 5000;

const element = (/** @type {string} */ id) => /** @type {any} */ (document.getElementById(id));
const query = new URLSearchParams(location.search);
// A fragment never reaches a server's log. It is taken out of the address, which people share.
const linked = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
history.replaceState(null, "", location.pathname + location.search);
const seed = /^\d+$/.test(query.get("seed") ?? "") ? BigInt(query.get("seed") ?? 0) : undefined;

/** @type {State} */ let state = "waiting";
/** @type {State} what to return to after a lost connection */ let gameState = "ready";
/** @type {World | undefined} */ let world;
let changedAt = 0, paintedAt = 0, survived = 0, noticeTimer = 0;
/** @type {Start} how the next game begins */ let setup = { seed };
/** @type {Start | undefined} until it is answered, frames of the old game may come */ let restarting;
let sentPrompt = { id: 0, prompt: "" }; // until a frame shows it

const panel = new Panel(element("panel"));
const score = new Score({
  score: element("survived"), best: element("best"), bestName: element("best-name"), numbers: element("numbers"),
});
const connection = new WorldConnection(
  new URL(".", location.href),
  { opened, frame: (frame) => (score.add(frame), screen.add(frame)), rejected, retrying, failed },
  {
    codec: query.get("codec") === "png" ? "png" : "jpeg",
    quality: 95,
    backups: query.get("backups") !== "off",
    start: { seed },
    worldToken: linked.get("world") ?? "",
  },
);
const screen = new Screen(element("screen"), painted, (frame) => connection.frameUsed(frame));
const controls = new Controls(element("stage"), element("keys"), (input, isPress) => {
  const id = connection.input(input);
  panel.sent(id, isPress);
  return id;
}, wake);

/**
 * @param {State} next
 * @param {string} headline
 * @param {string} detail
 */
function show(next, headline = "", detail = "") {
  if (next !== state) changedAt = performance.now();
  document.body.dataset.state = state = next;
  element("headline").textContent = headline;
  element("detail").textContent = detail;
  element("pause").textContent = next === "playing" ? "Pause" : "Play";
  element("actions").disabled = !isConnected();
}

function isConnected() {
  return !["waiting", "locked", "stopped"].includes(state);
}

/** @param {"ready" | "playing" | "paused" | "over"} next */
function enter(next) {
  const press = matchMedia("(pointer: coarse)").matches ? "Tap" : "Press Space";
  const words = {
    ready: [world?.title, restarting ? "Making the world…" : `${press} to start`],
    playing: [],
    paused: ["Paused", `${press} to go on`],
    over: ["Game over", `${score.summary}. ${press} to play again`],
  };
  show((gameState = next), ...words[next]);
  connection.pause(next !== "playing");
  if (next !== "playing") controls.releaseAll();
  if (next !== "playing" && document.pointerLockElement) document.exitPointerLock();
  element("words").placeholder = next === "ready" ? "Describe a world to begin in" : "Describe what happens next";
  // A long pause outlasts the session, and the connection then continues from this save.
  if (next === "paused") connection.save().catch(() => {});
}

/** Called for each press. Returns whether it also goes to the world. */
function wake() {
  if (state === "over" && performance.now() - changedAt > LAST_TAPS_MS) restart(setup);
  if (state === "ready" || state === "paused") enter("playing");
  if (state === "stopped") connect();
  return state === "playing";
}

/** @param {Start} start */
function restart(start) {
  restarting = start;
  awaitPrompt(0);
  connection.restart(start);
  enter("ready");
}

/** @param {number} id The input whose prompt is being encoded, or 0. */
function awaitPrompt(id, prompt = "") {
  sentPrompt = { id, prompt };
  element("send").textContent = id ? "Sending…" : "Send";
}

function connect() {
  show("waiting", "Connecting…");
  connection.connect();
}

/**
 * @param {Opened} message
 * @param {"new" | "resumed" | "restarted"} how
 */
function opened(message, how) {
  if (how === "new" && world) notice("That game could not be resumed, so this is a new one.");
  if (how !== "restarted") describe((world = message.world));
  if (how === "new") (setup = { seed }), awaitPrompt(0);
  if (how === "restarted" && !restarting?.save) setup = restarting ?? setup;
  if (how === "restarted") restarting = undefined;
  element("view").value = setup.view ?? message.world.views[0];
  if (how === "resumed") score.resume(message.frame);
  else score.newGame(message.frame);
  screen.begin(message.world, message.frame);
  if (how === "restarted") return void (state === "ready" && enter("ready"));
  // After a real outage the player is no longer braced for the next pipe.
  const interrupted = performance.now() - paintedAt > 2000 || document.hidden;
  if (how === "new" || gameState === "ready") enter("ready");
  else enter(gameState === "over" ? "over" : gameState === "playing" && !interrupted ? "playing" : "paused");
}

/** @param {World} description */
function describe(description) {
  controls.configure(description);
  document.title = `${description.title}, dreamed · worldserve`;
  element("title").textContent = description.title;
  element("model").textContent = description.name;
  element("stage").style.setProperty("--aspect", description.aspect);
  element("prompt").hidden = !description.takes_prompt;
  element("picture").hidden = !description.start_images;
  element("video").hidden = description.start_images < 2;
  element("views").hidden = description.views.length < 2;
  element("view").replaceChildren(...description.views.map((view) => new Option(view, view)));
  element("stage").classList.toggle("steers", description.takes_mouse);
  const help = description.keys.filter((key) => key.bindings.length)
    .map((key) => `${key.bindings.map(keyLabel).join(" or ")}: ${key.name}`);
  if (description.takes_mouse) help.push("Click the picture to look around with the mouse");
  element("help").replaceChildren(...[...help, "Esc: pause"].map((textContent) =>
    Object.assign(document.createElement("span"), { textContent })));
}

/**
 * @param {Frame} frame
 * @param {number} arrived
 */
function painted(frame, arrived) {
  panel.painted(frame, arrived);
  paintedAt = performance.now();
  if (sentPrompt.id && frame.prompt_id >= sentPrompt.id) {
    setup = { ...setup, prompt: sentPrompt.prompt };
    awaitPrompt(0);
  }
  if (state === "over" || restarting) return;
  survived = frame.index;
  score.show(frame);
  if (frame.ended && isConnected()) enter("over");
}

/** @param {Problem} problem */
function rejected(problem) {
  if (restarting && !problem.input_id) {
    restarting = undefined;
    element("view").value = setup.view ?? world?.views[0];
    gameState = survived ? "paused" : "ready";
    if (connection.state === ConnectionState.OPEN) enter(gameState);
  }
  if (problem.input_id === sentPrompt.id) awaitPrompt(0);
  notice(`That did not work: ${problem.message}.`);
}

/** @param {Problem} problem */
function retrying(problem) {
  if (problem.code === "RESOURCE_EXHAUSTED") {
    show("waiting", "The server is full", "You will be let in as soon as there is room.");
  } else if (world) {
    show("waiting", "Connection lost", "Reconnecting, to go on from here…");
  } else if (problem.retry_ms) {
    show("waiting", "Loading the world…", "The server is getting its model ready.");
  } else {
    show("waiting", "Cannot reach the server", "Trying again…");
  }
}

/** @param {Problem} problem */
function failed(problem) {
  if (problem.code === "UNAUTHENTICATED") {
    show("locked", connection.token ? "That token is wrong" : "This server needs a token");
    element("token").focus();
  } else if (problem.code === "DEADLINE_EXCEEDED") {
    show("stopped", "Still there?", "Tap or press Space to come back.");
  } else {
    show("stopped", "The session ended", `${problem.message}. Tap or press Space to try again.`);
  }
}

/** @param {string} text */
function notice(text) {
  element("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => element("notice").replaceChildren(), NOTICE_MS);
}

/**
 * @param {Blob} blob
 * @param {string} extension
 */
function download(blob, extension) {
  const href = URL.createObjectURL(blob), name = `${world?.name}-${survived}.${extension}`;
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {File | undefined} file A save, or a picture or video to start from. */
async function load(file) {
  if (!file || !world || !isConnected()) return;
  if (!file.size) return notice("That file is empty.");
  if (file.type.startsWith("video/")) {
    if (!world.start_images) return notice("This world cannot start from a video.");
    pauseIfPlaying();
    return lastFrames(file, world).then(
      (images) => restart({ ...setup, images }),
      (error) => notice(`That did not work: ${error.message}.`),
    );
  }
  if (file.size > MAX_FILE_BYTES) return notice("That file is over 15 MB.");
  const bytes = new Uint8Array(await file.arrayBuffer());
  restart(file.type.startsWith("image/") ? { ...setup, images: [bytes] } : { save: bytes });
}

const pauseIfPlaying = () => state === "playing" && enter("paused");
const chooseFile = (/** @type {string} */ accept) => (pauseIfPlaying(), Object.assign(element("file"), { accept }).click());
const togglePause = () => (state === "playing" ? enter("paused") : wake());
/** @type {Record<string, () => unknown>} */
const clicks = {
  pause: togglePause,
  restart: () => restart(setup),
  save: () => connection.save().then(
    (blob) => download(new Blob([blob.slice()]), "world"),
    (error) => notice(`Not saved: ${error.message}.`),
  ),
  fork: () => (pauseIfPlaying(), connection.fork()).then(
    (token) => open(`${location.pathname}${location.search}#world=${token}`) || notice("The browser blocked the new tab."),
    (error) => notice(`Not forked: ${error.message}.`),
  ),
  load: () => chooseFile(".world"),
  picture: () => chooseFile("image/*"),
  video: () => chooseFile("video/*"),
  record() {
    if (screen.isRecording) screen.stopRecording();
    else screen.startRecording((clip) => download(clip, clip.type.includes("mp4") ? "mp4" : "webm"));
    element("record").textContent = screen.isRecording ? "Stop clip" : "Record clip";
  },
};
for (const [id, action] of Object.entries(clicks)) {
  element(id).onclick = (/** @type {MouseEvent} */ event) => {
    if (event.detail) element(id).blur(); // after a real click, Space is the game's again
    action();
  };
}
element("file").onchange = () => (load(element("file").files[0]), (element("file").value = ""));
element("view").onchange = () => (element("view").blur(), restart({ ...setup, view: element("view").value }));
element("unlock").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  sessionStorage.token = connection.token = element("token").value.trim();
  element("token").blur();
  connect();
};
element("prompt").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  const prompt = element("words").value.trim();
  if (!prompt || !isConnected()) return;
  if (state === "ready" && !survived) restart({ ...(restarting ?? setup), prompt });
  else awaitPrompt(controls.sendHeld({ prompt }), prompt);
  /** @type {HTMLElement} */ (document.activeElement).blur(); // the keys are the game's again
};
addEventListener("keydown", (event) => event.code === "Escape" && !isTyping(event.target) && togglePause());
// With the pointer locked, Esc goes to the browser and never to us.
document.addEventListener("pointerlockchange", () => document.pointerLockElement || pauseIfPlaying());
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => (event.preventDefault(), load(event.dataTransfer?.files[0])));
addEventListener("visibilitychange", () => document.hidden && pauseIfPlaying());
addEventListener("pagehide", () => connection.close());
addEventListener("pageshow", (event) => event.persisted && connect());

if (linked.has("token")) sessionStorage.token = linked.get("token");
connection.token = sessionStorage.token ?? "";
connect();
