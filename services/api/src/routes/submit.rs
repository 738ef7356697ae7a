//! The routes that take a job: register, validate and parse.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Preserve, check_job};
use orch_jobspec::file;
use orch_jobspec::json::{Translated, from_model, to_model};
use orch_model::job::JobVersion;
use orch_model::{Incarnation, Index, Version};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::source::{self, Source};
use crate::Api;
use crate::error::{Error, Result, bullets};
use crate::http::{Id, Json, Params, Read, Write, agree, any_case};
use crate::keyring::across_rotations;
use crate::lanes::Cost;
use crate::nomad::job::{JobWritten, Validation};
use crate::wakeups::Watch;

/// Nomad's clients send null for what is not set.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Submission {
    job: Option<Map<String, Value>>,
    namespace: Option<String>,
    region: Option<String>,
    enforce_index: Option<bool>,
    job_modify_index: Option<Index>,
    preserve_counts: Option<bool>,
    preserve_resources: Option<bool>,
    eval_priority: Option<i64>,
    #[serde(rename = "Submission")]
    source: Option<Source>,
    /// For a plan.
    pub diff: Option<bool>,
}

impl Submission {
    pub fn preserve(&self) -> Preserve {
        Preserve { counts: self.preserve_counts == Some(true), resources: self.preserve_resources == Some(true) }
    }

