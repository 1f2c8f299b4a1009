// Plays test_failover_rules.py's actions with the page's own connection.js, and prints their results.

import { WorldConnection } from "../../clients/web/worldserve_web/page/connection.js";

const { url, token, actions } = JSON.parse(process.argv[2]);
const events = [];
let wake = () => {}, lastProblem, isPlaying = false;
const tell = (event) => (events.push(event), wake());

/** "ok" once an event matches, or the code of a problem that comes first. */
async function until(matches) {
  for (;;) {
    while (!events.length) await new Promise((resolve) => (wake = resolve));
    const event = events.shift();
    if (event.code) return event.code;
    if (matches(event)) return "ok";
  }
}

const connection = new WorldConnection(url, {
  opened(_, how) {
    if (how === "new" && isPlaying) tell(lastProblem); // the world was gone, and this is another
    isPlaying = true;
    tell({ how });
  },
  frame: (frame) => (tell({ index: frame.index }), connection.frameUsed(frame)),
  rejected: tell,
  retrying: (problem) => (lastProblem = problem),
  failed(problem) {
    if (problem.code === "DEADLINE_EXCEEDED") return connection.connect(); // as the next key press does
    isPlaying = false;
    tell(problem);
  },
});
connection.token = token;
connection.pause(false);

const save = () => connection.save().then((blob) => new TextDecoder().decode(blob), ({ code }) => code);
const open = () => (isPlaying || connection.connect(), until(({ how }) => how === "new"));
const perform = {
  open,
  "play again": open,
  frame: (wanted) => until(({ index }) => index === wanted),
  send: (input) => (connection.input(input), "ok"),
  pause: () => (connection.pause(true), "ok"),
  restart: (start) => (connection.restart(start), until(({ how }) => how === "restarted")),
  "restart unawaited": (start) => (connection.restart(start), "ok"),
  save,
  fork: () => connection.fork().then(() => "ok", ({ code }) => code),
};
const results = [];
for (const [name, argument] of actions) results.push(await perform[name](argument));
connection.close();
console.log(JSON.stringify(results));
