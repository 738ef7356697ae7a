//! The credentials in a job: a registry's password, and what an artifact shows to its server.
//!
//! An artifact's texts stay whole, with the sealed text in the place of each credential. So a job that is read back
//! can be submitted again.

use std::ops::Range;

use super::origin::Authority;
use super::{Artifact, JobSpec, Labels, Password};
use crate::FormatLevel;
use crate::secret::{Sealed, Secret};

/// Options that orch itself acts on, and that hold no secret.
const PLAIN_OPTIONS: [&str; 4] = ["archive", "depth", "filename", "ref"];
const PLAIN_HEADERS: [&str; 6] =
    ["accept", "accept-encoding", "accept-language", "cache-control", "content-type", "user-agent"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential<'a> {
    /// What it is sealed for. So another job of the namespace can use it, but at no other server.
    pub context: Vec<&'a str>,
    pub value: Password,
}

impl Credential<'_> {
    pub fn sealed(&self) -> Option<&Sealed> {
        if let Password::Sealed(sealed) = &self.value { Some(sealed) } else { None }
    }
}

impl Artifact {
    /// Those of its source, then of its options, then of its headers.
    pub fn credentials<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = Credential<'a>> {
        let Authority { scheme, host, .. } = Authority::of(&self.source);
        let in_source = credentials_in(&self.source).into_iter().map(|(name, span)| (name, &self.source[span]));
        let labelled = |labels: &'a Labels, is_secret: fn(&str, &str) -> bool| {
            let all = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            all.filter(move |(name, value)| is_secret(name, value))
        };
        let all = in_source.chain(labelled(&self.options, is_secret_option));
        all.chain(labelled(&self.headers, is_secret_header)).map(move |(name, text)| Credential {
            context: vec!["artifact", namespace, scheme, host, name],
            value: text.to_owned().into(),
        })
    }

    /// A copy that has the next of `texts` in the place of each of its [credentials](Self::credentials).
    pub fn with_credentials(&self, texts: &mut impl Iterator<Item = Secret>) -> Self {
        let mut next = || texts.next().unwrap_or_default().expose().to_owned();
        let (mut source, mut copied) = (String::new(), 0);
        for (_, span) in credentials_in(&self.source) {
            source.extend([&self.source[copied..span.start], &next()]);
            copied = span.end;
        }
        let mut copy = Self { source: source + &self.source[copied..], ..self.clone() };
        let options = copy.options.iter_mut().filter(|(name, value)| is_secret_option(name, value));
        let headers = copy.headers.iter_mut().filter(|(name, value)| is_secret_header(name, value));
        options.chain(headers).for_each(|(_, value)| *value = next());
        copy
    }

    pub fn has_sealed_credentials(&self) -> bool {
        self.credentials("").any(|credential| credential.sealed().is_some())
    }
}

impl JobSpec {
    pub fn credentials<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = Credential<'a>> {
        self.groups.iter().flat_map(|group| &group.tasks).flat_map(move |task| {
            let of_driver = task.driver.config().credential(namespace);
            of_driver.into_iter().chain(task.artifacts.iter().flat_map(move |it| it.credentials(namespace)))
        })
    }

    pub fn sealed_credentials(&self) -> impl Iterator<Item = Sealed> {
        self.credentials("").filter_map(|credential| credential.sealed().cloned())
    }

    /// Puts these in the places of its [credentials](Self::credentials), in their order.
    pub fn seal_credentials(&mut self, sealed: Vec<Sealed>) {
        let mut texts = sealed.into_iter().map(Secret::new);
        for task in self.groups.iter_mut().flat_map(|group| &mut group.tasks) {
            if let Some(password) = task.driver.config_mut().credential_mut() {
                *password = texts.next().unwrap_or_default().expose().to_owned().into();
            }
            for artifact in &mut task.artifacts {
                *artifact = artifact.with_credentials(&mut texts);
                // An older node would send the sealed text to the server.
                if artifact.has_sealed_credentials() {
                    self.level = self.level.max(FormatLevel::TWO);
                }
            }
        }
    }
}

