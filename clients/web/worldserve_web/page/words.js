// What the page says about its state, its keys and the player's files.

/** @import {Key, World} from "./messages.js" */
/** @import {Origin, Setup} from "./setup.js" */
/** @import {Game, Link} from "./state.js" */

const WAITING = {
  connecting: ["Connecting…"],
  loading: ["Loading the world…", "The server is getting its model ready."],
  unreachable: ["Cannot reach the server", "Trying again…"],
  lost: ["Connection lost", "Reconnecting, to go on from here…"],
  full: ["The server is full", "You will be let in as soon as there is room."],
};
export const GAVE_WAY = {
  idle: "You pressed nothing for a minute, so someone who was waiting has your seat. Your game is kept.",
  turn: "Your turn is over, and others are waiting. Your game is kept.",
};
/** By the value of `Frame.throttled`. */
export const THROTTLED = [
  "",
  "Your connection is slow, so the picture is less sharp.",
  "Your connection is too slow for the game’s full speed.",
];
export const YOUR_TURN = "It is your turn. Your seat is kept for 10 seconds.";
/** @type {Record<string, string>} */
const ARROWS = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };

const isTouch = () => matchMedia("(pointer: coarse)").matches;
const spaced = (/** @type {string} */ name) => name.replaceAll("_", " ").replace(/([a-z])([A-Z])/g, "$1 $2");

/** @param {Key} key */
export const keyLabel = ({ name }) => spaced(name).replace(/^./, (first) => first.toUpperCase());

/**
 * A headline, a detail and a hint, of which the last ones may be missing.
 * @param {Game | Link} state
 * @param {World | undefined} world
 * @param {Setup} setup
 * @param {string} score
 * @returns {string[]}
 */
export function overlay(state, world, setup, score) {
  const press = isTouch() ? "Tap" : "Press Space", title = world?.title ?? "";
  switch (state.name) {
    case "waiting":
      if (state.why !== "line") return WAITING[state.why];
      return ["The server is full", state.place === 1 ? "You are next in line." : `You are number ${state.place} in line.`, "Keep this tab open to keep your place."];
    case "locked":
      return [state.hadToken ? "That token is wrong" : "This server needs a token"];
    case "stopped":
      if (state.problem.code === "DEADLINE_EXCEEDED") return ["Still there?", `${press} to come back.`];
      return ["The session ended", `${state.problem.message}. ${press} to try again.`];
    case "reading":
      return [title, `Reading “${state.file}”…`];
    case "starting":
      return [title, "Making the world…"];
    case "ready":
      return [title, `${press} to start`, [origin(setup.origin), world && isTouch() ? touchHelp(world) : ""].join(" ").trim()];
    case "paused":
      return ["Paused", `${press} to go on`, setup.origin.kind === "kept" ? origin(setup.origin) : ""];
    case "over":
      if (!state.isPicturesFault) return ["Game over", `${score}. ${press} to play again`];
      return ["No game in that picture", `This world knows only its own game. ${press} to play from its usual start`];
    default:
      return [];
  }
}

/** @param {Origin} from */
function origin(from) {
  if (from.kind === "save") return `Loaded from “${from.file}”.`;
  if (from.kind === "pictures") return `Begins from “${from.file}”.`;
  return { new: "", copy: "This is a copy of the world in the other tab.", kept: "Your game was kept." }[from.kind];
}

/** @param {World} world */
function touchHelp({ keys, axes, takes_mouse }) {
  if (axes.length) return `Hold a finger on the picture to set ${axes.slice(0, 2).map(({ name }) => spaced(name)).join(" and ")}.`;
  const tap = keys.length === 1 ? `Tap the picture to ${spaced(keys[0].name)}.` : "";
  return takes_mouse ? `${tap} Drag over the picture to look around.`.trim() : tap;
}

/** @param {World} world */
export function keyboardHelp({ keys, axes, takes_mouse }) {
  const binding = (/** @type {string} */ code) => ARROWS[code] ?? spaced(code.replace(/^(Key|Digit)/, ""));
  return [
    ...keys.filter((key) => key.bindings.length).map((key) => `${key.bindings.map(binding).join(" or ")}: ${keyLabel(key)}`),
    ...axes.slice(0, 2).map(({ name }, number) => `Mouse ${number ? "down and up" : "left and right"}: ${spaced(name)}`),
    ...(takes_mouse ? ["Click the picture to look around with the mouse"] : []),
    "Esc: Pause",
  ];
}

/**
 * @param {Setup} setup
 * @param {boolean} isPlaying
 */
export function promptStatus({ prompt, waiting }, isPlaying) {
  const inForce = prompt ? `Prompt in force: ${prompt}` : "No prompt is in force.";
  return waiting && !isPlaying ? `The new prompt applies when you play. ${inForce}` : inForce;
}

/**
 * @param {string} file
 * @param {string} why What follows a colon in it is for programmers.
 * @param {World} world
 */
export function badFile(file, why, { start_images }) {
  const takes = `a .world file from Save${start_images ? ", a picture or a video" : ""}`;
  return `“${file}” could not be used: ${why.split(": ")[0]}. This page takes ${takes}.`;
}
