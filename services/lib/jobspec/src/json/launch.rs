//! Reads and writes the blocks that say when a job runs: `periodic`, `parameterized`, `dispatch_payload` and
//! `dependency`. The last is orch's addition to Nomad's job file.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use orch_model::Name;
use orch_model::job::{Condition, Cron, Dependency, JobKind, JobSpec, Parameterized, PayloadRule, Periodic};
use serde_json::{Value, json};

use super::job::check_name;
use super::limits;
use super::object::object;
use super::object_reader::{ObjectReader, quote};
use super::write::{keyword_for, non_empty_list};

const PAYLOAD_RULES: [(&str, PayloadRule); 3] =
    [("optional", PayloadRule::Optional), ("required", PayloadRule::Required), ("forbidden", PayloadRule::Forbidden)];
const CONDITIONS: [(&str, Condition); 2] = [("healthy", Condition::Healthy), ("complete", Condition::Complete)];

pub fn periodic(job: &mut ObjectReader, kind: JobKind) -> Option<Periodic> {
    job.optional_block("Periodic", |block| {
        check_kind(block, "periodic", kind);
        // Only validates: `cron` is the one allowed value.
        block.choice("SpecType", &[("cron", ())]);
        let single = block.text("Spec");
        let several = block.texts("Specs");
        match (single, several.len()) {
            (Some(_), 1..) => block.error_with_help("Spec", "periodic has both cron and crons", "keep only crons"),
            (None, 0) => {
                block.error_with_help("", "periodic has no cron line", r#"add one, such as crons = ["@daily"]"#)
            }
            (_, count) if count > limits::CRONS => {
                block.error("Specs", format!("there are {count} cron lines, and the limit is {}", limits::CRONS));
            }
            _ => {}
        }
        let key = if single.is_some() { "Spec" } else { "Specs" };
        let crons = single.map_or(several, |line| vec![line.to_owned()]);
        for line in crons.iter().take(limits::CRONS) {
            if line.len() > limits::CRON_BYTES {
                block.error(key, format!("a cron line may have at most {} bytes", limits::CRON_BYTES));
            } else if let Err(error) = Cron::check(line) {
                block.error(key, format!("the cron line {} is not valid: {error}", quote(line)));
            }
        }
        let periodic = Periodic {
            crons,
            // Whether the file used `cron` instead of `crons`, so that the job is written back the same way.
            singular: single.is_some(),
            time_zone: block.text("TimeZone").unwrap_or("UTC").into(),
            prohibit_overlap: block.flag("ProhibitOverlap").unwrap_or(false),
            enabled: block.flag("Enabled").unwrap_or(true),
        };
        if periodic.zone().is_none() {
            let help = r#"use a name from the IANA database, such as "America/New_York" or "UTC""#;
            block.error_with_help("TimeZone", format!("unknown time zone {}", quote(&periodic.time_zone)), help);
        }
        periodic
    })
}

pub fn parameterized(job: &mut ObjectReader, kind: JobKind) -> Option<Parameterized> {
    job.optional_block("ParameterizedJob", |block| {
        check_kind(block, "parameterized", kind);
        let meta_required = meta_keys(block, "MetaRequired");
        let meta_optional = meta_keys(block, "MetaOptional");
        for key in meta_optional.iter().filter(|key| meta_required.contains(key)) {
            block.error("MetaOptional", format!("the meta key {} is both required and optional", quote(key)));
        }
        let payload = block.choice("Payload", &PAYLOAD_RULES).unwrap_or_default();
        Parameterized { payload, meta_required, meta_optional }
    })
}

fn meta_keys(block: &mut ObjectReader, key: &'static str) -> Vec<Name> {
    let mut names = block.texts(key);
    if names.len() > limits::META_KEYS {
        block.error(key, format!("there are {} meta keys, and the limit is {}", names.len(), limits::META_KEYS));
        names.clear();
    }
    for name in names.iter().filter(|name| name.is_empty() || name.contains(|c: char| c == '=' || c.is_control())) {
        block
            .error(key, format!("the meta key {} may not be empty, or hold \"=\" or a control character", quote(name)));
    }
    names.into_iter().map(Name::from).collect()
}

fn check_kind(block: &ObjectReader, name: &str, kind: JobKind) {
    if !kind.runs_to_completion() {
        let message = format!("a {} job cannot be {name}", kind.as_str());
        block.error_with_help("", message, r#"set type = "batch" or type = "sysbatch""#);
    }
}

/// Refuses a job that is marked as the child of a periodic or parameterized job. Only the parent may create children,
/// so such JSON can only be a child that was exported from a server.
pub fn refuse_child_job(job: &mut ObjectReader) {
    let child_keys = ["ParentID", "Dispatched", "Payload"].map(|key| job.take_is_set(key).then_some(key));
    if let Some(key) = child_keys.into_iter().flatten().next() {
        let help = "dispatch its parent or force a launch, or remove ParentID, Dispatched and Payload";
        job.error_with_help(key, "a job that another has launched cannot be submitted", help);
    }
}

pub fn payload_file(task: &mut ObjectReader) -> Option<Name> {
    let file = |block: &mut ObjectReader| {
        let file = block.text("File")?;
        check_name(block, "File", file, limits::NAME_BYTES);
        let stays_inside =
            Path::new(file).components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
        if !stays_inside || Path::new(file).file_name().is_none() {
            let help = r#"give a relative path without "..", such as "input.json""#;
            block.error_with_help("File", format!("{} is not a file in the task's local directory", quote(file)), help);
        }
        Some(file.into())
    };
    task.optional_block("DispatchPayload", file).flatten()
}

pub fn dependencies(job: &mut ObjectReader, own_id: &str) -> Vec<Dependency> {
    let mut named = BTreeSet::new();
    job.blocks("Dependencies", limits::DEPENDENCIES, |block| {
        let id = block.required_text("Job", "a dependency");
        block.prefix_messages("dependency", id);
        check_name(block, "Job", id, limits::NAME_BYTES);
        if id == own_id {
            block.error("Job", "a job cannot depend on itself, which would be a cycle");
        } else if !named.insert(id) {
            block.error("Job", "another dependency names the same job");
        }
        if block.peek("Condition").is_none_or(|condition| condition == "") {
            block.error_with_help("Condition", "it has no condition", r#"use "healthy" or "complete""#);
        }
        Dependency { job: id.into(), condition: block.choice("Condition", &CONDITIONS).unwrap_or(Condition::Healthy) }
    })
}

/// Adds the `periodic`, `parameterized` and `dependency` blocks to a job's JSON, and for a child also its parent and
/// its dispatch.
pub fn write(spec: &JobSpec, job: &mut Value) {
    job["Periodic"] = json!(spec.periodic.as_ref().map(|periodic| {
        let (single, several) = periodic.crons.split_at(usize::from(periodic.singular).min(periodic.crons.len()));
        object!({
            "Enabled": periodic.enabled,
            "Spec": single.concat(),
            "Specs": several,
            "SpecType": "cron",
            "ProhibitOverlap": periodic.prohibit_overlap,
            "TimeZone": periodic.time_zone,
        })
    }));
    let keys = |keys: &[Name]| non_empty_list(keys.iter().map(|key| json!(key)));
    job["ParameterizedJob"] = json!(spec.parameterized.as_ref().map(|parameterized| object!({
        "Payload": keyword_for(&PAYLOAD_RULES, parameterized.payload),
        "MetaRequired": keys(&parameterized.meta_required),
        "MetaOptional": keys(&parameterized.meta_optional),
    })));
    let dispatch = spec.dispatch();
    job["ParentID"] = json!(spec.parent().map_or("", Name::as_str));
    job["Dispatched"] = json!(dispatch.is_some());
    job["Payload"] = json!(dispatch.map(|dispatch| &dispatch.payload).filter(|payload| !payload.0.is_empty()));
    job["DispatchIdempotencyToken"] =
        json!(dispatch.and_then(|dispatch| dispatch.token.as_deref()).unwrap_or_default());
    // Nomad has no such key, so it is written only for a job that has dependencies.
    let write_dependency = |Dependency { job, condition }: &Dependency| {
        object!({
            "Job": job,
            "Condition": keyword_for(&CONDITIONS, *condition),
        })
    };
    if let Some(dependencies) = non_empty_list(spec.dependencies.iter().map(write_dependency)) {
        job["Dependencies"] = dependencies.into();
    }
}
