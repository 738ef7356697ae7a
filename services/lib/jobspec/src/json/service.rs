//! Reads and writes `service` blocks.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::Name;
use orch_model::job::{
    AddressMode, Check, CheckRestart, Group, HttpProbe, JobSpec, Listing, NetworkMode, OnUpdate, Port, Probe, Provider,
    Service, Task, Thresholds, Tls, Weights,
};
use orch_model::record::encoded_len;
use orch_model::service::CheckStatus;
use serde_json::{Value, json};

use super::object::object;
use super::object_reader::{ObjectReader, hcl_name, quote};
use super::write::{keyword_for, nanos, non_empty_list, non_empty_map};
use super::{limits, unsupported};

const PROVIDERS: [(&str, Provider); 2] = [("consul", Provider::Consul), ("nomad", Provider::Nomad)];
const ADDRESS_MODES: [(&str, AddressMode); 4] = [
    ("auto", AddressMode::Auto),
    ("host", AddressMode::Host),
    ("alloc", AddressMode::Alloc),
    ("driver", AddressMode::Driver),
];
const ON_UPDATE: [(&str, OnUpdate); 3] = [
    ("require_healthy", OnUpdate::RequireHealthy),
    ("ignore_warnings", OnUpdate::IgnoreWarnings),
    ("ignore", OnUpdate::Ignore),
];
const STATUSES: [(&str, CheckStatus); 3] =
    [("passing", CheckStatus::Passing), ("warning", CheckStatus::Warning), ("critical", CheckStatus::Critical)];
const DEFAULT_GRACE: Duration = Duration::from_secs(1);

pub fn read_all(owner: &mut ObjectReader) -> Vec<Service> {
    owner.blocks("Services", limits::SERVICES, read)
}

fn read(block: &mut ObjectReader) -> Service {
    let name = block.text("Name").unwrap_or("${BASE}");
    block.prefix_messages("service", name);
    let is_dns_label_char = |c: char| c.is_ascii_alphanumeric() || c == '-';
    if !name.contains("${")
        && (name.len() > 63 || !name.chars().all(is_dns_label_char) || name.trim_matches('-') != name)
    {
        let help = "use up to 63 letters, digits and hyphens, with no hyphen at either end";
        block.error_with_help("Name", "this name cannot be part of a host name", help);
    }
    unsupported::refuse(block, unsupported::SERVICE);
    // Nomad's server fills this in, so a job that was exported from Nomad has it. It is ignored.
    block.take("Namespace");
    if block.text("Cluster").is_some_and(|cluster| cluster != "default") {
        unsupported::refuse_one(block, "Cluster", "cluster in service");
    }
    let address = block.text("Address").map(Name::from);
    let address_mode = address_mode(block);
    if address.is_some() && address_mode != AddressMode::Auto {
        block.error_with_help("AddressMode", "address and address_mode contradict each other", "remove one");
    }
    let weight =
        |weights: &mut ObjectReader, key| weights.number(key, 0..=u16::MAX).filter(|&weight| weight > 0).unwrap_or(1);
    let listing = Listing {
        tags: block.texts("Tags"),
        canary_tags: block.texts("CanaryTags"),
        meta: block.string_map("Meta"),
        canary_meta: block.string_map("CanaryMeta"),
        tagged_addresses: block.string_map("TaggedAddresses"),
        weights: block.optional_block("Weights", |weights| Weights {
            passing: weight(weights, "Passing"),
            warning: weight(weights, "Warning"),
        }),
    };
    let on_update = block.choice("OnUpdate", &ON_UPDATE).unwrap_or_default();
    let restart = check_restart(block, CheckRestart { limit: 0, grace: DEFAULT_GRACE, ignore_warnings: false });
    Service {
        name: name.into(),
        provider: block.choice("Provider", &PROVIDERS).unwrap_or_default(),
        port: block.text("PortLabel").map(Name::from),
        address,
        address_mode,
        task: block.text("TaskName").map(Name::from),
        listing,
        enable_tag_override: block.flag("EnableTagOverride").unwrap_or(false),
        on_update,
        checks: block.blocks("Checks", limits::CHECKS, |check_block| check(check_block, on_update, restart)),
    }
}

