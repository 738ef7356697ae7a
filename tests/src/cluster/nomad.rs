//! A real Nomad agent, server and client in one, to compare orch with.

use std::fs::{self, File};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_harness::{Process, TIMEOUT, free_port, until};
use serde_json::{Value, json};

use super::{Api, Cluster, processes, program};

/// Its tasks carry the cluster's mark, so whatever it leaves behind ends with that cluster. Drop it first.
pub struct Nomad {
    api: Api,
    rpc: u16,
    process: Process,
}

impl Nomad {
    /// Its node is named `n1`, and has the room of the fixture's own. Returns once that is ready.
    pub fn beside(cluster: &Cluster) -> Self {
        Self::configured(cluster, "", &[])
    }

    /// As [`beside`](Self::beside), with a second configuration file, and more variables for the agent.
    pub fn configured(cluster: &Cluster, more: &str, env: &[(String, String)]) -> Self {
        let is_ready = |node: &Value| node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true;
        Self::start(cluster, true, more, env, |api| api.try_get("nodes").is_some_and(|nodes| is_ready(&nodes[0])))
    }

    /// With no node of its own. It keeps those that register for an hour, without a heartbeat.
    pub fn server_beside(cluster: &Cluster) -> Self {
        Self::start(cluster, false, "", &[], |api| api.try_get("nodes").is_some())
    }

    /// With ACLs on and not bootstrapped, and no node of its own.
    pub fn with_acls_beside(cluster: &Cluster) -> Self {
        let has_leader = |api: &Api| api.try_get("status/leader").is_some_and(|leader| leader != "");
        Self::start(cluster, false, "acl {\n  enabled = true\n}\n", &[], has_leader)
    }

    fn start(
        cluster: &Cluster,
        has_node: bool,
        more: &str,
        env: &[(String, String)],
        is_ready: impl Fn(&Api) -> bool,
    ) -> Self {
        let (dir, http, rpc) = (cluster.dir().join("nomad"), free_port(), free_port());
        let (config, log) = (dir.join("agent.hcl"), dir.join("log"));
        let settings = settings(&dir, http, rpc, has_node);
        fs::create_dir(&dir).and_then(|()| fs::write(&config, settings)).expect("a writable directory");
        fs::write(dir.join("more.hcl"), more).expect("a writable directory");
        let output = || File::options().create(true).append(true).open(&log).expect("a file for the log");
        let mut command = program::nomad();
        command.arg("agent").arg("-config").arg(&config).arg("-config").arg(dir.join("more.hcl"));
        // Its tasks would inherit what is meant for the command line.
        command.env_remove("NOMAD_CLI_NO_COLOR").env_remove("NOMAD_CLI_SHOW_HINTS");
        command.envs(env.iter().cloned()).env(processes::MARK, cluster.markers());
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

    /// Has it end its tasks and remove their cgroups, which killing it would leave.
    fn empty(&self) -> Option<()> {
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
        self.empty();
        self.process.kill();
    }
}

/// By default an agent looks for Consul, Vault, Docker, cloud metadata and newer versions. This one stays on loopback.
fn settings(dir: &Path, http: u16, rpc: u16, has_node: bool) -> String {
    let (dir, serf, heartbeat) = (dir.display(), free_port(), if has_node { "10s" } else { "1h" });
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
