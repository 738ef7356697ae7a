//! A real Nomad agent that is both server and client, for comparisons with orch.

use std::fs::{self, File};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_harness::{Process, TIMEOUT, free_port, until};
use serde_json::{Value, json};

use super::{Api, Cluster, processes, program};

/// Nomad's tasks inherit the cluster's `MARKERS` variable, so the cluster kills whatever Nomad leaves behind. Drop this
/// value before the cluster.
pub struct Nomad {
    api: Api,
    rpc: u16,
    process: Process,
}

impl Nomad {
    /// Starts a separate Nomad agent in the cluster's directory. Its node is named `n1`, and has the same capacity as
    /// orch's test nodes. Returns once the node is ready.
    pub fn beside(cluster: &Cluster) -> Self {
        Self::configured(cluster, "", &[])
    }

    /// Like [`beside`](Self::beside), with a second configuration file and more environment variables for the agent.
    pub fn configured(cluster: &Cluster, extra_config: &str, env: &[(String, String)]) -> Self {
        let is_ready = |node: &Value| node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true;
        Self::start(cluster, true, extra_config, env, |api| {
            api.try_get("nodes").is_some_and(|nodes| is_ready(&nodes[0]))
        })
    }

    /// Starts a Nomad server with no node of its own. Nodes that register with it stay ready for an hour without a
    /// heartbeat.
    pub fn server_beside(cluster: &Cluster) -> Self {
        Self::start(cluster, false, "", &[], |api| api.try_get("nodes").is_some())
    }

    /// Starts a server with no node of its own, and with ACLs enabled but not bootstrapped.
    pub fn with_acls_beside(cluster: &Cluster) -> Self {
        let has_leader = |api: &Api| api.try_get("status/leader").is_some_and(|leader| leader != "");
        Self::start(cluster, false, "acl {\n  enabled = true\n}\n", &[], has_leader)
    }

    fn start(
        cluster: &Cluster,
        has_node: bool,
        extra_config: &str,
        env: &[(String, String)],
        is_ready: impl Fn(&Api) -> bool,
    ) -> Self {
        let dir = cluster.dir().join("nomad");
        let http = free_port();
        let rpc = free_port();
        let config = dir.join("agent.hcl");
        let log = dir.join("log");
        let settings = settings(&dir, http, rpc, has_node);
        fs::create_dir(&dir).and_then(|()| fs::write(&config, settings)).expect("a writable directory");
        fs::write(dir.join("more.hcl"), extra_config).expect("a writable directory");
        let output = || File::options().create(true).append(true).open(&log).expect("a file for the log");
        let mut command = program::nomad();
        command.arg("agent").arg("-config").arg(&config).arg("-config").arg(dir.join("more.hcl"));
        // The agent's tasks would otherwise inherit these variables, which are meant for the command line.
        command.env_remove("NOMAD_CLI_NO_COLOR").env_remove("NOMAD_CLI_SHOW_HINTS");
        command.envs(env.iter().cloned()).env(processes::MARKERS_VARIABLE, cluster.markers());
        let mut process = Process::spawn(command.stdout(output()).stderr(output()));

        let api = Api::new(http);
        until("Nomad to be ready", || {
            assert_eq!(process.exit_status(), None, "{}", fs::read_to_string(&log).unwrap_or_default());
            is_ready(&api).then_some(())
        });
        Self { api, rpc, process }
    }

    pub fn api(&self) -> Api {
        self.api.clone()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn rpc_port(&self) -> u16 {
        self.rpc
    }

    /// Drains the node, so that Nomad stops its tasks and removes their cgroups. Killing the agent would leave them
    /// behind.
    fn drain(&self) -> Option<()> {
        let put = |path: &str, body: Value| self.api.try_call("PUT", path, &body.to_string()).ok();
        let node = self.api.try_get("agent/self")?["stats"]["client"]["node_id"].as_str()?.to_owned();
        put(&format!("node/{node}/drain"), json!({"DrainSpec": {"Deadline": -1}}))?;
        let is_live = |alloc: &Value| alloc["ClientStatus"] == "pending" || alloc["ClientStatus"] == "running";
        let began = Instant::now();
        // This runs in `drop`, so it must not panic as `until` would.
        while self.api.try_get("allocations?namespace=*")?.as_array()?.iter().any(is_live) && began.elapsed() < TIMEOUT
        {
            sleep(Duration::from_millis(100));
        }
        self.api.try_get("client/gc").map(drop)
    }
}

impl Drop for Nomad {
    fn drop(&mut self) {
        self.drain();
        self.process.kill();
    }
}

/// Returns a configuration that keeps the agent on loopback. By default it would look for Consul, Vault, Docker, cloud
/// metadata and newer versions.
fn settings(dir: &Path, http: u16, rpc: u16, has_node: bool) -> String {
    let dir = dir.display();
    let serf = free_port();
    let heartbeat = if has_node { "10s" } else { "1h" };
    format!(
        r#"
name                 = "n1"
data_dir             = "{dir}/data"
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "WARN"

ports {{
  http = {http}
  rpc  = {rpc}
  serf = {serf}
}}
advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}
limits {{
  http_max_conns_per_client = 0
  rpc_max_conns_per_client  = 0
}}
consul {{
  address          = "unix://{dir}/no-consul.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
server {{
  enabled           = true
  bootstrap_expect  = 1
  min_heartbeat_ttl = "{heartbeat}"
}}
client {{
  enabled           = {has_node}
  network_interface = "lo"
  cpu_total_compute = 100000
  memory_total_mb   = 100000
  gc_max_allocs     = 100000
  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }}
}}
plugin "raw_exec" {{
  config {{
    enabled = true
  }}
}}
plugin "docker" {{
  config {{
    endpoint = "unix://{dir}/no-docker.sock"
  }}
}}
"#
    )
}
