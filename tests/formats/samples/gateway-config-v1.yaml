# Every key of the config file.
id: gw-1
log: {level: debug, format: json}
license: {file: "", token: ""}
monitor: {addr: "127.0.0.1:8223"}
ldm: {duration: 1m30s}
ui: {addr: "127.0.0.1:8080"}
nats:
  url: tls://n1:4222,tls://n2:4222
  creds: op://infra/mqgw/creds
  config: ""
  tls: {ca: ca.pem, cert: gw.pem, key: gw.key}
  outage_limit: 45s
  store-dir: data
domain: hub
tls: {cert: srv.pem, key: srv.key, client_ca: ""}
auth: {mode: password, timeout: 3s, refresh: 20s, share: true}
bindings:
  - {subjects: [orders, orders.>], stream: ORDERS}
  - {subjects: ["plant1.*.*.temp"], stream: PLANT, domain: edge}
  - {subjects: [amqp.>], stream: AMQP}
buckets:
  sessions: mqgw_sessions
  retained: {name: last_values, domain: edge}
limits:
  max_connections: 20000
  max_packet: 512KiB
  max_buffered: 2MB
  connect_timeout: 5s
  stop_timeout: 15s
mqtt:
  bindings: [ORDERS, PLANT]
  listeners:
    - {addr: ":1883"}
    - {addr: ":8883", tls: true, auth: {mode: token, share: false}}
    - {addr: "[::1]:8083", websocket: true, path: /ws, origins: ["https://app.example.com"]}
    - {addr: "10.0.0.5:1884", fixed: {creds: "nsc://acme/PLANT/sensors"}}
  limits:
    receive_maximum: 100
    max_inflight: 50
    max_subscriptions: 20
    topic_aliases: 0
    max_keepalive: 120
    max_session_expiry: 24h
amqp:
  bindings: [ORDERS, AMQP]
  listeners: [{addr: ":5672"}, {addr: ":5671", tls: true}]
  limits: {max_frame: 64KiB, max_channels: 16, credit: 32, heartbeat: 10s, ack_wait: 1m}
accounts:
  PLANT: {user: mqgw-plant, password: "env://PLANT_PW"}
  SHOP:
    creds: shop.creds
    domain: shop
    bindings: [{subjects: [cart.>], stream: CART}]
    mqtt: {bindings: [CART]}
    amqp: {bindings: []}
