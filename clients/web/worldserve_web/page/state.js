// The page's state machine. It has no effects: main.js feeds it events, and acts on what changes.

/** @import {Problem} from "./messages.js" */
/**
 * The link and the game change apart, so that a game is as it was when a lost link comes back.
 * @typedef {{link: Link, game: Game}} State
 *
 * A world that stood still is set `aside` when a player needs its slot. It comes back at the next press.
 * @typedef {{name: "open" | "aside"} | Waiting | {name: "locked", hadToken: boolean}
 *   | {name: "stopped", problem: Problem}} Link
 * @typedef {{name: "waiting", why: "connecting" | "loading" | "unreachable" | "lost" | "full"}
 *   | {name: "waiting", why: "line", place: number}} Waiting
 *
 * A game that is being replaced goes `back` if that fails.
 * @typedef {{name: "ready" | "playing" | "paused"} | Over} Settled
 * @typedef {{name: "over", since: number, isPicturesFault: boolean}} Over
 * @typedef {Settled | {name: "reading", back: Settled, file: string, progress?: number}
 *   | {name: "starting", back: Settled, thenPlay: boolean}} Game
 *
 * @typedef {{type: "link", link: Link} | {type: "play" | "pause" | "start" | "refused"}
 *   | {type: "read", file: string, progress?: number} | {type: "begun", isLast: boolean}
 *   | {type: "resumed", isInterrupted: boolean} | {type: "ended", over: Over}} Event
 */

/** @type {Link} */ const OPEN = { name: "open" };
/** @type {Settled} */ const READY = { name: "ready" };
/** @type {Settled} */ const PLAYING = { name: "playing" };
/** @type {Settled} */ const PAUSED = { name: "paused" };

/**
 * @param {boolean} isUnderWay A game from before a reload is expected.
 * @returns {State}
 */
export const firstState = (isUnderWay) => ({
  link: { name: "waiting", why: "connecting" },
  game: isUnderWay ? PAUSED : READY,
});

/** @param {State} state Whether the world is open, or comes back as soon as it is wanted. */
export const isAtHand = ({ link }) => link.name === "open" || link.name === "aside";

/** @param {State} state What the player sees: the game, unless the link is in the way. */
export const shown = (state) => (isAtHand(state) ? state.game : state.link);

/**
 * An event that means nothing in this state leaves it as it is.
 * @param {State} state
 * @param {Event} event
 * @returns {State}
 */
export function nextState({ link, game }, event) {
  if (event.type === "link") return { link: event.link, game };
  if (event.type === "play" && link.name !== "open") return { link, game };
  return { link: event.type === "begun" || event.type === "resumed" ? OPEN : link, game: nextGame(game, event) };
}

/**
 * @param {Game} game
 * @param {Exclude<Event, {type: "link"}>} event
 * @returns {Game}
 */
function nextGame(game, event) {
  const back = "back" in game ? game.back : game.name === "playing" ? PAUSED : game;
  switch (event.type) {
    case "play":
      if (game.name === "starting") return { ...game, thenPlay: true };
      return game.name === "ready" || game.name === "paused" ? PLAYING : game;
    case "pause":
      if (game.name === "starting") return { ...game, thenPlay: false };
      return game.name === "playing" ? PAUSED : game;
    case "resumed":
      return event.isInterrupted ? nextGame(game, { type: "pause" }) : game;
    case "ended":
      return "back" in game || game.name === "over" ? game : event.over;
    case "read":
      return { name: "reading", back, file: event.file, progress: event.progress };
    case "start":
      return game.name === "starting" ? game : { name: "starting", back, thenPlay: false };
    case "refused":
      return "back" in game ? back : game;
    case "begun":
      if (game.name === "reading" || (game.name === "starting" && !event.isLast)) return { ...game, back: READY };
      return game.name === "starting" && game.thenPlay ? PLAYING : READY;
  }
}
