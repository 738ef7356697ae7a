//! What a job goes through between its submitter and the log.

use orch_events::JobKey;
use orch_events::job::{JobSpec, Password};

use super::{Caller, Denial};
use crate::Api;
use crate::error::Result;

/// Checks what the job takes besides `submit-job`.
pub fn authorise(caller: &Caller, job: &JobKey, spec: &JobSpec) -> Result<(), Denial> {
    caller.admit_to(job)?;
    let mut volumes = spec.groups.iter().flat_map(|group| &group.volumes);
    let denied = volumes.find(|volume| !caller.rights().may_mount(&volume.source, volume.read_only));
    denied.map_or(Ok(()), |volume| Err(Denial::Volume(volume.source.clone())))
}

/// Seals the job's passwords. One that is sealed already, as in a job that was read back, must open where it stands.
pub async fn seal(api: &Api, job: &JobKey, spec: &mut JobSpec) -> Result<()> {
    for docker in spec.containers_mut() {
        let Some(password) = docker.password() else { continue };
        let (key, context) = (api.sealing_key().await?, docker.password_context(job.namespace()));
        let sealed = match password {
            Password::Clear(secret) => key.seal(&context, secret),
            Password::Sealed(sealed) => key.open(&context, sealed).map(|_| sealed.clone())?,
        };
        docker.auth.get_or_insert_default().password = Some(Password::Sealed(sealed));
    }
    Ok(())
}
