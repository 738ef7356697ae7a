//! Reads the top level of a job.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeSet;

use orch_model::job::{JobKind, JobSpec, MAX_JOB_BYTES, Ui};
use orch_model::record::encoded_len;
use orch_model::{FormatLevel, JobKey, Name};

use super::object_reader::{ObjectReader, quote};
use super::rollout::{self, Strategies};
use super::{Level, constraint, group, launch, limits, policy, preferences, references, template_checks, unsupported};

const KINDS: [JobKind; 4] = [JobKind::Service, JobKind::Batch, JobKind::System, JobKind::Sysbatch];

const DEFAULT_PRIORITY: u8 = 50;
const MAX_LINKS: usize = 100;

/// The keys that a server adds to a job that it returns. They are ignored, so that the job can be submitted again.
const SET_BY_THE_SERVER: [&str; 11] = [
    "CreateIndex",
    "DispatchIdempotencyToken",
    "JobModifyIndex",
    "ModifyIndex",
    "NomadTokenID",
    "Stable",
    "Status",
    "StatusDescription",
    "SubmitTime",
    "Version",
    "VersionTag",
];

/// Returns the job's key, its spec, and whether it is stopped.
pub fn read(job: &mut ObjectReader) -> (JobKey, JobSpec, bool) {
    // Only a server sets `CreateIndex`, so a job that has it was exported from one.
    let is_exported_job = job.take_is_set("CreateIndex");
    job.state.is_exported_job.set(is_exported_job);
    for key in SET_BY_THE_SERVER {
        job.take(key);
    }

    let id = job.required_text("ID", "the job");
    check_name(job, "ID", id, limits::NAME_BYTES);
    if id.contains(char::is_whitespace) {
        job.error("ID", format!("the job's ID {} may not hold a space", quote(id)));
    }
    let name = job.text("Name").unwrap_or(id);
    if name != id {
        check_name(job, "Name", name, limits::NAME_BYTES);
    }
    let namespace = read_identifier(job, "Namespace", "namespace", JobKey::DEFAULT_NAMESPACE);
    let key = JobKey::new(&namespace, id).unwrap_or_else(|| JobKey::in_default_namespace(id));

    let kind = job.choice("Type", &KINDS.map(|kind| (kind.as_str(), kind))).unwrap_or(JobKind::Service);
    let reschedule = policy::Reschedule::default_for(kind).overridden(job, "Reschedule", kind);
    let strategies = Strategies::default_for(kind).overridden(job);
    let mut names = BTreeSet::new();
    let spec = JobSpec {
        name: name.into(),
        kind,
        region: read_identifier(job, "Region", "region", "global"),
        priority: priority(job),
        datacenters: datacenters(job),
        node_pool: read_identifier(job, "NodePool", "node_pool", "default"),
        ui: job.optional_block("UI", ui).filter(|ui| *ui != Ui::default()),
        constraints: constraint::read_all(job, Level::JobOrGroup),
        affinities: preferences::affinities(job),
        spreads: preferences::spreads(job),
        all_at_once: job.flag("AllAtOnce").unwrap_or(false),
        meta: job.string_map("Meta"),
        periodic: launch::periodic(job, kind),
        parameterized: launch::parameterized(job, kind),
        // Only a child of a periodic or parameterized job has an origin, and a child cannot be submitted.
        origin: None,
        dependencies: launch::dependencies(job, id),
        // A placeholder: `to_model` computes the format level from the finished spec.
        level: FormatLevel::ONE,
        groups: job
            .blocks("TaskGroups", limits::GROUPS, |group| group::read(group, kind, reschedule, strategies, &mut names)),
    };
    if spec.groups.is_empty() {
        job.error("TaskGroups", "the job has no group");
    }
    if spec.all_at_once {
        job.warn(
            "AllAtOnce",
            "all_at_once has no effect: the copies that fit are placed, and the others wait for capacity",
        );
    }
    rollout::check_promotion(job, &spec.groups);
    preferences::check(job, &spec);
    references::check(job, &spec);
    let size = encoded_len(&spec);
    if size > MAX_JOB_BYTES {
        let message = format!("the job takes {size} bytes when stored, and the limit is {MAX_JOB_BYTES}");
        job.error_with_help("", message, "move large scripts and values into files, or split the job");
    } else {
        // Parsing templates is costly, so it is done only for a job within the size limit.
        template_checks::check(job, id, &spec);
    }
    unsupported::warn_if_obsolete(job, "ConsulToken", "consul_token");
    unsupported::warn_if_obsolete(job, "VaultToken", "vault_token");
    launch::refuse_child_job(job);
    unsupported::refuse(job, unsupported::JOB);
    (key, spec, job.flag("Stop").unwrap_or(false))
}

/// Checks the rules for every name: it is short enough, and has no control characters.
pub fn check_name(object: &ObjectReader, key: &str, name: &str, max_bytes: usize) {
    if name.len() > max_bytes {
        object.error(key, format!("{} is {} bytes long, and the limit is {max_bytes}", quote(name), name.len()));
    }
    if name.contains(char::is_control) {
        object.error(key, format!("{} may not hold a control character", quote(name)));
    }
}

/// Checks a name that may hold only ASCII letters, digits, dots, dashes and underscores.
pub fn check_identifier(object: &ObjectReader, key: &str, what: &str, word: &str) {
    if word.len() > limits::SHORT_NAME_BYTES || !word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        let help = format!("use up to {} letters, digits, dots, dashes and underscores", limits::SHORT_NAME_BYTES);
        object.error_with_help(key, format!("{} is not a valid {what}", quote(word)), help);
    }
}

fn read_identifier(job: &mut ObjectReader, key: &'static str, what: &str, default: &str) -> Name {
    let word = job.text(key).unwrap_or(default);
    check_identifier(job, key, what, word);
    word.into()
}

/// A priority of 0 counts as not set.
fn priority(job: &mut ObjectReader) -> u8 {
    let given = if job.take_is_set("Priority") { job.number("Priority", 1..=100) } else { None };
    given.unwrap_or(DEFAULT_PRIORITY)
}

fn ui(block: &mut ObjectReader) -> Ui {
    let read_link = |link: &mut ObjectReader| {
        (link.required_text("Label", "a link").into(), link.required_text("URL", "a link").into())
    };
    Ui {
        description: block.text("Description").unwrap_or_default().into(),
        links: block.blocks("Links", MAX_LINKS, read_link),
    }
}

fn datacenters(job: &mut ObjectReader) -> Vec<Name> {
    let patterns = job.texts("Datacenters");
    for pattern in &patterns {
        check_name(job, "Datacenters", pattern, limits::NAME_BYTES);
        if pattern.is_empty() {
            job.error_with_help("Datacenters", "a datacenter's name is empty", "\"*\" stands for every datacenter");
        }
    }
    if patterns.is_empty() { vec!["*".into()] } else { patterns.into_iter().map(Name::from).collect() }
}
