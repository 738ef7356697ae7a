//! Collects the secrets that a task has been given, so that they can be masked in what is reported about it.
//!
//! The values that its templates have read are its *readings*. They are stored beside its [`PrestartRecord`], in one
//! file for each query.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use orch_keeper::Mask;
use orch_model::job::Task;
use orch_model::query::{Answer, Query};
use orch_model::secret::Secret;
use orch_node_core::StartFailure;
use orch_node_core::environment::Variables;
use sha2::{Digest, Sha256};

use super::prestart_record::{self, PrestartRecord};
use crate::host::confined::{Attributes, Confined};
use crate::host::inherited::is_common;

/// What is shown in the place of a secret that has no name.
pub const HIDDEN: &str = "[secret]";

const DIRECTORY: &str = "readings";
/// How many earlier values of a query are kept beside its latest ones. A task can hold on to a value that has been
/// replaced.
const EARLIER_VALUES: usize = 64;
/// An inherited variable is masked only if its value has at least this many bytes. Shorter values are settings such as
/// `true`, which any message may contain.
const MIN_INHERITED_BYTES: usize = 8;

/// A mask that replaces the value of each rendered or inherited variable with `${NAME}`, as a job would write it.
pub fn of_variables(task: &Task, staging_dir: &Path, inherited: &Variables) -> Result<Mask, StartFailure> {
    let record = if task.templates.iter().any(|template| template.env) {
        PrestartRecord::load(staging_dir)?
    } else {
        PrestartRecord::default()
    };
    let rendered = record.templates.iter().flat_map(|rendered| &rendered.variables);
    let inherited = inherited.iter().filter(|(name, value)| !is_common(name) && value.len() >= MIN_INHERITED_BYTES);
    let mut mask = Mask::default();
    for (name, value) in rendered.chain(inherited) {
        mask.hide(value, &format!("${{{name}}}"));
    }
    Ok(mask)
}

/// Adds the secrets that the task's templates have read to a mask.
pub fn with_readings(mut mask: Mask, staging_dir: &Path) -> Result<Mask, StartFailure> {
    let read_all = || match fs::read_dir(prestart_record::directory(staging_dir).join(DIRECTORY)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        files => files?.map(|file| load(&file?.path())).collect::<io::Result<Vec<_>>>(),
    };
    let readings = read_all().map_err(|error| prestart_record::failure("read", &error))?;
    for value in readings.iter().flatten() {
        mask.hide(value.expose(), HIDDEN);
    }
    Ok(mask)
}

/// The values in a query's result that are secret.
pub fn secrets_in(answer: &Answer) -> Vec<Secret> {
    match answer {
        Answer::Variable(variable) => variable.iter().flat_map(|variable| variable.items.values()).cloned().collect(),
        Answer::Key(value) => value.iter().cloned().collect(),
        Answer::Tree(values) => values.values().cloned().collect(),
        Answer::Service(_) | Answer::Services(_) | Answer::Variables(_) | Answer::Nodes(_) => Vec::new(),
    }
}

/// Stores the secret values of a query. Call this before a template gets them.
pub fn remember(staging_dir: &Path, query: &Query, values: &[Secret]) -> io::Result<()> {
    let name = PathBuf::from(DIRECTORY).join(hex::encode(Sha256::digest(serde_json::to_vec(query)?)));
    let (directory, latest) =
        (prestart_record::directory(staging_dir), BTreeSet::from_iter(values.iter().map(Secret::expose)));
    let known = load(&directory.join(&name))?;
    let earlier = known.iter().filter(|value| !latest.contains(value.expose())).take(EARLIER_VALUES);
    let all: Vec<_> = values.iter().chain(earlier).collect();
    if all.iter().copied().eq(&known) {
        return Ok(());
    }
    let private = Attributes { mode: 0o600, ..Attributes::default() };
    Confined::open(&directory, None)?.write(&name, private, &mut &*serde_json::to_vec(&all)?)
}

/// A file that does not parse counts as empty. It is a temporary file, or a power cut has truncated it.
fn load(file: &Path) -> io::Result<Vec<Secret>> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        bytes => Ok(serde_json::from_slice(&bytes?).unwrap_or_default()),
    }
}