fn address_mode(block: &mut ObjectReader) -> AddressMode {
    if let Some(mode @ "alloc_ipv6") = block.text("AddressMode") {
        unsupported::refuse_one(block, "AddressMode", &format!("address_mode {mode:?}"));
        return AddressMode::Auto;
    }
    block.choice("AddressMode", &ADDRESS_MODES).unwrap_or_default()
}

fn check_restart(owner: &mut ObjectReader, inherited: CheckRestart) -> CheckRestart {
    owner.block("CheckRestart", |block| CheckRestart {
        limit: block.number("Limit", 0..=limits::ATTEMPTS).filter(|&limit| limit > 0).unwrap_or(inherited.limit),
        grace: block.duration("Grace", limits::SHORT_DURATION).unwrap_or(inherited.grace),
        ignore_warnings: block.flag("IgnoreWarnings").unwrap_or(false) || inherited.ignore_warnings,
    })
}

fn check(block: &mut ObjectReader, on_update: OnUpdate, restart: CheckRestart) -> Check {
    unsupported::refuse(block, unsupported::CHECK);
    let mut count = |key| block.number(key, 0..=limits::ATTEMPTS).unwrap_or(0);
    let thresholds = Thresholds {
        passing: count("SuccessBeforePassing"),
        warning: count("FailuresBeforeWarning"),
        critical: count("FailuresBeforeCritical"),
    };
    if thresholds.warning > thresholds.critical.max(1) {
        block.error("FailuresBeforeWarning", "failures_before_warning may not be above failures_before_critical");
    }
    let on_update = block.choice("OnUpdate", &ON_UPDATE).unwrap_or(on_update);
    let restart = Some(check_restart(block, restart)).filter(|restart| restart.limit > 0);
    let ignores_warnings = restart.is_none_or(|restart| restart.ignore_warnings);
    if (restart.is_some() && on_update == OnUpdate::Ignore)
        || (on_update == OnUpdate::IgnoreWarnings && !ignores_warnings)
    {
        block.error("OnUpdate", "check_restart would restart a task for a result that on_update ignores");
    }
    Check {
        name: block.text("Name").unwrap_or_default().into(),
        probe: probe(block),
        port: block.text("PortLabel").map(Name::from),
        address_mode: address_mode(block),
        task: block.text("TaskName").map(Name::from),
        interval: period(block, "Interval"),
        timeout: period(block, "Timeout"),
        initial_status: block.choice("InitialStatus", &STATUSES).unwrap_or_default(),
        thresholds,
        on_update,
        restart,
        notes: block.text("Notes").unwrap_or_default().into(),
    }
}

fn period(block: &mut ObjectReader, key: &'static str) -> Duration {
    let period = block.duration(key, limits::SHORT_DURATION).unwrap_or_default();
    if period < limits::SHORTEST_CHECK_PERIOD {
        block.error(key, format!("a check's {} must be at least {:?}", hcl_name(key), limits::SHORTEST_CHECK_PERIOD));
    }
    period
}

/// Reads a check's type and that type's settings. A setting of another type gets a warning.
fn probe(block: &mut ObjectReader) -> Probe {
    const HTTP: [&str; 4] = ["Path", "Method", "Header", "Body"];
    const GRPC: [&str; 2] = ["GRPCService", "GRPCUseTLS"];
    const TLS: [&str; 2] = ["TLSServerName", "TLSSkipVerify"];
    const SCRIPT: [&str; 2] = ["Command", "Args"];
    let kind = block.required_text("Type", "a check").to_ascii_lowercase();
    let protocol = block.text("Protocol").map(str::to_ascii_lowercase);
    let (probe, unused) = match kind.as_str() {
        "http" => (Probe::Http(Box::new(http(block, protocol.as_deref()))), [GRPC, SCRIPT].concat()),
        "grpc" => {
            let service = block.text("GRPCService").unwrap_or_default().into();
            let tls = tls(block);
            let tls = block.flag("GRPCUseTLS").unwrap_or(false).then_some(tls);
            (Probe::Grpc { service, tls }, [&HTTP[..], &SCRIPT].concat())
        }
        "script" => {
            let command = block.required_text("Command", "a script check").into();
            (Probe::Script { command, args: block.texts("Args") }, [&HTTP[..], &GRPC, &TLS].concat())
        }
        other => {
            if !matches!(other, "tcp" | "") {
                block.error_with_help(
                    "Type",
                    format!("unknown type {}", quote(other)),
                    "use http, tcp, grpc or script",
                );
            }
            (Probe::Tcp, [&HTTP[..], &GRPC, &TLS, &SCRIPT].concat())
        }
    };
    for key in unused {
        if block.take_is_set(key) {
            block.warn(key, format!("{} has no effect on a {kind} check", hcl_name(key)));
        }
    }
    probe
}

