//! A service's credential for NATS, and the format of the file that holds it.

use async_nats::ConnectOptions;
use nkeys::KeyPair;
use orch_model::NodeId;
use orch_model::secret::Secret;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential(Kind);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Kind {
    /// An NKey, whose public half is in the servers' configuration.
    Key { seed: Secret, node: Option<NodeId> },
    /// The text of one of NATS's own `.creds` files.
    Jwt(Secret),
}

/// No message quotes the file, because it holds a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CredentialError {
    #[error("it is neither a credential from `orchd secrets` nor a .creds file of NATS's")]
    Damaged,
    #[error("it has format {0}, and this orch reads up to format 1; upgrade orch")]
    NewerFormat(u32),
}

impl Credential {
    /// Generates a credential for `node`, or with `None` for the control services.
    pub fn generate(node: Option<NodeId>) -> Self {
        Self(Kind::Key { seed: Secret::new(KeyPair::new_user().seed().expect("a new pair has its seed")), node })
    }

    pub fn from_file(text: &str) -> Result<Self, CredentialError> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let (seed, node) = match words[..] {
            ["orch-credential", "1", "seed", seed] => (seed, None),
            ["orch-credential", "1", "seed", seed, "node", node] => {
                (seed, Some(node.parse().map_err(|_| CredentialError::Damaged)?))
            }
            ["orch-credential", format, ..] => {
                let newer = format.parse().ok().filter(|&format| format > 1);
                return Err(newer.map_or(CredentialError::Damaged, CredentialError::NewerFormat));
            }
            _ if ConnectOptions::with_credentials(text).is_ok() => return Ok(Self(Kind::Jwt(Secret::new(text)))),
            _ => return Err(CredentialError::Damaged),
        };
        KeyPair::from_seed(seed).map_err(|_| CredentialError::Damaged)?;
        Ok(Self(Kind::Key { seed: Secret::new(seed), node }))
    }

    pub fn to_file(&self) -> Secret {
        match &self.0 {
            Kind::Key { seed, node } => {
                let node = node.map(|node| format!("node {node}\n")).unwrap_or_default();
                Secret::new(format!("orch-credential 1\nseed {}\n{node}", seed.expose()))
            }
            Kind::Jwt(text) => text.clone(),
        }
    }

    /// The node that this credential is confined to, if any.
    pub fn node(&self) -> Option<NodeId> {
        match self.0 {
            Kind::Key { node, .. } => node,
            Kind::Jwt(_) => None,
        }
    }

    /// Returns `None` for a `.creds` file, which NATS checks by its signature and not by a configured key.
    pub fn public_key(&self) -> Option<String> {
        let Kind::Key { seed, .. } = &self.0 else { return None };
        KeyPair::from_seed(seed.expose()).ok().map(|pair| pair.public_key())
    }

    pub(super) fn options(&self) -> ConnectOptions {
        match &self.0 {
            Kind::Key { seed, .. } => ConnectOptions::with_nkey(seed.expose().to_owned()),
            Kind::Jwt(text) => ConnectOptions::with_credentials(text.expose()).expect("it was checked as it was read"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_keeps_its_format_and_is_never_shown() {
        let seed = KeyPair::new_user().seed().unwrap();
        let file = format!("orch-credential 1\nseed {seed}\nnode 00000000-0000-0000-0000-000000000007\n");
        let credential = Credential::from_file(&file).unwrap();
        assert_eq!((credential.to_file().expose(), credential.node()), (&*file, Some(NodeId::from_u128(7))));
        assert!(!format!("{credential:?}").contains(&seed));
        assert_eq!(Credential::from_file("orch-credential 2\nmore"), Err(CredentialError::NewerFormat(2)));
        assert_eq!(Credential::from_file("orch-credential 1\nseed SU"), Err(CredentialError::Damaged));
        assert_eq!(Credential::from_file(""), Err(CredentialError::Damaged));
    }
}
