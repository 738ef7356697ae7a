//! Seals and opens the arguments of the commands that users run in tasks.

use orch_model::AllocId;
use orch_model::secret::{Sealed, Secret, secure_random_bytes};

use crate::error::{Error, Result};
use crate::{Api, limits};

const PURPOSE: &str = "arguments";

/// The arguments follow a random number. Sealing is deterministic, so without it a user could confirm a guess at
/// another's arguments by running the same command.
type Salted = (u64, Vec<String>);

/// Returns `None` if there are no arguments, or no key. A missing key must not keep an operator out of a task.
pub async fn seal(api: &Api, alloc: AllocId, arguments: &[String]) -> Result<Option<Sealed>> {
    if arguments.is_empty() {
        return Ok(None);
    }
    let salted: Salted = (u64::from_le_bytes(secure_random_bytes()), arguments.to_vec());
    let text = serde_json::to_string(&salted).map_err(Error::bug)?;
    if text.len() > limits::ARGUMENTS_BYTES {
        return Err(Error::Invalid { name: "a command's arguments", expected: "at most 256 KiB" });
    }
    match api.sealing_key().await {
        Err(Error::KeyUnavailable(error)) => {
            tracing::warn!("a command is recorded without its arguments: {error}");
            Ok(None)
        }
        key => Ok(Some(key?.seal(&[PURPOSE, &alloc.to_string()], &Secret::new(text)))),
    }
}

/// The caller must record that the arguments were read.
pub async fn open(api: &Api, alloc: AllocId, sealed: &Sealed) -> Result<Vec<String>> {
    let text = api.opening_key(sealed.key()).await?.open(&[PURPOSE, &alloc.to_string()], sealed).ok();
    // The parser's error is dropped, because it could quote the arguments.
    let salted: Option<Salted> = text.and_then(|text| serde_json::from_str(text.expose()).ok());
    salted.map(|(_, arguments)| arguments).ok_or_else(|| Error::bug("the sealed arguments are damaged"))
}
