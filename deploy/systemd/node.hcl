# The keys are the flags of `orchd node`.

nats            = "nats://127.0.0.1:4222"
nats-credential = "/etc/orch/secrets/nodes/local/nats.credential"
datacenter      = "dc1"
log-format      = "json"
