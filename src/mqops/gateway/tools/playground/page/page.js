// The forms, the subscriptions, and the connection to the playground.

import { translate } from "./addresses.js";
import { clearFeed, countUnshown, notice, pauseFeed, showMessage } from "./feed.js";
import { PROTOCOLS, byId, element, inTone } from "./parts.js";

const UNREACHABLE = "The playground does not answer. Start it again, and this page will reconnect.";

const subscriptions = new Set(); // each has its `order`, its `row`, and an `id` while it is active
let events = null;
let retry = 0;
let visit = "";
let instance = "";
let paused = false;
let resuming = Promise.resolve();

async function ask(action, order, query = {}) {
  const url = `api/${action}?${new URLSearchParams({ visit, ...query })}`;
  let response, answer;
  try {
    response = await fetch(url, { method: "POST", body: JSON.stringify(order) });
    answer = await response.json();
  } catch {
    throw new Error(UNREACHABLE);
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function reporting(form, action) {
  const problem = form.querySelector(".problem");
  problem.textContent = "";
  try {
    await action();
  } catch (error) {
    problem.textContent = error.message;
  }
}

function listSubscription(order) {
  const { name } = PROTOCOLS[order.protocol];
  const remove = element("button", "", "\u00d7");
  const parts = [element("span", "badge", name), element("code", "", order.topic)];
  const row = element("li", "", ...parts, element("span", "fact"), remove);
  const held = { order, row, id: "" };
  remove.type = "button";
  remove.setAttribute("aria-label", `Unsubscribe ${name} from ${order.topic}`);
  remove.onclick = () =>
    reporting(byId("subscribe"), async () => {
      if (held.id) await ask("unsubscribe", {}, { subscription: held.id });
      subscriptions.delete(held);
      row.remove();
      byId("subscribe").elements.topic.focus();
    });
  byId("subscriptions").append(inTone(order.protocol, row));
  subscriptions.add(held);
  return held;
}

function mark(held, { subscription = "", qos } = {}) {
  held.id = subscription;
  held.row.classList.toggle("ended", !subscription);
  const { deliveries } = PROTOCOLS[held.order.protocol];
  held.row.querySelector(".fact").textContent = subscription ? deliveries[qos] : "ended";
}

async function subscribe(order) {
  const answer = await ask("subscribe", order);
  mark(listSubscription(order), answer);
}

// One that fails stays in the list, and is tried again at the next reconnect.
async function resumeSubscriptions() {
  const during = visit;
  for (const held of subscriptions) {
    if (held.id || visit !== during) continue;
    try {
      const answer = await ask("subscribe", held.order);
      if (!subscriptions.has(held)) await ask("unsubscribe", {}, answer);
      else if (visit === during) mark(held, answer);
    } catch (error) {
      mark(held);
      notice(`The subscription to ${held.order.topic} is not active. ${error.message}`);
    }
  }
}

function firstSubscriptions({ subject, places }) {
  const filter = subject.includes(".") ? `${subject.split(".")[0]}.>` : subject;
  return Object.keys(PROTOCOLS)
    .filter((protocol) => protocol.slice(0, 4) in places)
    .map((protocol) => ({ protocol, topic: translate(filter, "nats", protocol), qos: 1 }))
    .filter(({ topic }) => topic);
}

function greet(hello) {
  visit = hello.visit;
  const pair = (name, value) => element("li", "", element("b", "", name), element("code", "", value));
  byId("places").replaceChildren(
    ...Object.entries(hello.places).map(([name, at]) => inTone(name, pair(name.toUpperCase(), at))),
  );
  byId("bindings").replaceChildren(
    ...hello.bindings.map(({ stream, subjects }) => pair(stream, subjects.join(" "))),
  );
  if (!instance) {
    firstSubscriptions(hello).forEach(listSubscription);
    const { topic, protocol } = byId("publish").elements;
    topic.value ||= translate(hello.topic, "mqtt", protocol.value) ?? "";
  } else {
    const what = instance === hello.instance ? "The page lost its connection" : "The playground was restarted";
    notice(`${what}. Subscribing again; only queues kept what was sent in between.`);
  }
  instance = hello.instance;
  showStatus(hello);
}

function showConnection(text, advice = "") {
  byId("connection").textContent = text;
  byId("connection").classList.toggle("live", text === "Live");
  byId("trouble").textContent = advice;
}

// Steps run one after another, so that no subscription is made twice.
function showStatus({ status, advice, ready }) {
  const during = visit;
  resuming = resuming.then(async () => {
    if (ready && visit === during) {
      if (paused) await ask("pause", {}).catch((error) => notice(error.message));
      await resumeSubscriptions();
    }
    if (visit === during) showConnection(status, advice);
  });
}

const HANDLERS = {
  hello: greet,
  status: showStatus,
  published: showMessage,
  received: showMessage,
  skipped: ({ count }) => countUnshown(count),
  ended({ subscription, reason }) {
    const held = [...subscriptions].find(({ id }) => id === subscription);
    if (!held) return;
    mark(held);
    notice(`The subscription to ${held.order.topic} ended. ${reason}`);
  },
};

function disconnect() {
  clearTimeout(retry);
  events?.close();
  visit = "";
  subscriptions.forEach((held) => mark(held));
}

function listen() {
  events = new EventSource("api/events");
  events.onmessage = ({ data }) => JSON.parse(data).forEach((event) => HANDLERS[event.kind](event));
  events.onerror = () => {
    disconnect();
    showConnection("Not connected", UNREACHABLE);
    retry = setTimeout(listen, 1000);
  };
}

// The browser would restore a form piecemeal after Back, so the page keeps its fields itself.
function saveForm(form) {
  history.replaceState({ ...history.state, [form.id]: Object.fromEntries(new FormData(form)) }, "");
}

function setUpForm(form, submit) {
  const fields = form.elements;
  const problem = form.querySelector(".problem");
  const saved = history.state?.[form.id];
  let typed; // the address as it was last typed, and for which protocol
  let shown; // what the field has said since

  function adapt() {
    const protocol = fields.protocol.value;
    const { word, deliveries } = PROTOCOLS[protocol];
    // NATS can wait for a stream when it publishes, but subscribes without one.
    const offered = protocol === "nats" && !fields.payload ? deliveries.slice(0, 1) : deliveries;
    inTone(protocol, form).querySelector("[data-topic-word]").textContent = word;
    fields.qos.replaceChildren(...offered.map((text, qos) => new Option(text, qos)));
    fields.qos.value = protocol === "nats" ? 0 : 1;
    if (fields.retain) fields.retain.parentElement.hidden = protocol !== "mqtt";
    shown = { protocol, text: fields.topic.value };
  }

  function switchProtocol() {
    const protocol = fields.protocol.value;
    if (!typed || fields.topic.value !== shown.text) typed = { ...shown, text: fields.topic.value };
    const text = translate(typed.text, typed.protocol, protocol);
    fields.topic.value = text ?? "";
    problem.textContent =
      text === null ? `${PROTOCOLS[protocol].name} has no way to write ${typed.text}. Type another address.` : "";
    adapt();
  }

  if (saved) fields.protocol.value = saved.protocol;
  adapt();
  for (const [name, value] of Object.entries(saved ?? {})) {
    if (name === "retain") fields.retain.checked = true;
    else fields[name].value = value;
  }
  form.querySelector(".protocols").onchange = switchProtocol;
  form.onchange = () => saveForm(form);
  addEventListener("beforeunload", () => saveForm(form));
  form.onsubmit = (event) => {
    event.preventDefault();
    const order = { protocol: fields.protocol.value, topic: fields.topic.value, qos: Number(fields.qos.value) };
    reporting(form, () => submit(order, fields));
  };
}

function readProperties(text) {
  return text
    .split(",")
    .filter((entry) => entry.trim())
    .map((entry) => {
      const [name, ...value] = entry.split("=");
      if (!value.length) throw new Error("Write properties as name=value, with commas between.");
      return [name.trim(), value.join("=").trim()];
    });
}

setUpForm(byId("subscribe"), subscribe);
setUpForm(byId("publish"), (order, fields) =>
  ask("publish", {
    ...order,
    payload: fields.payload.value,
    retain: order.protocol === "mqtt" && fields.retain.checked,
    content_type: fields.content_type.value,
    properties: readProperties(fields.properties.value),
  }),
);

byId("clear").onclick = clearFeed;
byId("pause").onclick = ({ target }) => {
  resuming = resuming.then(async () => {
    try {
      if (visit) await ask(paused ? "resume" : "pause", {});
    } catch (error) {
      return notice(error.message);
    }
    paused = !paused;
    pauseFeed(paused);
    target.setAttribute("aria-pressed", paused);
  });
};

// A page that the browser keeps for Back must not go on consuming.
addEventListener("pagehide", disconnect);
addEventListener("pageshow", ({ persisted }) => persisted && listen());
listen();