fn http(block: &mut ObjectReader, protocol: Option<&str>) -> HttpProbe {
    let path = block.required_text("Path", "an http check");
    if path.contains(char::is_control) || path.split('?').next().is_some_and(|path| path.contains("://")) {
        block.error_with_help("Path", "path must be a path, not a whole URL", "name another host with address");
    }
    let method = block.text("Method").unwrap_or("GET");
    if !method.contains("${") && !is_token(method) {
        block.error("Method", format!("{} is not an HTTP method", quote(method)));
    }
    if protocol.is_some_and(|protocol| !matches!(protocol, "http" | "https")) {
        block.error_with_help("Protocol", "unknown protocol", "use http or https");
    }
    let tls = Some(tls(block)).filter(|_| protocol == Some("https"));
    let body = block.text("Body").unwrap_or_default().into();
    HttpProbe { method: method.into(), path: path.into(), headers: headers(block), body, tls }
}

fn tls(block: &mut ObjectReader) -> Tls {
    let server_name = block.text("TLSServerName").map(Name::from);
    Tls { server_name, skip_verify: block.flag("TLSSkipVerify").unwrap_or(false) }
}

fn headers(block: &mut ObjectReader) -> BTreeMap<Name, Vec<String>> {
    let Some(given) = block.take("Header") else { return BTreeMap::new() };
    let is_valid = |headers: &BTreeMap<Name, Vec<String>>| {
        headers.keys().all(|name| is_token(name))
            && !headers.values().flatten().any(|value| value.contains(char::is_control))
    };
    serde_json::from_value(given.clone()).ok().filter(is_valid).unwrap_or_else(|| {
        block.error("Header", "header must give each header's name a list of texts without control characters");
        BTreeMap::new()
    })
}

/// Whether `text` is an HTTP token, as a method or a header's name must be.
fn is_token(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
}

/// Checks the ports and tasks that the group's services refer to, and the limits on services.
pub fn check_references(block: &ObjectReader, group: &Group) {
    for (index, service) in group.services.iter().enumerate() {
        ReferenceCheck { reader: block.reporter_at(&format!("/Services/{index}")), group, owner: None, service }.run();
    }
    for (task_index, task) in group.tasks.iter().enumerate() {
        for (index, service) in task.services.iter().enumerate() {
            let reader = block.reporter_at(&format!("/Tasks/{task_index}/Services/{index}"));
            ReferenceCheck { reader, group, owner: Some(task), service }.run();
        }
    }

    let all = || group.all_services().map(|(_, service)| service);
    let checks: usize = all().map(|service| service.checks.len()).sum();
    let bytes: usize = all().map(encoded_len).sum();
    if all().count() > limits::SERVICES || checks > limits::CHECKS || bytes > limits::SERVICE_BYTES {
        let message = format!(
            "a group may have {} services and {} checks, in {} bytes",
            limits::SERVICES,
            limits::CHECKS,
            limits::SERVICE_BYTES
        );
        block.error("", message);
    }
}

/// Checks what one service and its checks refer to. A `path` is a JSON pointer relative to the service.
struct ReferenceCheck<'a> {
    reader: ObjectReader<'a>,
    group: &'a Group,
    /// The task that declares the service, or `None` for a service of the group.
    owner: Option<&'a Task>,
    service: &'a Service,
}

