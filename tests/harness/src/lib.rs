//! Starts real servers for tests, and waits for conditions. Every error here panics, which fails the test.

mod dig;
mod nats;
mod port;
mod process;
mod store;
mod tool;
mod wait;

pub use dig::dig;
pub use nats::Nats;
pub use port::{free_port, free_port_pair};
pub use process::Process;
pub use store::{FileFault, Store};
pub use tool::{ansible, nats_server, nomad, python_grpc, python_nomad, traefik};
pub use wait::{TIMEOUT, eventually, until};