/// Where a source has a user and password, and values in its query, each with its name.
fn credentials_in(source: &str) -> Vec<(&str, Range<usize>)> {
    let Authority { scheme, user, .. } = Authority::of(source);
    // Over HTTP, a user's name alone is often a token.
    let user = user.filter(|span| scheme != "ssh" || source[span.clone()].contains(':'));
    let mut found = Vec::from_iter(user.filter(|span| is_spelt_out(&source[span.clone()])).map(|span| ("@", span)));
    let Some((path, query)) = source.split_once('?') else { return found };
    let mut start = path.len() + 1;
    for pair in query.split('&') {
        let ((name, value), end) = (pair.split_once('=').unwrap_or(("", pair)), start + pair.len());
        found.extend(is_secret_option(name, value).then_some((name, end - value.len()..end)));
        start = end + 1;
    }
    found
}

/// Any option that goes to the server can be a token or a signature.
fn is_secret_option(name: &str, value: &str) -> bool {
    match name {
        "checksum" => value.contains(['@', '?', '%']) || value.parse::<Sealed>().is_ok(),
        _ => !PLAIN_OPTIONS.contains(&name) && is_spelt_out(value),
    }
}

fn is_secret_header(name: &str, value: &str) -> bool {
    !PLAIN_HEADERS.iter().any(|plain| name.eq_ignore_ascii_case(plain)) && is_spelt_out(value)
}

/// False for empty text, and for a lone `${NAME}`.
fn is_spelt_out(text: &str) -> bool {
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

    fn in_the_clear(artifact: &Artifact) -> Vec<Secret> {
        let clear = |it: Credential| if let Password::Clear(secret) = it.value { Some(secret) } else { None };
        artifact.credentials("default").filter_map(clear).collect()
    }

    #[test]
    fn what_can_be_a_credential_is_found_in_a_source() {
        for (source, expected) in [
            ("https://me:p@ss@example.com/a@b?archive=false&sig=x%2F&ref=v1&bare", &["me:p@ss", "x%2F", "bare"][..]),
            ("git::https://token@example.com/a.git", &["token"]),
            ("git::ssh://git@example.com/a?sshkey=a2V5=", &["a2V5="]),
            ("git@example.com:a/b?sshkey=${KEY}", &[]),
            ("https://${LOGIN}@example.com/a?checksum=md5:00&v=", &[]),
            ("https://example.com/a?checksum=file:https://me:pw@example.com/s", &["file:https://me:pw@example.com/s"]),
        ] {
            let found = in_the_clear(&Artifact { source: source.into(), ..Artifact::default() });
            assert_eq!(found.iter().map(Secret::expose).collect::<Vec<_>>(), expected, "{source}");
        }
    }

    #[test]
    fn an_artifact_that_is_sealed_opens_to_what_it_was_and_only_for_its_server() {
        let clear = Artifact {
            source: "https://me:hunter2@example.com/a?token=hunter2&archive=zip".into(),
            options: labels(&[("checksum", "file:https://example.com/s?hunter2"), ("filename", "a")]),
            headers: labels(&[("Accept", "*/*"), ("Authorization", "Bearer hunter2")]),
            ..Artifact::default()
        };
        let (key, secrets) = (Key::generate(), in_the_clear(&clear));
        let texts = clear.credentials("default").zip(&secrets).map(|(it, secret)| key.seal(&it.context, secret));
        let sealed = clear.with_credentials(&mut texts.map(Secret::new));
        let shown = format!("{sealed:?}");
        assert!(!shown.contains("hunter2") && shown.contains("&archive=zip") && shown.contains("*/*"), "{shown}");

        let open = |artifact: &Artifact| -> Result<Vec<_>, _> {
            artifact.credentials("default").map(|it| key.open(&it.context, it.sealed().unwrap())).collect()
        };
        assert_eq!(sealed.with_credentials(&mut open(&sealed).unwrap().into_iter()), clear);
        for (from, to) in [("example.com", "example.org"), ("https", "http")] {
            assert!(open(&Artifact { source: sealed.source.replace(from, to), ..sealed.clone() }).is_err());
        }
    }
}
