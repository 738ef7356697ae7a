//! The JSON types of Nomad's HTTP API. The api service writes them, and `orchctl` reads them.
