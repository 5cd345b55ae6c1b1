// Spells an address for another protocol, by way of the levels of its NATS subject.

const ONE = Symbol("any one level");
const REST = Symbol("all further levels");
const WILDCARDS = { mqtt: "+#", amqp091: "*#", amqp10: "*>", nats: "*>" };

const hex = (character) => character.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0");

function toToken(level) {
  if (level === "") return "/";
  if (level === "*" || level === ">") return `/${hex(level)}`;
  return level.replace(/[\x00-\x20\x7f./]/g, (found) => (found === "." ? "//" : `/${hex(found)}`));
}

function fromToken(token) {
  if (token === "/") return "";
  const level = token.replace(/\/(\/|[0-7][0-9A-F])/g, (_, code) =>
    code === "/" ? "." : String.fromCharCode(parseInt(code, 16)),
  );
  return toToken(level) === token ? level : null;
}

function split(text, protocol) {
  const [one, rest] = WILDCARDS[protocol];
  const literal = protocol === "nats" || protocol === "amqp10" ? fromToken : (word) => word;
  return text
    .split(protocol === "mqtt" ? "/" : ".")
    .map((part) => (part === one ? ONE : part === rest ? REST : literal(part)));
}

function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

function read(text, protocol) {
  const node = protocol.startsWith("amqp") && /^\/(queues|exchanges)\/([^/]+)(?:\/(.*))?$/.exec(text);
  if (!node) return split(text, protocol);
  const [, kind, name, key] = node;
  if (kind === "queues") return key === undefined ? ["amqp", "q", decoded(name)] : [null];
  const words = split(decoded(key ?? ""), "amqp091");
  return decoded(name) === "amq.topic" ? words : ["amqp", "x", decoded(name), ...words];
}

function join(levels, protocol) {
  const [one, rest] = WILDCARDS[protocol];
  const spell = {
    mqtt: (level) => (/[/+#]/.test(level) ? null : level),
    amqp091: (level) => (/\.|^[*#]$/.test(level) ? null : level),
  }[protocol] ?? toToken;
  const parts = levels.map((level) => (level === ONE ? one : level === REST ? rest : spell(level)));
  const restInside = protocol !== "amqp091" && levels.slice(0, -1).includes(REST);
  return parts.includes(null) || restInside ? null : parts.join(protocol === "mqtt" ? "/" : ".");
}

function write(levels, protocol) {
  const [root, kind, name, ...key] = levels;
  if (protocol.startsWith("amqp") && root === "amqp" && typeof name === "string") {
    if (kind === "q" && !key.length) return `/queues/${encodeURIComponent(name)}`;
    const words = kind === "x" && key.length ? join(key, "amqp091") : null;
    if (words !== null) {
      const path = words && `/${words.replace(/[%/]/g, encodeURIComponent)}`;
      return `/exchanges/${encodeURIComponent(name)}${path}`;
    }
  }
  return join(levels, protocol);
}

// Returns null if the other protocol has no way to write it.
export function translate(text, from, to) {
  if (from === to || text === "") return text;
  if (from === "mqtt" && text.startsWith("$share/")) return null;
  const levels = read(text, from);
  return levels.includes(null) ? null : write(levels, to);
}
