# The keys are the flags of `orchd server`.

nats       = "nats://127.0.0.1:4222"
http       = "127.0.0.1:4646"
log-format = "json"