impl ReferenceCheck<'_> {
    fn run(&self) {
        let service = self.service;
        self.check_target("", service.address_mode, service.port.as_ref(), service.task.as_ref());
        for (index, check) in service.checks.iter().enumerate() {
            let path = format!("/Checks/{index}");
            self.check_target(&path, check.address_mode, check.port.as_ref(), check.task.as_ref());
            let has_task = self.owner.is_some() || check.task.is_some() || service.task.is_some();
            let has_port = check.port.is_some() || service.port.is_some();
            match check.probe {
                Probe::Script { .. } if !has_task => {
                    self.error(&path, "a script check of a group's service must name its task");
                }
                Probe::Tcp | Probe::Http(_) | Probe::Grpc { .. } if !has_port => {
                    self.error(&path, "the check needs a port, of its own or of its service");
                }
                _ => {}
            }
        }
    }

    /// Checks the three settings that both a service and a check have.
    fn check_target(&self, path: &str, mode: AddressMode, port: Option<&Name>, task: Option<&Name>) {
        if let Some(requirement) = missing_for_address_mode(self.group, self.owner, mode) {
            self.error(&format!("{path}/AddressMode"), &format!("this address_mode needs {requirement}"));
        }
        if let Some(port) = port.filter(|port| !self.is_valid_port(port, mode)) {
            self.error(&format!("{path}/PortLabel"), &format!("the group's network has no port {}", quote(port)));
        }
        if let Some(task) = task.filter(|task| !self.is_valid_task(task)) {
            self.error(&format!("{path}/TaskName"), &format!("it cannot belong to task {}", quote(task)));
        }
    }

    fn is_valid_port(&self, label: &Name, mode: AddressMode) -> bool {
        let is_visible = |port: &Port| match (&port.task, self.owner) {
            (Some(declared_by), Some(owner)) => *declared_by == owner.name,
            _ => true,
        };
        if self.group.ports.iter().any(|port| port.label == *label && is_visible(port)) {
            return true;
        }
        // A group's service may give any number, or a `${...}` for the node to interpolate.
        let is_number = label.parse::<u16>().is_ok();
        if self.owner.is_none() {
            return is_number || label.contains("${");
        }
        // A task's service may give a number only if the address is not the node's.
        let mode = if mode == AddressMode::Auto { self.service.address_mode } else { mode };
        is_number && (self.service.address.is_some() || matches!(mode, AddressMode::Alloc | AddressMode::Driver))
    }

    fn is_valid_task(&self, name: &Name) -> bool {
        match self.owner {
            Some(owner) => owner.name == *name,
            None => self.group.task(name).is_some(),
        }
    }

    fn error(&self, path: &str, message: &str) {
        self.reader.reporter_at(path).error("", format!("service {}: {message}", quote(&self.service.name)));
    }
}

/// Returns what a service or a check would need in order to use `mode`, or `None` if it can use it.
fn missing_for_address_mode(group: &Group, owner: Option<&Task>, mode: AddressMode) -> Option<&'static str> {
    let container = owner.and_then(|task| task.driver.config().container_network());
    let has_own_network = container.is_some_and(|container| container.has_own_network);
    let is_bridged = group.network.mode == NetworkMode::Bridge;
    match mode {
        AddressMode::Alloc if !is_bridged => Some("the network mode \"bridge\""),
        AddressMode::Driver
            if (has_own_network || !is_bridged) && container.is_none_or(|container| container.address.is_none()) =>
        {
            Some("the network mode \"bridge\", or a container with an ipv4_address")
        }
        _ => None,
    }
}

/// Expands `${BASE}`, `${JOB}`, `${TASKGROUP}` and `${TASK}` in the names of services, and gives default names to
/// checks that have none.
pub fn expand_names(job: &mut JobSpec) {
    for group in &mut job.groups {
        let of_tasks = group.tasks.iter_mut().map(|task| (Some(task.name.clone()), &mut task.services));
        for (task, services) in [(None, &mut group.services)].into_iter().chain(of_tasks) {
            let base = [Some(&job.name), Some(&group.name), task.as_ref()].into_iter().flatten();
            let base = base.map(Name::as_str).collect::<Vec<_>>().join("-");
            let task = task.as_deref().unwrap_or_default();
            let names = [("${BASE}", &*base), ("${JOB}", &job.name), ("${TASKGROUP}", &group.name), ("${TASK}", task)];
            for service in services {
                let fill = |name: String, (variable, value): &(&str, &str)| name.replace(variable, value);
                service.name = names.iter().fold(service.name.to_string(), fill).into();
                for check in service.checks.iter_mut().filter(|check| check.name.is_empty()) {
                    check.name = format!("service: {:?} check", service.name).into();
                }
            }
        }
    }
}

