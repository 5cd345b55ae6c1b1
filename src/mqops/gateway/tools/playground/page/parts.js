// What the page's scripts share.

export const PROTOCOLS = {
  mqtt: { name: "MQTT 5", word: "Topic", deliveries: ["QoS 0", "QoS 1", "QoS 2"] },
  amqp091: { name: "AMQP 0-9-1", word: "Routing key", deliveries: ["no ack", "acked"] },
  amqp10: { name: "AMQP 1.0", word: "Address", deliveries: ["settled", "acked"] },
  nats: { name: "NATS", word: "Subject", deliveries: ["core", "stream ack"] },
};

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function inTone(protocol, node) {
  node.dataset.protocol = protocol;
  return node;
}
