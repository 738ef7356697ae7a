//! The fixture: an in-memory log, api services on it, and an HTTP client for each.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use orch_api::access::Settings;
use orch_api::{Config, Discovery, Service};
use orch_harness::TIMEOUT;
use orch_log::memory::MemoryLog;
use orch_log::{Commit, Log, Writer};
use orch_model::alloc::{AllocatedPort, Placement, Resources};
use orch_model::draft::Proposal;
use orch_model::id::RegistrationId;
use orch_model::node::{DEFAULT_DYNAMIC_PORTS, NodeInfo};
use orch_model::record::Role;
use orch_model::{AllocId, EvalId, Event, Index, JobKey, NodeId, Subject};
use orch_replica::Replica;
use orch_rpc::Bus;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use ureq::http::{HeaderMap, Request, Response};

pub const NODE: NodeId = NodeId::from_u128(0xabcd << 112);

pub struct Fixture {
    pub log: Arc<MemoryLog>,
    pub bus: Bus,
    pub runtime: Runtime,
    dir: tempfile::TempDir,
}

/// A running api service, with a client for it.
pub struct Server {
    pub address: SocketAddr,
    pub replica: Replica,
    pub shutdown: CancellationToken,
    pub task: JoinHandle<()>,
    agent: ureq::Agent,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// Returns a fixture with an empty log, and one api service on that log.
pub fn start() -> (Fixture, Server) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let fixture = Fixture { log: Arc::default(), bus: Bus::local(), runtime, dir: tempfile::tempdir().unwrap() };
    let server = fixture.serve(fixture.log.clone());
    (fixture, server)
}

pub fn job(id: &str) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
    json!({"ID": id, "TaskGroups": [{"Name": "g", "Tasks": [task]}]})
}

/// Returns an alloc id whose first eight hexadecimal digits are `number`.
pub fn alloc(number: u32) -> AllocId {
    AllocId::from_u128(u128::from(number) << 96)
}

/// Returns one field of each row in a JSON list.
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

impl Fixture {
    pub fn serve(&self, log: Arc<dyn Log>) -> Server {
        self.serve_with(log, Settings::default())
    }

    /// Returns settings with a common key file, for services that must decrypt each other's secrets.
    pub fn shared_key(&self) -> Settings {
        Settings { key_file: Some(self.dir.path().join("key")), ..Settings::default() }
    }

    pub fn serve_with(&self, log: Arc<dyn Log>, access: Settings) -> Server {
        self.serve_discovery(log, access, Discovery::default())
    }

    pub fn serve_discovery(&self, log: Arc<dyn Log>, access: Settings, discovery: Discovery) -> Server {
        let listener = self.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let shutdown = CancellationToken::new();
        let (replica, follower) = Replica::new(log, None).unwrap();
        let config = Config { allowed_hosts: vec!["orch.test".into()], access, ..Config::default() };
        self.runtime.spawn(follower.run(CancellationToken::new()));
        let service = Service::new(config, replica.clone(), self.bus.clone(), shutdown.clone());
        let serving = service.with_discovery(discovery).serve(listener.into());
        // Connections are not reused. The server closes a connection when it refuses a request without reading the
        // body, and a reuse would race with that.
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_idle_connections(0);
        let agent = agent.timeout_global(Some(TIMEOUT)).build().into();
        Server { address, replica, shutdown, task: self.runtime.spawn(serving), agent }
    }

    /// Appends the events as one record, as another service would, and returns its index.
    pub fn append(&self, subject: Subject, events: Vec<Event>) -> Index {
        let actor = Role::Scheduler.named("test");
        let mut writer = Writer::new(self.log.clone(), subject, actor.clone());
        let draft = Proposal { subject, actor, sender: None, cause: None, events }.into();
        let commit = async {
            writer.prepare().await.unwrap();
            writer.commit(Index::ZERO, draft, TIMEOUT).await
        };
        let Ok(Commit::Landed { last, .. }) = self.runtime.block_on(commit) else { panic!("it did not land") };
        last
    }

