//! A password in a job, which is in the clear only until an api service has sealed it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Docker, Driver, JobSpec};
use crate::secret::{Sealed, Secret};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Password {
    Clear(Secret),
    /// A node gets the text with [`Question::RegistryPassword`](crate::lookup::Question::RegistryPassword).
    Sealed(Sealed),
}

impl From<String> for Password {
    fn from(text: String) -> Self {
        text.parse().map_or_else(|_| Self::Clear(Secret::new(text)), Self::Sealed)
    }
}

/// JSON can hold a job that is yet to be submitted. A record has no way to hold a password that was not sealed.
impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Sealed(sealed) => sealed.serialize(serializer),
            Self::Clear(secret) if serializer.is_human_readable() => secret.serialize(serializer),
            Self::Clear(_) => serializer.serialize_str(""),
        }
    }
}

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

impl Docker {
    pub fn password(&self) -> Option<&Password> {
        self.auth.as_ref()?.password.as_ref()
    }

    pub fn sealed_password(&self) -> Option<&Sealed> {
        if let Some(Password::Sealed(sealed)) = self.password() { Some(sealed) } else { None }
    }

    /// What its password is sealed for. So it can be used in another job of the namespace, but not at another registry.
    pub fn password_context<'a>(&'a self, namespace: &'a str) -> [&'a str; 5] {
        let (user, server) = self.auth.as_ref().map_or(("", ""), |auth| (&auth.username, &auth.server_address));
        let registry = self.image.split_once('/').map_or("", |(first, _)| first);
        ["registry", namespace, registry, server, user]
    }
}

impl JobSpec {
    pub fn containers(&self) -> impl Iterator<Item = &Docker> {
        self.groups.iter().flat_map(|group| &group.tasks).filter_map(|task| match &task.driver {
            Driver::Docker(docker) => Some(&**docker),
            _ => None,
        })
    }

    pub fn containers_mut(&mut self) -> impl Iterator<Item = &mut Docker> {
        self.groups.iter_mut().flat_map(|group| &mut group.tasks).filter_map(|task| match &mut task.driver {
            Driver::Docker(docker) => Some(&mut **docker),
            _ => None,
        })
    }
}
