//! An alloc's services, with their variables interpolated and their addresses resolved, and what the log has been told
//! of them.

use std::sync::Arc;

use orch_model::job::{self, AddressMode, HttpProbe, Labels, Listing, Probe, Tls};
use orch_model::record::encoded_len;
use orch_model::service::{MAX_SERVICES_BYTES, ServiceReport};
use orch_model::{Name, Now, Version};

use crate::AttemptSpec;
use crate::check::{Check, CheckRequest, NetworkCheck, Target};
use crate::environment::{Environment, HostView, Variables};

/// A name or an address is truncated to this after interpolation.
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    /// The version of the job from which the services were resolved.
    pub version: Option<Version>,
    /// Whether a variable that the services can name has changed since they were resolved.
    pub is_stale: bool,
    pub all: Vec<Service>,
    /// How many runs of checks have begun.
    pub check_runs: u64,
    /// What the log holds or is about to be told. `None` until a sync has said what it holds.
    reported: Option<Arc<[ServiceReport]>>,
    /// Whether the services may differ from `reported`.
    pub changed: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Service {
    /// The service's report, without its checks.
    pub report: ServiceReport,
    pub is_registered: bool,
    pub checks: Vec<Check>,
}

impl Services {
    pub fn new() -> Self {
        Self { version: None, is_stale: false, all: Vec::new(), check_runs: 0, reported: None, changed: true }
    }

    /// Resolves the services again. Given a task's index, `describe_attempt` describes the task's attempt, and
    /// `hook_variables` returns the variables of its templates.
    pub fn resolve<'a>(
        &mut self,
        describe_attempt: impl Fn(usize) -> AttemptSpec,
        hook_variables: impl Fn(usize) -> Option<&'a Variables>,
        host: &HostView,
        now: Now,
    ) {
        let first = describe_attempt(0);
        let earlier: Vec<_> = self.all.drain(..).flat_map(|service| service.checks).collect();
        for (owner, spec) in first.group().all_services() {
            let attempt_spec = describe_attempt(owner.unwrap_or(0));
            let mut environment = if owner.is_some() {
                Environment::on(host, &attempt_spec)
            } else {
                Environment::of_group(&attempt_spec)
            };
            environment.variables.extend(owner.and_then(&hook_variables).cloned().unwrap_or_default());
            let mut service = Service::new(spec, &attempt_spec, owner.is_some(), &environment, now);
            for check in &mut service.checks {
                check.carry_over(&earlier, now);
            }
            // After the first resolution, each service starts out as registered. If it should not be, `set_registered`
            // then sees a change, and resets the check state that was carried over.
            service.is_registered = self.version.is_some();
            self.all.push(service);
        }
        self.version = Some(first.job().version);
        self.is_stale = false;
        self.changed = true;
    }

    pub fn active_checks(&self) -> impl Iterator<Item = &Check> {
        self.all.iter().filter(|service| service.is_registered).flat_map(|service| &service.checks)
    }

    /// Takes over the check statuses that earlier agents reported. Only the first call has any effect.
    pub fn restore_statuses(&mut self, logged: &Arc<[ServiceReport]>) {
        if self.reported.is_some() {
            return;
        }
        let identity = |report: &ServiceReport| (report.name.clone(), report.task.clone(), report.port);
        let mut unmatched: Vec<_> = logged.iter().collect();
        for service in self.all.iter_mut().filter(|service| service.is_registered) {
            let Some(at) = unmatched.iter().position(|known| identity(known) == identity(&service.report)) else {
                continue;
            };
            for (check, known) in service.checks.iter_mut().zip(&unmatched.remove(at).checks) {
                if check.report.name == known.name {
                    check.restore_status(known);
                }
            }
        }
        self.reported = Some(Arc::clone(logged));
        self.changed = true;
    }

    /// Returns whether the services differ from what was last reported, and counts them as reported.
    pub fn take_changed(&mut self) -> bool {
        if self.reported.is_none() || !std::mem::take(&mut self.changed) {
            return false;
        }
        let report = |service: &Service| {
            let checks = service.checks.iter().map(|check| check.report.clone()).collect();
            ServiceReport { checks, ..service.report.clone() }
        };
        let mut reports: Vec<_> = self.all.iter().filter(|service| service.is_registered).map(report).collect();
        if encoded_len(&reports) > MAX_SERVICES_BYTES {
            for report in &mut reports {
                report.listing = Listing::default();
            }
        }
        let reports = Arc::from(reports);
        self.reported.replace(Arc::clone(&reports)) != Some(reports)
    }

    pub fn reported(&self) -> Arc<[ServiceReport]> {
        self.reported.clone().unwrap_or_default()
    }
}

impl Service {
    /// Registers or deregisters the service, and returns whether that changed anything. Deregistering resets the
    /// service's checks.
    pub fn set_registered(&mut self, is_registered: bool, now: Now) -> bool {
        let changed = std::mem::replace(&mut self.is_registered, is_registered) != is_registered;
        if changed && !is_registered {
            for check in &mut self.checks {
                check.reset(now);
            }
        }
        changed
    }