    pub fn event_count(&self) -> usize {
        self.log.entries().unwrap().iter().map(|entry| entry.record.events.len()).sum()
    }

    /// Appends the records that register the node [`NODE`], named `n1`, and make it ready.
    pub fn add_node(&self) {
        let info = Arc::new(NodeInfo {
            name: "n1".into(),
            datacenter: "dc1".into(),
            pool: "default".into(),
            class: "".into(),
            cores: Default::default(),
            address: [127, 0, 0, 1].into(),
            capacity: Resources { cpu_mhz: 1_000, memory_mb: 2_000, disk_mb: 3_000 },
            dynamic_ports: DEFAULT_DYNAMIC_PORTS,
            drivers: ["raw_exec".into()].into(),
            attributes: Default::default(),
            meta: Default::default(),
        });
        let node = NODE;
        let registration = RegistrationId::from_u128(1);
        let registered = Event::NodeRegistered { node, registration, info, inventory: Vec::new(), rewound: false };
        let as_of = self.append(Subject::Report(node), vec![registered]);
        self.append(Subject::Assign(node), vec![Event::NodeSynced { node, registration, pages: 0, as_of }]);
    }

    pub fn place(&self, placements: impl IntoIterator<Item = Placement>) -> Index {
        self.append(Subject::Assign(NODE), placements.into_iter().map(Event::AllocPlaced).collect())
    }
}

impl Server {
    /// Sends a request, and returns the response without reading its body.
    pub fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Response<ureq::Body> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        match body {
            [] => self.agent.run(request.body(()).unwrap()),
            body => self.agent.run(request.body(body).unwrap()),
        }
        .unwrap()
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let (parts, mut body) = self.open(method, path, headers, body).into_parts();
        let text = String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned();
        Reply { status: parts.status.as_u16(), headers: parts.headers, text }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], b"")
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.send("PUT", path, &[], body.to_string().as_bytes())
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, &[], b"")
    }

    pub fn register(&self, id: &str) -> Value {
        self.put("/v1/jobs", json!({"Job": job(id)})).json()
    }

    /// Sends a GET now, and returns a function that waits for the response. This is for blocking queries.
    pub fn start_get(&self, path: &str) -> impl FnOnce() -> String + use<> {
        let mut connection = TcpStream::connect(self.address).unwrap();
        connection.set_read_timeout(Some(TIMEOUT)).unwrap();
        connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        move || {
            let mut reply = String::new();
            connection.read_to_string(&mut reply).unwrap();
            reply
        }
    }

    /// Returns a placement of alloc `number` for a registered job, under the job's first eval.
    pub fn placement(&self, id: &str, number: u32) -> Placement {
        let view = self.replica.read();
        let job = view.cluster.job(&JobKey::in_default_namespace(id)).unwrap();
        let eval: EvalId = view.cluster.evals_of(job.incarnation()).min_by_key(|eval| eval.created).unwrap().id();
        Placement {
            alloc: alloc(number),
            job: job.key().clone(),
            incarnation: job.incarnation(),
            version: job.version(),
            group: "g".into(),
            ordinal: number,
            node: NODE,
            eval,
            resources: job.spec().groups[0].resources(),
            ports: vec![AllocatedPort { label: "http".into(), port: 20_000, ..AllocatedPort::default() }],
            replaces: None,
            disk: None,
            cores: Default::default(),
            canary: false,
        }
    }
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn index(&self) -> u64 {
        self.header("x-nomad-index").unwrap().parse().unwrap()
    }

    /// Asserts that the response has this status, and that its body contains `expected`.
    #[track_caller]
    pub fn assert_fails(&self, status: u16, expected: &str) {
        assert!(self.status == status && self.text.contains(expected), "{} {}", self.status, self.text);
    }
}
