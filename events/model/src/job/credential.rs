//! The credentials in a job: a registry's password, and whatever an artifact sends to authenticate itself.
//!
//! Each credential is replaced in place by its sealed text, and the rest of the string stays. So a job that is read
//! back can be submitted again.

use std::ops::Range;

use super::artifact_source::Authority;
use super::{Artifact, JobSpec, Labels, Password};
use crate::FormatLevel;
use crate::secret::{Sealed, Secret};

/// Options that orch interprets itself, and that hold no secret.
const PLAIN_OPTIONS: [&str; 4] = ["archive", "depth", "filename", "ref"];
/// Headers that hold no secret. Any other header is treated as a credential.
const PLAIN_HEADERS: [&str; 6] =
    ["accept", "accept-encoding", "accept-language", "cache-control", "content-type", "user-agent"];

/// One credential in a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential<'a> {
    /// The associated data of the encryption, without which the value cannot be decrypted. It names the namespace and
    /// the server, so another job of the namespace can reuse the sealed text, but cannot send it to another server.
    pub context: Vec<&'a str>,
    pub value: Password,
}

impl Credential<'_> {
    pub fn sealed(&self) -> Option<&Sealed> {
        if let Password::Sealed(sealed) = &self.value { Some(sealed) } else { None }
    }
}

impl Artifact {
    /// The credentials in the source, then those in the options, then those in the headers.
    pub fn credentials<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = Credential<'a>> {
        let Authority { scheme, host, .. } = Authority::of(&self.source);
        let in_source = credentials_in(&self.source).into_iter().map(|(name, span)| (name, &self.source[span]));
        let secrets_of = |labels: &'a Labels, is_secret: fn(&str, &str) -> bool| {
            let all = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            all.filter(move |(name, value)| is_secret(name, value))
        };
        let all = in_source.chain(secrets_of(&self.options, is_secret_option));
        all.chain(secrets_of(&self.headers, is_secret_header)).map(move |(name, text)| Credential {
            context: vec!["artifact", namespace, scheme, host, name],
            value: text.to_owned().into(),
        })
    }

    /// A copy in which each of the [credentials](Self::credentials) is replaced by the next of `texts`.
    pub fn with_credentials(&self, texts: &mut impl Iterator<Item = Secret>) -> Self {
        let mut next = || texts.next().unwrap_or_default().expose().to_owned();
        let mut source = String::new();
        let mut copied = 0;
        for (_, span) in credentials_in(&self.source) {
            source.extend([&self.source[copied..span.start], &next()]);
            copied = span.end;
        }
        let mut copy = Self { source: source + &self.source[copied..], ..self.clone() };
        let options = copy.options.iter_mut().filter(|(name, value)| is_secret_option(name, value));
        let headers = copy.headers.iter_mut().filter(|(name, value)| is_secret_header(name, value));
        for (_, value) in options.chain(headers) {
            *value = next();
        }
        copy
    }

    pub fn has_sealed_credentials(&self) -> bool {
        self.credentials("").any(|credential| credential.sealed().is_some())
    }
}

impl JobSpec {
    /// Every credential of the job: for each task, its driver's and then its artifacts'.
    pub fn credentials<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = Credential<'a>> {
        self.groups.iter().flat_map(|group| &group.tasks).flat_map(move |task| {
            let of_driver = task.driver.config().credential(namespace);
            of_driver.into_iter().chain(task.artifacts.iter().flat_map(move |artifact| artifact.credentials(namespace)))
        })
    }

    pub fn sealed_credentials(&self) -> impl Iterator<Item = Sealed> {
        self.credentials("").filter_map(|credential| credential.sealed().cloned())
    }

    /// Replaces the job's [credentials](Self::credentials) with `sealed`, in order.
    pub fn seal_credentials(&mut self, sealed: Vec<Sealed>) {
        let mut texts = sealed.into_iter().map(Secret::new);
        for task in self.groups.iter_mut().flat_map(|group| &mut group.tasks) {
            if let Some(password) = task.driver.config_mut().credential_mut() {
                *password = texts.next().unwrap_or_default().expose().to_owned().into();
            }
            for artifact in &mut task.artifacts {
                *artifact = artifact.with_credentials(&mut texts);
                // A node at format level 1 does not decrypt these, and would send the sealed text to the server.
                if artifact.has_sealed_credentials() {
                    self.level = self.level.max(FormatLevel::TWO);
                }
            }
        }
    }
}