pub fn write(service: &Service) -> Value {
    let Listing { tags, canary_tags, meta, canary_meta, tagged_addresses, weights } = &service.listing;
    object!({
        "Name": service.name,
        "Provider": keyword_for(&PROVIDERS, service.provider),
        "PortLabel": or_empty(&service.port),
        "Address": or_empty(&service.address),
        "AddressMode": keyword_for(&ADDRESS_MODES, service.address_mode),
        "TaskName": or_empty(&service.task),
        "Tags": (!tags.is_empty()).then_some(tags),
        "CanaryTags": (!canary_tags.is_empty()).then_some(canary_tags),
        "Meta": non_empty_map(meta),
        "CanaryMeta": non_empty_map(canary_meta),
        "TaggedAddresses": non_empty_map(tagged_addresses),
        "Weights": weights.map(|weights| object!({"Passing": weights.passing, "Warning": weights.warning})),
        "OnUpdate": keyword_for(&ON_UPDATE, service.on_update),
        "Checks": non_empty_list(service.checks.iter().map(write_check)),
        "Connect": Value::Null,
        "Identity": Value::Null,
        "Kind": "",
        "Cluster": "default",
        "Namespace": "default",
        "EnableTagOverride": service.enable_tag_override,
    })
}

fn write_check(check: &Check) -> Value {
    let mut written = match &check.probe {
        Probe::Tcp => object!({"Type": "tcp"}),
        Probe::Script { command, args } => object!({"Type": "script", "Command": command, "Args": args}),
        Probe::Grpc { service, tls } => object!({
            "Type": "grpc",
            "GRPCService": service,
            "GRPCUseTLS": tls.is_some(),
            "TLSServerName": tls.as_ref().map_or("", |tls| or_empty(&tls.server_name)),
            "TLSSkipVerify": tls.as_ref().is_some_and(|tls| tls.skip_verify),
        }),
        Probe::Http(http) => object!({
            "Type": "http",
            "Protocol": if http.tls.is_some() { "https" } else { "http" },
            "Method": http.method,
            "Path": http.path,
            "Header": (!http.headers.is_empty()).then_some(&http.headers),
            "Body": http.body,
            "TLSServerName": http.tls.as_ref().map_or("", |tls| or_empty(&tls.server_name)),
            "TLSSkipVerify": http.tls.as_ref().is_some_and(|tls| tls.skip_verify),
        }),
    };
    let restart = |restart: CheckRestart| {
        let CheckRestart { limit, grace, ignore_warnings } = restart;
        object!({"Limit": limit, "Grace": nanos(grace), "IgnoreWarnings": ignore_warnings})
    };
    for (key, value) in [
        ("Name", json!(check.name)),
        ("PortLabel", json!(or_empty(&check.port))),
        // The slice skips `auto`, which for a check is written as empty text.
        ("AddressMode", json!(keyword_for(&ADDRESS_MODES[1..], check.address_mode).unwrap_or_default())),
        ("TaskName", json!(or_empty(&check.task))),
        ("Interval", json!(nanos(check.interval))),
        ("Timeout", json!(nanos(check.timeout))),
        ("InitialStatus", json!(keyword_for(&STATUSES, check.initial_status).unwrap_or_default())),
        ("SuccessBeforePassing", json!(check.thresholds.passing)),
        ("FailuresBeforeWarning", json!(check.thresholds.warning)),
        ("FailuresBeforeCritical", json!(check.thresholds.critical)),
        ("OnUpdate", json!(keyword_for(&ON_UPDATE, check.on_update))),
        ("CheckRestart", json!(check.restart.map(restart))),
        ("Notes", json!(check.notes)),
    ] {
        written[key] = value;
    }
    // Nomad writes the keys of every type of check in each check.
    for (keys, blank) in [
        (&["Args", "Header"][..], Value::Null),
        (&["Body", "Command", "GRPCService", "Method", "Path", "Protocol", "TLSServerName"], "".into()),
        (&["Expose", "GRPCUseTLS", "TLSSkipVerify"], false.into()),
    ] {
        for &key in keys {
            written[key] = written.get(key).unwrap_or(&blank).clone();
        }
    }
    written
}

fn or_empty(name: &Option<Name>) -> &str {
    name.as_deref().unwrap_or_default()
}