    /// The job, with the namespace and region that the request gives it. `in_query` is the query's namespace.
    fn into_job(self, api: &Api, in_query: Option<&str>) -> Result<Value> {
        if self.eval_priority.is_some_and(|priority| priority != 0) {
            return Err(Error::Unsupported("EvalPriority"));
        }
        let mut job = self.job.ok_or(Error::Invalid { name: "the body", expected: r#"{"Job": {...}}"# })?;
        any_case::respell(&mut job, ["Namespace", "Region"]);
        for namespace in [in_query, self.namespace.as_deref()].into_iter().flatten() {
            if namespace != "*" {
                fill(&mut job, "Namespace", "namespace", namespace)?;
            }
        }
        // Tools write `global` for a region that was not set.
        if job.get("Region").is_some_and(|region| region == "global") {
            job.remove("Region");
        }
        fill(&mut job, "Region", "region", self.region.as_deref().filter(|&it| it != "global").unwrap_or_default())?;
        if is_unset(job.get("Region")) {
            job.insert("Region".into(), api.config.region.as_str().into());
        }
        Ok(job.into())
    }
}

fn is_unset(value: Option<&Value>) -> bool {
    value.is_none_or(|value| value.is_null() || value == "")
}

/// Sets a field from elsewhere in the request, unless the job says otherwise.
fn fill(job: &mut Map<String, Value>, field: &str, what: &'static str, given: &str) -> Result<()> {
    match job.get(field) {
        _ if given.is_empty() => {}
        own if is_unset(own) => drop(job.insert(field.into(), given.into())),
        Some(Value::String(own)) if own != given => {
            return Err(Error::Mismatch { what, one: given.into(), other: own.clone() });
        }
        _ => {}
    }
    Ok(())
}

pub async fn register(write: Write, Json(body): Json<Submission>) -> Result<Response> {
    register_as(None, write, body).await
}

pub async fn register_at(write: Write, Id(id): Id<String>, Json(body): Json<Submission>) -> Result<Response> {
    register_as(Some(id), write, body).await
}

async fn register_as(id: Option<String>, write: Write, mut body: Submission) -> Result<Response> {
    let (source, preserve) = (body.source.take(), body.preserve());
    let check_index = (body.enforce_index == Some(true)).then(|| body.job_modify_index.unwrap_or_default());
    let Translated { key, spec, stop, warnings } = translate(&write.api, &write.params, id, body).await?;
    write.params.caller().admit_to(&key)?;
    let register = || async {
        let mut warnings: Vec<_> = warnings.iter().map(ToString::to_string).collect();
        let source = source::seal(&write.api, &key, source.as_ref()).await;
        let source = source.map_err(|warning| warnings.push(warning)).ok().flatten();
        let command =
            Command::Register { job: key.clone(), spec: Box::new(spec.clone()), stop, check_index, source, preserve };
        write.submit(command, |reply| JobWritten::from(reply).with_warnings(warned(&warnings))).await
    };
    across_rotations(register).await
}

/// `id` is the one in the path, if that has one.
pub(super) async fn translate(api: &Api, params: &Params, id: Option<String>, body: Submission) -> Result<Translated> {
    let job = body.into_job(api, params.text("namespace"))?;
    let job =
        api.parsers.run(params.cost(), params.client(), move || to_model(&job)).await?.map_err(Error::InvalidJob)?;
    id.map_or(Ok(()), |id| agree("job's ID", id, Some(job.key.id().into())))?;
    Ok(job)
}

/// As in Nomad, a job that is not valid is a successful answer.
pub async fn validate(read: Read, Json(body): Json<Submission>) -> Result<Response> {
    // Nomad's command sends its user's namespace here whatever the job says, and takes a refusal for a valid job.
    let names_none =
        body.job.iter().flatten().all(|(key, value)| !key.eq_ignore_ascii_case("Namespace") || is_unset(Some(value)));
    let job = body.into_job(&read.api, read.params.text("namespace").filter(|_| names_none))?;
    let translated = read.api.parsers.run(read.params.cost(), read.params.client(), move || to_model(&job)).await?;
    read.one(Watch::Nothing, |cluster| {
        Ok(match &translated {
            Err(findings) => Validation::new(findings, String::new()),
            Ok(job) => {
                read.params.caller().admit_to(&job.key)?;
                let rejection = check_job(cluster, &read.api.config.region, &job.key, &job.spec).err();
                Validation::new(rejection.as_slice(), warned(&job.warnings))
            }
        })
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobFile {
    #[serde(rename = "JobHCL")]
    text: String,
    /// The text of a `-var-file`.
    variables: Option<String>,
    canonicalize: Option<bool>,
}

/// The file gets none of this machine's files or environment.
pub async fn parse(write: Write, Json(body): Json<JobFile>) -> Result<Response> {
    let variables = body.variables.filter(|text| !text.is_empty()).map(|text| ("Variables".to_owned(), text));
    let options = file::Options { var_files: variables.into_iter().collect(), ..Default::default() };
    let (api, client, cost) = (Arc::clone(&write.api), write.params.client(), write.params.cost());
    let parsing = Arc::new(Parsing { write, text: body.text, options, canonicalize: body.canonicalize == Some(true) });
    // The length of a file does not tell what it computes, so a short one is only tried as light work.
    let light = Arc::clone(&parsing);
    if cost == Cost::Light
        && let Some(answer) = api.parsers.run(Cost::Light, client, move || light.if_light()).await?
    {
        return answer;
    }
    api.parsers.run(Cost::Heavy, client, move || parsing.in_full()).await?
}

struct Parsing {
    write: Write,
    text: String,
    options: file::Options,
    canonicalize: bool,
}

impl Parsing {
    const NAME: &str = "JobHCL";

    fn if_light(&self) -> Option<Result<Response>> {
        file::read_if_light(Self::NAME, self.text.as_bytes(), &self.options).map(|read| self.answer(read.job))
    }

    fn in_full(&self) -> Result<Response> {
        self.answer(file::read(Self::NAME, self.text.as_bytes(), &self.options).map_err(Error::JobFile)?.job)
    }

    fn answer(&self, job: Value) -> Result<Response> {
        self.write.answer(&if self.canonicalize { with_defaults(&job)? } else { job })
    }
}

fn with_defaults(job: &Value) -> Result<Value> {
    let Translated { key, spec, stop, .. } = to_model(job).map_err(Error::InvalidJob)?;
    let unsaved = JobVersion { job: key, incarnation: Incarnation::from_u128(0), version: Version::ZERO, spec };
    let mut filled = from_model(&unsaved);
    filled["Stop"] = stop.into();
    keep_empty_keys(&mut filled, job);
    Ok(filled)
}

/// A parsed job has keys that a stored one leaves out while they are empty. A driver's config has only what is set.
fn keep_empty_keys(filled: &mut Value, parsed: &Value) {
    match (filled, parsed) {
        (Value::Object(filled), Value::Object(parsed)) => {
            for (key, value) in parsed.iter().filter(|(key, _)| *key != "Config") {
                match filled.get_mut(key) {
                    Some(inner) => keep_empty_keys(inner, value),
                    None if is_unset(Some(value)) || *value == 0 || *value == false => {
                        filled.insert(key.clone(), value.clone());
                    }
                    None => {}
                }
            }
        }
        (Value::Array(filled), Value::Array(parsed)) => {
            for (filled, parsed) in filled.iter_mut().zip(parsed) {
                keep_empty_keys(filled, parsed);
            }
        }
        _ => {}
    }
}

pub(super) fn warned(warnings: &[impl ToString]) -> String {
    bullets("the job has warnings:", warnings)
}