/// The name and byte range of each credential in a source: the `USER:PASSWORD`, which is named `@`, and the secret
/// values in the query string.
fn credentials_in(source: &str) -> Vec<(&str, Range<usize>)> {
    let Authority { scheme, user, .. } = Authority::of(source);
    // A user name with no password counts as a credential too, because over HTTP it is often a token. Over SSH it does
    // not.
    let user = user.filter(|span| scheme != "ssh" || source[span.clone()].contains(':'));
    let mut found = Vec::from_iter(user.filter(|span| is_literal(&source[span.clone()])).map(|span| ("@", span)));
    let Some((path, query)) = source.split_once('?') else { return found };
    let mut start = path.len() + 1;
    for pair in query.split('&') {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        let end = start + pair.len();
        if is_secret_option(name, value) {
            found.push((name, end - value.len()..end));
        }
        start = end + 1;
    }
    found
}

/// Any option that is sent to the server can be a token or a signature. A checksum is secret only if it is a URL that
/// can hold credentials.
fn is_secret_option(name: &str, value: &str) -> bool {
    match name {
        "checksum" => value.contains(['@', '?', '%']) || value.parse::<Sealed>().is_ok(),
        _ => !PLAIN_OPTIONS.contains(&name) && is_literal(value),
    }
}

fn is_secret_header(name: &str, value: &str) -> bool {
    !PLAIN_HEADERS.iter().any(|plain| name.eq_ignore_ascii_case(plain)) && is_literal(value)
}

/// Whether the text holds anything worth sealing. Empty text and a lone `${NAME}` do not.
fn is_literal(text: &str) -> bool {
    let reference = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    !text.is_empty() && reference.is_none_or(|name| name.contains('}'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::Key;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn plaintext_credentials(artifact: &Artifact) -> Vec<Secret> {
        let plaintext =
            |credential: Credential| if let Password::Clear(secret) = credential.value { Some(secret) } else { None };
        artifact.credentials("default").filter_map(plaintext).collect()
    }

    #[test]
    fn every_possible_credential_in_a_source_is_found() {
        for (source, expected) in [
            ("https://me:p@ss@example.com/a@b?archive=false&sig=x%2F&ref=v1&bare", &["me:p@ss", "x%2F", "bare"][..]),
            ("git::https://token@example.com/a.git", &["token"]),
            ("git::ssh://git@example.com/a?sshkey=a2V5=", &["a2V5="]),
            ("git@example.com:a/b?sshkey=${KEY}", &[]),
            ("https://${LOGIN}@example.com/a?checksum=md5:00&v=", &[]),
            ("https://example.com/a?checksum=file:https://me:pw@example.com/s", &["file:https://me:pw@example.com/s"]),
        ] {
            let found = plaintext_credentials(&Artifact { source: source.into(), ..Artifact::default() });
            assert_eq!(found.iter().map(Secret::expose).collect::<Vec<_>>(), expected, "{source}");
        }
    }

    #[test]
    fn sealed_credentials_decrypt_to_the_original_and_only_for_their_server() {
        let plaintext = Artifact {
            source: "https://me:hunter2@example.com/a?token=hunter2&archive=zip".into(),
            options: labels(&[("checksum", "file:https://example.com/s?hunter2"), ("filename", "a")]),
            headers: labels(&[("Accept", "*/*"), ("Authorization", "Bearer hunter2")]),
            ..Artifact::default()
        };
        let (key, secrets) = (Key::generate(), plaintext_credentials(&plaintext));
        let texts = plaintext
            .credentials("default")
            .zip(&secrets)
            .map(|(credential, secret)| key.seal(&credential.context, secret));
        let sealed = plaintext.with_credentials(&mut texts.map(Secret::new));
        let shown = format!("{sealed:?}");
        assert!(!shown.contains("hunter2") && shown.contains("&archive=zip") && shown.contains("*/*"), "{shown}");

        let open = |artifact: &Artifact| -> Result<Vec<_>, _> {
            artifact
                .credentials("default")
                .map(|credential| key.open(&credential.context, credential.sealed().unwrap()))
                .collect()
        };
        assert_eq!(sealed.with_credentials(&mut open(&sealed).unwrap().into_iter()), plaintext);
        for (from, to) in [("example.com", "example.org"), ("https", "http")] {
            assert!(open(&Artifact { source: sealed.source.replace(from, to), ..sealed.clone() }).is_err());
        }
    }
}