    fn new(
        service: &job::Service,
        attempt_spec: &AttemptSpec,
        is_task_service: bool,
        environment: &Environment,
        now: Now,
    ) -> Self {
        let fill = |text: &str| environment.fill_known(text);
        let name = |text: &str| {
            let filled = fill(text);
            Name::from(&filled[..filled.floor_char_boundary(MAX_NAME_BYTES)])
        };
        let task = is_task_service.then(|| attempt_spec.task().name.clone());
        let explicit_address = service.address.as_deref().map(name);
        // A check with no `address_mode` of its own uses that of its service.
        let endpoint = |mode: AddressMode, label: Option<&Name>| {
            let explicit_address = explicit_address.clone().filter(|_| mode == AddressMode::Auto);
            let mode = if mode == AddressMode::Auto { service.address_mode } else { mode };
            let label = label.map(|label| name(label));
            let allocated = label.as_ref().and_then(|label| attempt_spec.placement().port(task.as_ref(), label));
            let (address, port) = match inner_address(attempt_spec, is_task_service, mode) {
                Some(inner) => (inner, allocated.map(|allocated| attempt_spec.inner_port(allocated))),
                None => {
                    let host =
                        allocated.map_or(attempt_spec.node().address, |allocated| attempt_spec.host_address(allocated));
                    (host.to_string(), allocated.map(|allocated| allocated.port))
                }
            };
            (explicit_address.unwrap_or_else(|| name(&address)), port.or_else(|| label?.parse().ok()))
        };

        let check = |check: &job::Check| {
            let network_target = |request: Option<CheckRequest>| {
                let (host, port) = endpoint(check.address_mode, check.port.as_ref().or(service.port.as_ref()));
                Target::Network(NetworkCheck { host, port: port.unwrap_or(0), request: request.map(Box::new) })
            };
            let target = match &check.probe {
                Probe::Tcp => network_target(None),
                Probe::Http(http) => network_target(Some(CheckRequest::Http(fill_http(http, fill)))),
                Probe::Grpc { service, tls } => network_target(Some(CheckRequest::Grpc {
                    service: fill(service),
                    tls: tls.as_ref().map(|tls| fill_tls(tls, fill)),
                })),
                Probe::Script { command, args } => Target::Script { command: command.clone(), args: args.clone() },
            };
            let task = task.as_ref().or(check.task.as_ref()).or(service.task.as_ref()).cloned();
            Check::new(check, name(&check.name), target, task, now)
        };
        let checks = service.checks.iter().map(check).collect();
        let (address, port) = endpoint(AddressMode::Auto, service.port.as_ref());
        let report = ServiceReport {
            name: name(&service.name),
            provider: service.provider,
            port,
            listing: fill_listing(&service.listing, fill),
            checks: Vec::new(),
            task,
            address,
        };
        Self { report, is_registered: false, checks }
    }
}

/// The alloc's or the container's own address. `None` for the address modes that mean the host.
fn inner_address(attempt_spec: &AttemptSpec, is_task_service: bool, mode: AddressMode) -> Option<String> {
    let fixed_address = attempt_spec.task().driver.config().container_network().and_then(|network| network.address);
    match (mode, fixed_address) {
        (AddressMode::Auto | AddressMode::Host, _) => None,
        (AddressMode::Driver, Some(address)) if is_task_service => Some(address.to_owned()),
        _ => attempt_spec.alloc_address().map(|address| address.to_string()),
    }
}

fn fill_listing(spec: &Listing, fill: impl Fn(&str) -> String) -> Listing {
    let texts = |texts: &[String]| texts.iter().map(|text| fill(text)).collect();
    let labels = |labels: &Labels| labels.iter().map(|(key, value)| (fill(key).into(), fill(value))).collect();
    Listing {
        tags: texts(&spec.tags),
        canary_tags: texts(&spec.canary_tags),
        meta: labels(&spec.meta),
        canary_meta: labels(&spec.canary_meta),
        tagged_addresses: labels(&spec.tagged_addresses),
        weights: spec.weights,
    }
}

fn fill_http(spec: &HttpProbe, fill: impl Fn(&str) -> String) -> HttpProbe {
    let mut filled = spec.clone();
    let texts = filled.headers.values_mut().flatten().chain([&mut filled.path, &mut filled.body]);
    for text in texts {
        *text = fill(text);
    }
    HttpProbe { method: fill(&spec.method).into(), tls: spec.tls.as_ref().map(|tls| fill_tls(tls, &fill)), ..filled }
}

fn fill_tls(spec: &Tls, fill: impl Fn(&str) -> String) -> Tls {
    Tls { server_name: spec.server_name.as_ref().map(|name| fill(name).into()), ..spec.clone() }
}
