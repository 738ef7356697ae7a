//! The answers to writing a job.

use orch_api_core::Reply;
use orch_model::{EvalId, Index, Name};
use serde::Serialize;

use super::TagView;
use crate::error::bullets;
use crate::nomad::blanks::Blanks;
use crate::nomad::{OrEmpty, QueryMeta};

/// The answer to registering, stopping or evaluating a job.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobWritten {
    #[serde(rename = "EvalID")]
    eval_id: OrEmpty<EvalId>,
    eval_create_index: Index,
    job_modify_index: Index,
    warnings: String,
    #[serde(flatten)]
    meta: QueryMeta,
}

impl From<Reply> for JobWritten {
    fn from(Reply { index, eval, modified }: Reply) -> Self {
        let (eval_create_index, job_modify_index) = (eval.map_or(Index::ZERO, |_| index), modified);
        Self {
            eval_id: OrEmpty(eval),
            eval_create_index,
            job_modify_index,
            warnings: String::new(),
            meta: QueryMeta::of_write(index),
        }
    }
}

impl JobWritten {
    /// Nomad answers a request to scale as it does a read.
    pub fn scaled(reply: Reply) -> Self {
        Self { meta: QueryMeta::of_read(reply.index), ..reply.into() }
    }

    pub fn with_warnings(self, warnings: String) -> Self {
        Self { warnings, ..self }
    }
}

/// The answer to stopping a job.
#[derive(Serialize)]
pub struct JobStopped {
    #[serde(flatten)]
    written: JobWritten,
    #[serde(flatten)]
    blanks: Blanks,
}

impl From<Reply> for JobStopped {
    fn from(reply: Reply) -> Self {
        let blanks = Blanks { text: &["VolumeEvalID"], zero: &["VolumeEvalIndex"], ..Blanks::default() };
        Self { written: reply.into(), blanks }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Dispatched {
    #[serde(rename = "DispatchedJobID")]
    child: Name,
    #[serde(rename = "EvalID")]
    eval: OrEmpty<EvalId>,
    eval_create_index: Index,
    job_create_index: Index,
    index: Index,
}

impl Dispatched {
    pub fn new(child: Name, index: Index, eval: Option<EvalId>) -> Self {
        let eval_create_index = eval.map_or(Index::ZERO, |_| index);
        Self { child, eval: OrEmpty(eval), eval_create_index, job_create_index: index, index }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Validation {
    driver_config_validated: bool,
    validation_errors: Option<Vec<String>>,
    error: String,
    warnings: String,
}

impl Validation {
    pub fn new(errors: &[impl ToString], warnings: String) -> Self {
        Self {
            driver_config_validated: true,
            validation_errors: (!errors.is_empty()).then(|| errors.iter().map(ToString::to_string).collect()),
            error: bullets("the job is not valid:", errors),
            warnings,
        }
    }
}

/// The answer to setting or removing a tag.
#[derive(Serialize)]
pub struct TagWritten {
    #[serde(flatten)]
    tag: TagView,
    #[serde(flatten)]
    meta: QueryMeta,
}

impl TagWritten {
    pub fn new(tag: TagView, index: Index) -> Self {
        Self { tag, meta: QueryMeta::of_write(index) }
    }
}
