// The options and secrets in the page's address.

const query = new URLSearchParams(location.search), seed = query.get("seed") ?? "";

export const options = {
  seed: /^\d+$/.test(seed) ? BigInt(seed) : undefined,
  codec: /** @type {"png" | "jpeg" | "video"} */ (["png", "jpeg"].find((name) => name === query.get("codec")) ?? "video"),
  backups: query.get("backups") !== "off",
};

/** A fragment never reaches a server's log. It is taken out of the address, which people share. */
export function takeFragment() {
  const linked = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  history.replaceState(null, "", location.pathname + location.search);
  return { token: linked.get("token"), forkToken: linked.get("world") };
}

/** @param {string} forkToken */
export const addressOfCopy = (forkToken) => `${location.pathname}${location.search}#world=${forkToken}`;
