# A whole cluster on one host, with tokens, TLS and a NATS credential for each node. Start it with `deploy/up`, which
# builds the image and makes the secrets. docs/operate/deployment.md lists the variables.

x-service: &service
  image: ${ORCH_IMAGE:-orch-local}
  pull_policy: never
  restart: unless-stopped
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

x-nats: &nats
  <<: *service
  image: ${ORCH_NATS_IMAGE:-orch-local}
  entrypoint: [sh, /etc/nats/run-nats, /data, --config, /etc/nats/nats.conf]
  healthcheck:
    <<: *checks
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

x-orchd: &orchd
  <<: *service
  healthcheck:
    <<: *checks
    test: [CMD, orchd, health]

x-settings: &settings
  ORCH_NATS: nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
  ORCH_NATS_CA: /secrets/ca.pem
  ORCH_NATS_CREDENTIAL: /secrets/nats.credential
  ORCH_REPLICAS: "3"
  ORCH_DATA_DIR: /data
  ORCH_HTTP: 0.0.0.0:4646
  ORCH_PUBLIC_METRICS: "true"
  ORCH_LOG_FORMAT: json

x-api: &api
  <<: *orchd
  command: [orchd, api, --acl, --key-file=/secrets/key, --tls-cert=/secrets/tls.pem, --tls-key=/secrets/tls.key]
  environment:
    <<: *settings
    ORCH_ALLOW_HOST: api1,api2
    ORCH_CACERT: /secrets/ca.pem

x-scheduler: &scheduler
  <<: *orchd
  command: [orchd, scheduler, "--node-grace=${ORCH_NODE_GRACE:-20s}"]
  environment: *settings

x-node: &node
  <<: *orchd
  command: [respawn, orchd, node, --enable-raw-exec, --disable-docker]
  environment: *settings

services:
  nats1:
    <<: *nats
    environment: {NATS_NAME: nats1}
    volumes:
      - nats1:/data
      - ./nats/cluster.conf:/etc/nats/nats.conf:ro
      - ./nats/run-nats:/etc/nats/run-nats:ro
      - ${ORCH_SECRETS:-./secrets/orch}/nats:/etc/nats/secrets:ro
  nats2:
    <<: *nats
    environment: {NATS_NAME: nats2}
    volumes:
      - nats2:/data
      - ./nats/cluster.conf:/etc/nats/nats.conf:ro
      - ./nats/run-nats:/etc/nats/run-nats:ro
      - ${ORCH_SECRETS:-./secrets/orch}/nats:/etc/nats/secrets:ro
  nats3:
    <<: *nats
    environment: {NATS_NAME: nats3}
    volumes:
      - nats3:/data
      - ./nats/cluster.conf:/etc/nats/nats.conf:ro
      - ./nats/run-nats:/etc/nats/run-nats:ro
      - ${ORCH_SECRETS:-./secrets/orch}/nats:/etc/nats/secrets:ro

  api1:
    <<: *api
    hostname: api1
    ports: ["127.0.0.1:${ORCH_API1_PORT:-4646}:4646"]
    volumes: ["api1:/data", "${ORCH_SECRETS:-./secrets/orch}/api:/secrets:ro"]
  api2:
    <<: *api
    hostname: api2
    ports: ["127.0.0.1:${ORCH_API2_PORT:-4656}:4646"]
    volumes: ["api2:/data", "${ORCH_SECRETS:-./secrets/orch}/api:/secrets:ro"]

  scheduler1:
    <<: *scheduler
    hostname: scheduler1
    volumes: ["scheduler1:/data", "${ORCH_SECRETS:-./secrets/orch}/control:/secrets:ro"]
  scheduler2:
    <<: *scheduler
    hostname: scheduler2
    volumes: ["scheduler2:/data", "${ORCH_SECRETS:-./secrets/orch}/control:/secrets:ro"]

  gc:
    <<: *orchd
    hostname: gc
    command: [orchd, gc]
    environment: *settings
    volumes: ["gc:/data", "${ORCH_SECRETS:-./secrets/orch}/control:/secrets:ro"]

  node1:
    <<: *node
    hostname: node1
    volumes: ["node1:/data", "${ORCH_SECRETS:-./secrets/orch}/nodes/node1:/secrets:ro"]
  node2:
    <<: *node
    hostname: node2
    volumes: ["node2:/data", "${ORCH_SECRETS:-./secrets/orch}/nodes/node2:/secrets:ro"]
  node3:
    <<: *node
    hostname: node3
    volumes: ["node3:/data", "${ORCH_SECRETS:-./secrets/orch}/nodes/node3:/secrets:ro"]

volumes:
  nats1:
  nats2:
  nats3:
  api1:
  api2:
  scheduler1:
  scheduler2:
  gc:
  node1:
  node2:
  node3:
