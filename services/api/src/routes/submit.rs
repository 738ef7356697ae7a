//! The routes that take a job in their body: register, validate and parse.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Preserve, check_job};
use orch_jobspec::file;
use orch_jobspec::json::{Translated, from_model, to_model};
use orch_model::job::JobVersion;
use orch_model::{Incarnation, Version};
use orch_nomad::job::{JobRequest, JobWriteReply, ParseRequest, ValidateReply};
use serde_json::{Map, Value};

use super::source;
use crate::Api;
use crate::error::{Error, Result, bullets};
use crate::http::{Id, Json, Params, Read, Write, any_case, check_body_matches};
use crate::keyring::retry_on_rotation;
use crate::lanes::Cost;
use crate::nomad::job::write_reply;
use crate::wakeups::Watch;

/// Tools write this for a region that was not set.
const UNSET_REGION: &str = "global";

pub(super) fn preserved_settings(request: &JobRequest) -> Preserve {
    Preserve { counts: request.preserve_counts == Some(true), resources: request.preserve_resources == Some(true) }
}

/// Returns the request's job, with the namespace and the region that the rest of the request gives it.
fn job_with_namespace_and_region(api: &Api, request: JobRequest, namespace_in_query: Option<&str>) -> Result<Value> {
    if request.eval_priority.is_some_and(|priority| priority != 0) {
        return Err(Error::Unsupported("EvalPriority"));
    }
    let mut job = request.job.ok_or(Error::Invalid { name: "the body", expected: r#"{"Job": {...}}"# })?;
    any_case::normalize_key_case(&mut job, ["Namespace", "Region"]);
    for namespace in [namespace_in_query, request.namespace.as_deref()].into_iter().flatten() {
        if namespace != "*" {
            set_or_check(&mut job, "Namespace", "namespace", namespace)?;
        }
    }
    if job.get("Region").is_some_and(|region| region == UNSET_REGION) {
        job.remove("Region");
    }
    if let Some(region) = request.region.filter(|region| region != UNSET_REGION) {
        set_or_check(&mut job, "Region", "region", &region)?;
    }
    if job.get("Region").is_none_or(is_unset) {
        job.insert("Region".into(), api.config.region.as_str().into());
    }
    Ok(job.into())
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// Sets the job's `field` to a value from elsewhere in the request. It fails if the job has a different value.
fn set_or_check(job: &mut Map<String, Value>, field: &str, what: &'static str, given: &str) -> Result<()> {
    if given.is_empty() {
        return Ok(());
    }
    match job.get(field).filter(|value| !is_unset(value)) {
        None => {
            job.insert(field.into(), given.into());
            Ok(())
        }
        Some(Value::String(in_job)) if in_job != given => {
            Err(Error::Mismatch { what, one: given.into(), other: in_job.clone() })
        }
        Some(_) => Ok(()),
    }
}

pub async fn register(write: Write, Json(body): Json<JobRequest>) -> Result<Response> {
    register_job(write, None, body).await
}

pub async fn register_by_id(write: Write, Id(id): Id<String>, Json(body): Json<JobRequest>) -> Result<Response> {
    register_job(write, Some(id), body).await
}

async fn register_job(write: Write, id_in_path: Option<String>, mut body: JobRequest) -> Result<Response> {
    let source = body.source.take();
    let preserve = preserved_settings(&body);
    let check_index = (body.enforce_index == Some(true)).then(|| body.job_modify_index.unwrap_or_default());
    let Translated { key, spec, stop, warnings } = translate(&write.api, &write.params, id_in_path, body).await?;
    write.params.caller().require_job_access(&key)?;
    let seal_and_submit = || async {
        let mut warnings: Vec<_> = warnings.iter().map(ToString::to_string).collect();
        let source = source::seal(&write.api, &key, source.as_ref()).await.unwrap_or_else(|warning| {
            warnings.push(warning);
            None
        });
        let command =
            Command::Register { job: key.clone(), spec: Box::new(spec.clone()), stop, check_index, source, preserve };
        write
            .submit(command, |reply| JobWriteReply { warnings: format_warnings(&warnings), ..write_reply(reply) })
            .await
    };
    retry_on_rotation(seal_and_submit).await
}

/// Converts the request's job to the model, on a thread for parsing.
pub(super) async fn translate(
    api: &Api,
    params: &Params,
    id_in_path: Option<String>,
    body: JobRequest,
) -> Result<Translated> {
    let job = job_with_namespace_and_region(api, body, params.text("namespace"))?;
    let translated = api.parsers.run(params.cost(), params.client(), move || to_model(&job)).await?;
    let translated = translated.map_err(Error::InvalidJob)?;
    if let Some(id) = id_in_path {
        check_body_matches("job's ID", id, Some(translated.key.id().into()))?;
    }
    Ok(translated)
}

/// As in Nomad, a job that is not valid gets a 200 response that lists its problems.
pub async fn validate(read: Read, Json(body): Json<JobRequest>) -> Result<Response> {
    // Nomad's command line sends its user's namespace even if the job names another, and it treats an error status as
    // a valid job. So here the job's own namespace wins, and a mismatch is no error.
    let is_own_namespace = |(key, value): (&String, &Value)| key.eq_ignore_ascii_case("Namespace") && !is_unset(value);
    let has_own_namespace = body.job.iter().flatten().any(is_own_namespace);
    let job = job_with_namespace_and_region(
        &read.api,
        body,
        if has_own_namespace { None } else { read.params.text("namespace") },
    )?;
    let translated = read.api.parsers.run(read.params.cost(), read.params.client(), move || to_model(&job)).await?;
    read.one(Watch::Nothing, |cluster| {
        Ok(match &translated {
            Err(problems) => validate_reply(problems, String::new()),
            Ok(job) => {
                read.params.caller().require_job_access(&job.key)?;
                let rejection = check_job(cluster, &read.api.config.region, &job.key, &job.spec).err();
                validate_reply(rejection.as_slice(), format_warnings(&job.warnings))
            }
        })
    })
    .await
}

fn validate_reply(errors: &[impl ToString], warnings: String) -> ValidateReply {
    ValidateReply {
        driver_config_validated: true,
        validation_errors: errors.iter().map(ToString::to_string).collect(),
        error: bullets("the job is not valid:", errors),
        warnings,
    }
}

pub(super) fn format_warnings(warnings: &[impl ToString]) -> String {
    bullets("the job has warnings:", warnings)
}

/// Converts a job file to JSON. The file has no access to this machine's files or environment.
pub async fn parse(write: Write, Json(body): Json<ParseRequest>) -> Result<Response> {
    let var_file = body.variables.filter(|text| !text.is_empty()).map(|text| ("Variables".to_owned(), text));
    let options = file::Options { var_files: var_file.into_iter().collect(), ..Default::default() };
    let work = Arc::new(ParseWork { write, text: body.text, options, canonicalize: body.canonicalize == Some(true) });
    let Write { api, params, .. } = &work.write;
    // Even a short file can take long to evaluate. So it is first parsed with tight limits in the light lane, and
    // parsed again in the heavy lane if that fails.
    if params.cost() == Cost::Light {
        let work = Arc::clone(&work);
        if let Some(response) = api.parsers.run(Cost::Light, params.client(), move || work.run_if_light()).await? {
            return response;
        }
    }
    let work = Arc::clone(&work);
    api.parsers.run(Cost::Heavy, params.client(), move || work.run()).await?
}

struct ParseWork {
    write: Write,
    text: String,
    options: file::Options,
    canonicalize: bool,
}

impl ParseWork {
    /// What error messages call the file.
    const FILE_NAME: &str = "JobHCL";

    fn run_if_light(&self) -> Option<Result<Response>> {
        let document = file::read_if_light(Self::FILE_NAME, self.text.as_bytes(), &self.options)?;
        Some(self.respond(document.job))
    }

    fn run(&self) -> Result<Response> {
        self.respond(file::read(Self::FILE_NAME, self.text.as_bytes(), &self.options).map_err(Error::JobFile)?.job)
    }

    fn respond(&self, job: Value) -> Result<Response> {
        self.write.respond(&if self.canonicalize { with_defaults(&job)? } else { job })
    }
}

/// Fills in the defaults by converting the job to the model and back.
fn with_defaults(job: &Value) -> Result<Value> {
    let Translated { key, spec, stop, .. } = to_model(job).map_err(Error::InvalidJob)?;
    let unsaved = JobVersion { job: key, incarnation: Incarnation::from_u128(0), version: Version::ZERO, spec };
    let mut canonical = from_model(&unsaved);
    canonical["Stop"] = stop.into();
    restore_empty_keys(&mut canonical, job);
    Ok(canonical)
}

/// Adds back to `canonical` the keys with empty values that `parsed` has, which the conversion left out. A driver's
/// `Config` is skipped, because it holds only the keys that are set.
fn restore_empty_keys(canonical: &mut Value, parsed: &Value) {
    match (canonical, parsed) {
        (Value::Object(canonical), Value::Object(parsed)) => {
            for (key, value) in parsed.iter().filter(|(key, _)| *key != "Config") {
                match canonical.get_mut(key) {
                    Some(inner) => restore_empty_keys(inner, value),
                    None if is_unset(value) || *value == 0 || *value == false => {
                        canonical.insert(key.clone(), value.clone());
                    }
                    None => {}
                }
            }
        }
        (Value::Array(canonical), Value::Array(parsed)) => {
            for (canonical, parsed) in canonical.iter_mut().zip(parsed) {
                restore_empty_keys(canonical, parsed);
            }
        }
        _ => {}
    }
}
