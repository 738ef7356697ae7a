# The keys are the flags of `orchd server`.

nats            = "nats://127.0.0.1:4222"
nats-credential = "/etc/orch/secrets/api/nats.credential"
key-file        = "/etc/orch/secrets/api/key"
http            = "127.0.0.1:4646"
log-format      = "json"
