// Everything that a message holds reaches the document through text nodes, never as markup.

const MAX_ROWS = 200;
const PROTOCOLS = {
  mqtt: { name: "MQTT 5", word: "Topic", deliveries: ["QoS 0", "QoS 1", "QoS 2"], marks: "/+#" },
  amqp091: { name: "AMQP 0-9-1", word: "Routing key", deliveries: ["no ack", "acked"], marks: ".*#" },
  amqp10: { name: "AMQP 1.0", word: "Address", deliveries: ["settled", "acked"], marks: ".*>" },
  nats: { name: "NATS", word: "Subject", deliveries: ["core", "stream ack"], marks: ".*>" },
};

const byId = (id) => document.getElementById(id);
const feed = byId("feed");
const subscriptions = new Map();
let visit = "";
let greeted = false;
let missedWhilePaused = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function inTone(protocol, node) {
  node.dataset.protocol = protocol;
  return node;
}

// Spells a topic or filter with another protocol's separator and wildcards.
function translate(topic, from, to) {
  const [ours, theirs] = [PROTOCOLS[from].marks, PROTOCOLS[to].marks];
  const level = (text) => (text === ours[1] ? theirs[1] : text === ours[2] ? theirs[2] : text);
  return topic.split(ours[0]).map(level).join(theirs[0]);
}

async function ask(action, order, query = {}) {
  const url = `api/${action}?${new URLSearchParams({ visit, ...query })}`;
  const response = await fetch(url, { method: "POST", body: JSON.stringify(order) });
  const answer = await response.json();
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

async function subscribe(order) {
  const { subscription, qos } = await ask("subscribe", order);
  const { name, deliveries } = PROTOCOLS[order.protocol];
  const remove = element("button", "", "\u00d7");
  remove.type = "button";
  remove.setAttribute("aria-label", `Unsubscribe ${name} from ${order.topic}`);
  remove.onclick = () =>
    reporting(byId("subscribe"), async () => {
      await ask("unsubscribe", {}, { subscription });
      forget(subscription);
      byId("subscribe").elements.topic.focus();
    });
  const parts = [element("span", "badge", name), element("code", "", order.topic)];
  const row = element("li", "", ...parts, element("span", "fact", deliveries[qos]), remove);
  byId("subscriptions").append(inTone(order.protocol, row));
  subscriptions.set(subscription, { order, row });
}

function forget(subscription) {
  subscriptions.get(subscription)?.row.remove();
  subscriptions.delete(subscription);
}

function addRow(row) {
  feed.prepend(row);
  if (feed.childElementCount > MAX_ROWS) feed.lastElementChild.remove();
}

const notice = (text) => addRow(element("li", "notice", text));

function showMessage(message) {
  if (missedWhilePaused !== null) {
    missedWhilePaused += 1;
    return;
  }
  const { name, deliveries } = PROTOCOLS[message.protocol];
  const facts = [deliveries[message.qos], message.retain && "retained"].filter(Boolean);
  const heading = element(
    "div",
    "heading",
    element("span", "badge", name),
    element("span", "fact verb", message.kind),
    element("code", "", message.topic),
    ...facts.map((fact) => element("span", "fact", fact)),
    message.stream
      ? element("span", "fact stored", `stored in ${message.stream}`)
      : element("span", "fact", "live only"),
    element("time", "fact", new Date().toTimeString().slice(0, 8)),
  );
  const properties = message.properties.map(([key, value]) =>
    element("div", "", element("dt", "", key), element("dd", "", value)),
  );
  const payload = message.payload + (message.cut ? `\u2026 (${message.size} bytes)` : "");
  const parts = [heading, element("pre", "", payload), element("dl", "", ...properties)];
  addRow(inTone(message.protocol, element("li", message.kind, ...parts)));
}

function firstSubscriptions({ subject, places }) {
  const filter = subject.includes(".") ? `${subject.split(".")[0]}.>` : subject;
  return Object.keys(PROTOCOLS)
    .filter((protocol) => protocol.slice(0, 4) in places)
    .map((protocol) => ({ protocol, topic: translate(filter, "nats", protocol), qos: 1 }));
}

async function greet(hello) {
  visit = hello.visit;
  const pair = (name, value) => element("li", "", element("b", "", name), element("code", "", value));
  byId("places").replaceChildren(
    ...Object.entries(hello.places).map(([name, at]) => inTone(name, pair(name.toUpperCase(), at))),
  );
  byId("bindings").replaceChildren(
    ...hello.bindings.map(({ stream, subjects }) => pair(stream, subjects.join(" "))),
  );
  // After a restart of the playground, the page takes up the subscriptions that it had.
  const held = [...subscriptions.values()].map(({ order }) => order);
  const orders = greeted ? held : firstSubscriptions(hello);
  if (!greeted) byId("publish").elements.topic.value = hello.topic;
  greeted = true;
  [...subscriptions.keys()].forEach(forget);
  await reporting(byId("subscribe"), async () => {
    for (const order of orders) await subscribe(order);
  });
  showConnection(true);
}

function showConnection(live) {
  byId("connection").textContent = live ? "Live" : "Not connected";
  byId("connection").classList.toggle("live", live);
}

const HANDLERS = {
  hello: greet,
  published: showMessage,
  received: showMessage,
  skipped: ({ count }) => notice(`${count} messages came too fast to show.`),
  ended({ subscription, reason }) {
    const held = subscriptions.get(subscription);
    if (!held) return;
    held.row.querySelector(".fact").textContent = "ended";
    notice(`The subscription to ${held.order.topic} ended: ${reason}`);
  },
};

function listen() {
  const events = new EventSource("api/events");
  events.onmessage = ({ data }) => JSON.parse(data).forEach((event) => HANDLERS[event.kind](event));
  events.onerror = () => {
    events.close();
    showConnection(false);
    setTimeout(listen, 1000);
  };
}

function setUpForm(form, submit) {
  const fields = form.elements;
  let shown = fields.protocol.value;
  function adapt() {
    const protocol = fields.protocol.value;
    const { word, deliveries } = PROTOCOLS[protocol];
    // NATS can wait for a stream when it publishes, but subscribes without one.
    const offered = protocol === "nats" && !fields.payload ? deliveries.slice(0, 1) : deliveries;
    inTone(protocol, form).querySelector("[data-topic-word]").textContent = word;
    fields.topic.value = translate(fields.topic.value, shown, protocol);
    fields.qos.replaceChildren(...offered.map((text, qos) => new Option(text, qos)));
    fields.qos.value = protocol === "nats" ? 0 : 1;
    if (fields.retain) fields.retain.parentElement.hidden = protocol !== "mqtt";
    shown = protocol;
  }
  form.querySelector(".protocols").onchange = adapt;
  form.onsubmit = (event) => {
    event.preventDefault();
    const order = { protocol: shown, topic: fields.topic.value, qos: Number(fields.qos.value) };
    reporting(form, () => submit(order, fields));
  };
  adapt();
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

byId("clear").onclick = () => feed.replaceChildren();
byId("pause").onclick = ({ target }) => {
  if (missedWhilePaused) notice(`${missedWhilePaused} messages passed while paused.`);
  missedWhilePaused = missedWhilePaused === null ? 0 : null;
  target.setAttribute("aria-pressed", missedWhilePaused !== null);
};
listen();
