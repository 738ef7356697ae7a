//! An alloc's services, as they come out on this node, and what the log has been told of them.

use std::sync::Arc;

use orch_model::job::{self, AddressMode, HttpProbe, Labels, Listing, Probe, Tls};
use orch_model::record::encoded_len;
use orch_model::service::{MAX_SERVICES_BYTES, ServiceReport};
use orch_model::{Name, Now, Version};

use super::check::{Check, Target};
use super::io::{Dial, Request, Start};
use crate::environment::{Environment, HostView, Variables};

/// What is kept of a name or an address once it is filled in.
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, Clone)]
pub(super) struct Offers {
    pub version: Option<Version>,
    /// Whether a variable that they can name has changed.
    pub is_stale: bool,
    pub services: Vec<Offer>,
    /// How many runs of checks have begun.
    pub runs: u64,
    /// What the log holds or is owed. `None` until that is known.
    told: Option<Arc<[ServiceReport]>>,
    pub changed: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Offer {
    /// All but the checks.
    pub report: ServiceReport,
    pub is_open: bool,
    pub checks: Vec<Check>,
}

impl Offers {
    pub fn new() -> Self {
        Self { version: None, is_stale: false, services: Vec::new(), runs: 0, told: None, changed: true }
    }

    /// Fills the services in anew. `start` gives the task at each place in its group, and `rendered` the variables of
    /// its templates.
    pub fn resolve<'a>(
        &mut self,
        start: impl Fn(usize) -> Start,
        rendered: impl Fn(usize) -> Option<&'a Variables>,
        host: &HostView,
        now: Now,
    ) {
        let first = start(0);
        let earlier: Vec<_> = self.services.drain(..).flat_map(|offer| offer.checks).collect();
        for (owner, service) in first.group().all_services() {
            let start = start(owner.unwrap_or(0));
            let mut environment =
                if owner.is_some() { Environment::on(host, &start) } else { Environment::of_group(&start) };
            environment.variables.extend(owner.and_then(&rendered).cloned().unwrap_or_default());
            let mut offer = Offer::new(service, &start, owner.is_some(), &environment, now);
            offer.checks.iter_mut().for_each(|check| check.succeed(&earlier, now));
            // Whatever was carried over is dropped again if the service turns out not to be on offer.
            offer.is_open = self.version.is_some();
            self.services.push(offer);
        }
        (self.version, self.is_stale, self.changed) = (Some(first.job().version), false, true);
    }

    pub fn open_checks(&self) -> impl Iterator<Item = &Check> {
        self.services.iter().filter(|offer| offer.is_open).flat_map(|offer| &offer.checks)
    }

    /// Takes over the statuses that earlier agents reported, once. Only further results can change them.
    pub fn resume(&mut self, logged: &Arc<[ServiceReport]>) {
        if self.told.is_some() {
            return;
        }
        let place = |it: &ServiceReport| (it.name.clone(), it.task.clone(), it.port);
        let mut left: Vec<_> = logged.iter().collect();
        for offer in self.services.iter_mut().filter(|offer| offer.is_open) {
            let Some(at) = left.iter().position(|known| place(known) == place(&offer.report)) else { continue };
            let pairs = offer.checks.iter_mut().zip(&left.remove(at).checks);
            pairs
                .filter(|(check, known)| check.report.name == known.name)
                .for_each(|(check, known)| check.resume(known));
        }
        (self.told, self.changed) = (Some(Arc::clone(logged)), true);
    }

    /// Whether the log is owed something new.
    pub fn take_news(&mut self) -> bool {
        if self.told.is_none() || !std::mem::take(&mut self.changed) {
            return false;
        }
        let report = |offer: &Offer| {
            let checks = offer.checks.iter().map(|check| check.report.clone()).collect();
            ServiceReport { checks, ..offer.report.clone() }
        };
        let mut reports: Vec<_> = self.services.iter().filter(|offer| offer.is_open).map(report).collect();
        if encoded_len(&reports) > MAX_SERVICES_BYTES {
            reports.iter_mut().for_each(|report| report.listing = Listing::default());
        }
        let reports = Arc::from(reports);
        self.told.replace(Arc::clone(&reports)) != Some(reports)
    }

