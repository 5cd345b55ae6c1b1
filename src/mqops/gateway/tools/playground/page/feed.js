// The list of messages. All that one holds reaches the document through text nodes, never as markup.

import { PROTOCOLS, byId, element, inTone } from "./parts.js";

const MAX_ROWS = 200;
const FOLDED_LINES = 6;
const FOLDED_LENGTH = 600;

const feed = byId("feed");
let unshown = 0;
let heldBack = null; // while paused, the rows that have come since

function showCounts() {
  const waiting = heldBack?.length ?? 0;
  byId("counts").textContent = [
    heldBack && `Paused. Queues keep their messages${waiting ? `, and ${waiting} more wait here` : ""}.`,
    unshown && `${unshown} ${unshown === 1 ? "message is" : "messages are"} not shown: the list keeps the latest ${MAX_ROWS}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function countUnshown(count) {
  unshown += count;
  showCounts();
}

function addRow(row) {
  feed.prepend(row);
  if (feed.childElementCount <= MAX_ROWS) return;
  if (!feed.lastElementChild.matches(".notice")) countUnshown(1);
  feed.lastElementChild.remove();
}

export const notice = (text) => addRow(element("li", "notice", text));

function payloadParts({ payload, cut, size }) {
  const lines = payload.split("\n");
  const folded = lines.slice(0, FOLDED_LINES).join("\n").slice(0, FOLDED_LENGTH);
  const text = element("pre", "", payload);
  const parts = [text];
  if (folded.trimEnd() !== payload.trimEnd()) {
    const label = lines.length > FOLDED_LINES ? `Show all ${lines.length} lines` : "Show more";
    const more = element("button", "more", label);
    more.type = "button";
    const fold = (open) => {
      text.textContent = open ? payload : `${folded}\u2026`;
      more.textContent = open ? "Show less" : label;
      more.setAttribute("aria-expanded", open);
      more.onclick = () => fold(!open);
    };
    fold(false);
    parts.push(more);
  }
  if (cut) parts.push(element("p", "fact cut", `The page has only the first 4 KiB of ${size} bytes.`));
  return parts;
}

export function showMessage(message) {
  const { name, deliveries } = PROTOCOLS[message.protocol];
  const facts = [deliveries[message.qos], message.retain && "retained"].filter(Boolean);
  const heading = element(
    "div",
    "heading",
    element("span", "badge", name),
    element("span", "fact verb", message.kind),
    element("code", "", message.topic),
    ...facts.map((fact) => element("span", "fact", fact)),
    element("span", message.stream ? "fact outcome stored" : "fact outcome", message.outcome),
    element("time", "fact", new Date().toTimeString().slice(0, 8)),
  );
  const properties = message.properties.map(([key, value]) =>
    element("div", "", element("dt", "", key), element("dd", "", value)),
  );
  const parts = [heading, ...payloadParts(message), element("dl", "", ...properties)];
  const row = inTone(message.protocol, element("li", message.kind, ...parts));
  if (!heldBack) return addRow(row);
  heldBack.push(row);
  countUnshown(heldBack.splice(0, Math.max(0, heldBack.length - MAX_ROWS)).length);
}

export function pauseFeed(paused) {
  const rows = heldBack ?? [];
  heldBack = paused ? rows : null;
  if (!paused) rows.forEach(addRow);
  showCounts();
}

export function clearFeed() {
  feed.replaceChildren();
  unshown = 0;
  showCounts();
}
