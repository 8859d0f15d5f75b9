// Says how old the data on the page is. It goes on counting while no answer comes.

import { byId, show } from "./dom.js";
import { duration } from "./words.js";

/** The server checks every 2 s and the page asks every 5 s, so a healthy age stays below these. */
const STALE_SECONDS = { server: 10, page: 20 };

/** @type {{summary: Summary, at: number} | undefined} */
let latest;
/** @type {string | undefined} */
let failure;

/** @type {(summary: Summary) => void} */
export function noteAnswer(summary) {
  [latest, failure] = [{ summary, at: Date.now() }, undefined];
  showAge();
}

/** @type {(error: Error) => void} */
export function noteFailure(error) {
  const isSilent = error instanceof TypeError || error.name === "TimeoutError";
  failure = isSilent ? "the page cannot reach toposched" : error.message;
  showAge();
}

/** @returns {void} */
function showAge() {
  if (!latest) return say(failure ? `There is no data yet, because ${failure}.` : "Loading…", Boolean(failure));
  const { ageSeconds, isSnapshot } = latest.summary;
  const waited = Math.max(0, Date.now() - latest.at) / 1000;
  const age = duration(ageSeconds + waited);
  const isCutOff = !isSnapshot && ageSeconds > STALE_SECONDS.server;
  const cause =
    failure ??
    (isCutOff ? "toposched gets no updates from the API server" : waited > STALE_SECONDS.page && "toposched has not answered yet");
  if (cause) say(`This data is ${age} old, because ${cause}.`, true);
  else say(isSnapshot ? `This is a snapshot from ${age} ago.` : `This data is ${age} old.`, false);
}

/** @type {(text: string, isProblem: boolean) => void} */
function say(text, isProblem) {
  show(byId("state"), text);
  byId("state").className = isProblem ? "stale" : "";
}

setInterval(showAge, 1000);