    pub fn told(&self) -> Arc<[ServiceReport]> {
        self.told.clone().unwrap_or_default()
    }
}

impl Offer {
    fn new(service: &job::Service, start: &Start, of_task: bool, environment: &Environment, now: Now) -> Self {
        let fill = |text: &str| environment.fill_known(text);
        let name = |text: &str| {
            let filled = fill(text);
            Name::from(&filled[..filled.floor_char_boundary(MAX_NAME_BYTES)])
        };
        let task = of_task.then(|| start.task().name.clone());
        let given = service.address.as_deref().map(name);
        // A check that names no mode goes where its service is.
        let endpoint = |mode: AddressMode, label: Option<&Name>| {
            let given = given.clone().filter(|_| mode == AddressMode::Auto);
            let mode = if mode == AddressMode::Auto { service.address_mode } else { mode };
            let label = label.map(|label| name(label));
            let grant = label.as_ref().and_then(|label| start.placement().port(task.as_ref(), label));
            let (address, port) = match inner_address(start, of_task, mode) {
                Some(inner) => (inner, grant.map(|grant| start.inner_port(grant))),
                None => {
                    let host = grant.map_or(start.node().address, |grant| start.host_address(grant));
                    (host.to_string(), grant.map(|grant| grant.port))
                }
            };
            (given.unwrap_or_else(|| name(&address)), port.or_else(|| label?.parse().ok()))
        };

        let check = |check: &job::Check| {
            let dial = |request: Option<Request>| {
                let (host, port) = endpoint(check.address_mode, check.port.as_ref().or(service.port.as_ref()));
                Target::Network(Dial { host, port: port.unwrap_or(0), request: request.map(Box::new) })
            };
            let target = match &check.probe {
                Probe::Tcp => dial(None),
                Probe::Http(http) => dial(Some(Request::Http(request(http, fill)))),
                Probe::Grpc { service, tls } => {
                    dial(Some(Request::Grpc { service: fill(service), tls: tls.as_ref().map(|it| secured(it, fill)) }))
                }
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
            listing: listing(&service.listing, fill),
            checks: Vec::new(),
            task,
            address,
        };
        Self { report, is_open: false, checks }
    }
}

/// `None` for the modes that mean the host.
fn inner_address(start: &Start, of_task: bool, mode: AddressMode) -> Option<String> {
    let fixed_address = start.task().driver.config().container_network().and_then(|network| network.address);
    match (mode, fixed_address) {
        (AddressMode::Auto | AddressMode::Host, _) => None,
        (AddressMode::Driver, Some(address)) if of_task => Some(address.to_owned()),
        _ => start.alloc_address().map(|address| address.to_string()),
    }
}

fn listing(given: &Listing, fill: impl Fn(&str) -> String) -> Listing {
    let texts = |texts: &[String]| texts.iter().map(|text| fill(text)).collect();
    let labels = |labels: &Labels| labels.iter().map(|(key, value)| (fill(key).into(), fill(value))).collect();
    Listing {
        tags: texts(&given.tags),
        canary_tags: texts(&given.canary_tags),
        meta: labels(&given.meta),
        canary_meta: labels(&given.canary_meta),
        tagged_addresses: labels(&given.tagged_addresses),
        weights: given.weights,
    }
}

fn request(given: &HttpProbe, fill: impl Fn(&str) -> String) -> HttpProbe {
    let mut filled = given.clone();
    let texts = filled.headers.values_mut().flatten().chain([&mut filled.path, &mut filled.body]);
    texts.for_each(|text| *text = fill(text));
    HttpProbe { method: fill(&given.method).into(), tls: given.tls.as_ref().map(|tls| secured(tls, &fill)), ..filled }
}

fn secured(given: &Tls, fill: impl Fn(&str) -> String) -> Tls {
    Tls { server_name: given.server_name.as_ref().map(|name| fill(name).into()), ..given.clone() }
}
