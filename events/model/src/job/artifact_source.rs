//! Parses an artifact's source, in go-getter's syntax: `[git::]URL[//DIRECTORY][?OPTIONS]`.
//!
//! A source can hold credentials, so no error quotes it.

use std::fmt;
use std::ops::Range;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Labels;
use crate::secret::Secret;

/// Hosts for which `HOST/OWNER/NAME` means a git repository.
const GIT_HOSTS: [&str; 3] = ["github.com", "gitlab.com", "bitbucket.org"];

/// File extensions and their formats. `tar.gz` must come before `gz`, because the first match counts.
const EXTENSIONS: [(&str, Packing); 14] = [
    ("tar.gz", Packing::Tar(Some(Compression::Gzip))),
    ("tar.bz2", Packing::Tar(Some(Compression::Bzip2))),
    ("tar.xz", Packing::Tar(Some(Compression::Xz))),
    ("tar.zst", Packing::Tar(Some(Compression::Zstd))),
    ("tgz", Packing::Tar(Some(Compression::Gzip))),
    ("tbz2", Packing::Tar(Some(Compression::Bzip2))),
    ("txz", Packing::Tar(Some(Compression::Xz))),
    ("tzst", Packing::Tar(Some(Compression::Zstd))),
    ("tar", Packing::Tar(None)),
    ("zip", Packing::Zip),
    ("gz", Packing::Single(Some(Compression::Gzip))),
    ("bz2", Packing::Single(Some(Compression::Bzip2))),
    ("xz", Packing::Single(Some(Compression::Xz))),
    ("zst", Packing::Single(Some(Compression::Zstd))),
];

/// The values of `archive` that turn unpacking off. As in Nomad, they include `true`, because it names no format.
const NO_UNPACKING: [&str; 7] = ["false", "f", "0", "-", "true", "t", "1"];

/// Each checksum algorithm's name, with the number of hex digits in its digests.
const ALGORITHMS: [(&str, Algorithm, usize); 4] = [
    ("md5", Algorithm::Md5, 32),
    ("sha1", Algorithm::Sha1, 40),
    ("sha256", Algorithm::Sha256, 64),
    ("sha512", Algorithm::Sha512, 128),
];

/// A parsed artifact source. Its `Display` leaves out the credentials and the query string.
#[derive(Clone, PartialEq, Eq)]
pub struct ArtifactSource {
    pub url: String,
    /// The subdirectory to take from the archive or repository. Each of its components can be a glob pattern.
    pub directory: Option<String>,
    pub method: Method,
}

/// How an artifact is fetched.
#[derive(Clone, PartialEq, Eq)]
pub enum Method {
    Http(Download),
    Git(Checkout),
}

/// The options of an HTTP download.
#[derive(Clone, PartialEq, Eq)]
pub struct Download {
    /// The last part of the URL's path.
    pub name: String,
    /// The name that a single file gets in its destination.
    pub save_as: String,
    pub packing: Packing,
    pub checksum: Option<Checksum>,
}

/// The options of a git clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Checkout {
    /// The branch, tag or commit.
    pub reference: Option<String>,
    pub depth: Option<u32>,
    /// A private key, in Base64.
    pub ssh_key: Option<Secret>,
}

/// The archive format and compression of a download.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// One file, not an archive.
    Single(Option<Compression>),
    Tar(Option<Compression>),
    Zip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Checksum {
    /// The checksum itself.
    Given(Digest),
    /// The URL of a checksum file.
    Listed(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digest {
    pub algorithm: Algorithm,
    /// In lower case.
    pub hex: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ArtifactSourceError {
    #[error("orch does not support {0} artifacts; use an HTTP(S) URL or a git repository")]
    Unsupported(String),
    #[error("an artifact's source must begin with http://, https:// or git::")]
    NoScheme,
    #[error("the source's port is not a number; in a user's name or password, write / as %2F, ? as %3F and # as %23")]
    Port,
    /// An option or the subdirectory is invalid. The text is the whole message.
    #[error("{0}")]
    Setting(&'static str),
}

/// The scheme, user and host of a source, as they are written in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Authority<'a> {
    /// Empty for a source that is not a URL.
    pub scheme: &'a str,
    /// The byte range of `USER:PASSWORD` in the source.
    pub user: Option<Range<usize>>,
    /// The host, with its port if there is one.
    pub host: &'a str,
}

impl<'a> Authority<'a> {
    pub fn of(source: &'a str) -> Self {
        let url = source.split_once('?').map_or(source, |(url, _)| url);
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let start = url.len() - rest.len();
        let authority = rest.split_once('/').map_or(rest, |(first, _)| first);
        let scheme = scheme.rsplit_once("::").map_or(scheme, |(_, scheme)| scheme);
        match authority.rsplit_once('@').filter(|_| !scheme.is_empty()) {
            Some((user, host)) => Self { scheme, user: Some(start..start + user.len()), host },
            None => Self { scheme, user: None, host: authority },
        }
    }

    /// Whether the port is not a number. That happens when a password has an unescaped slash: `me:pass/word@host`
    /// parses as the host `me` with the port `pass`.
    fn has_bad_port(&self) -> bool {
        let port = self.host.rsplit(']').next().and_then(|rest| rest.split_once(':')).map_or("", |(_, port)| port);
        self.scheme.to_ascii_lowercase().starts_with("http")
            && !port.starts_with("${")
            && !port.bytes().all(|byte| byte.is_ascii_digit())
    }
}

impl ArtifactSource {
    pub fn parse(source: &str, options: &Labels) -> Result<Self, ArtifactSourceError> {
        if Authority::of(source).has_bad_port() {
            return Err(ArtifactSourceError::Port);
        }
        let source = source.split_once('#').map_or(source, |(source, _fragment)| source);
        let (source, query) = source.split_once('?').unwrap_or((source, ""));
        let (is_git, location) = detect_method(source)?;
        let after_scheme = location.find("://").map_or(0, |at| at + 3);
        let (url, directory) = match location[after_scheme..].split_once("//") {
            Some((before, directory)) => (&location[..after_scheme + before.len()], Some(directory.trim_matches('/'))),
            None => (location.as_str(), None),
        };
        let directory = directory.filter(|directory| !directory.is_empty()).map(str::to_owned);
        if directory.as_ref().is_some_and(|directory| directory.split('/').any(|part| part == "..")) {
            return Err(ArtifactSourceError::Setting("the directory after // may not hold .."));
        }
        let mut query = Query::new(query, options);
        if is_git {
            return Ok(Self { method: Method::Git(parse_checkout(url, query)?), url: url.to_owned(), directory });
        }
        let download = parse_download(&url[after_scheme..], &mut query)?;
        if directory.is_some() && matches!(download.packing, Packing::Single(_)) {
            return Err(ArtifactSourceError::Setting("a directory after // needs an archive or a repository"));
        }
        let separator = if query.0.is_empty() { "" } else { "?" };
        Ok(Self { url: format!("{url}{separator}{}", query.0.join("&")), directory, method: Method::Http(download) })
    }
}

impl fmt::Display for ArtifactSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.split_once('?').map_or(self.url.as_str(), |(url, _)| url);
        let (scheme, rest) = url.split_once("://").unwrap_or(("ssh", url));
        let host_end = rest.find('/').unwrap_or(rest.len());
        write!(f, "{scheme}://{}", &rest[rest[..host_end].rfind('@').map_or(0, |at| at + 1)..])
    }
}

impl Digest {
    /// Parses `ALGORITHM:HEX`, or hex digits alone, whose number then gives the algorithm.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, hex) = text.split_once(':').map_or((None, text), |(name, hex)| (Some(name), hex));
        let fits = |(known, _, digits): &&(&str, _, _)| {
            name.is_none_or(|name| name.eq_ignore_ascii_case(known)) && hex.len() == *digits
        };
        let &(_, algorithm, _) = ALGORITHMS.iter().find(fits)?;
        hex.bytes().all(|digit| digit.is_ascii_hexdigit()).then(|| Self { algorithm, hex: hex.to_ascii_lowercase() })
    }
}

/// Returns whether the source is a git repository, and its URL with any shorthand expanded.
fn detect_method(source: &str) -> Result<(bool, String), ArtifactSourceError> {
    let is_word = |word: &&str| (1..16).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let forced = source.split_once("::").map(|(method, _)| method).filter(is_word);
    let rest = forced.map_or(source, |method| &source[method.len() + 2..]);
    let scheme = rest.split_once("://").map(|(scheme, _)| scheme).filter(is_word);
    let parts: Vec<_> = rest.splitn(4, '/').collect();
    let scheme = scheme.map(str::to_ascii_lowercase);
    match (forced, scheme.as_deref(), parts.as_slice()) {
        (None | Some("http" | "https"), Some("http" | "https"), _) => Ok((false, rest.to_owned())),
        (Some("git"), Some("http" | "https" | "ssh"), _) | (None | Some("git"), Some("git"), _) => {
            Ok((true, rest.to_owned()))
        }
        (None | Some("git"), None, [host, owner, name, directory @ ..]) if GIT_HOSTS.contains(host) => {
            let name = name.trim_end_matches(".git");
            let directory = directory.first().unwrap_or(&"");
            Ok((true, format!("https://{host}/{owner}/{name}.git//{directory}")))
        }
        (None | Some("git"), None, [first, ..]) if first.starts_with("git@") && first.contains(':') => {
            Ok((true, rest.to_owned()))
        }
        (None, None, [host, ..]) if host.ends_with(".amazonaws.com") => {
            Err(ArtifactSourceError::Unsupported("s3".into()))
        }
        (None | Some("git" | "http" | "https"), None, _) => Err(ArtifactSourceError::NoScheme),
        (None | Some("git"), Some(other), _) | (Some(other), ..) => Err(ArtifactSourceError::Unsupported(other.into())),
    }
}

fn parse_download(host_and_path: &str, query: &mut Query) -> Result<Download, ArtifactSourceError> {
    let name = decode(host_and_path).rsplit_once('/').map_or("", |(_, name)| name).to_owned();
    let by_name = EXTENSIONS.iter().find_map(|&(extension, packing)| {
        name.strip_suffix(extension).and_then(|stem| stem.strip_suffix('.')).map(|stem| (stem, packing))
    });
    let (stem, packing) = match query.take("archive").as_deref() {
        None => by_name.unwrap_or((&name, Packing::Single(None))),
        // As in Nomad, even `true` names no format, and so turns unpacking off.
        Some(word) if NO_UNPACKING.contains(&word.to_ascii_lowercase().as_str()) => {
            (name.as_str(), Packing::Single(None))
        }
        Some(requested) => {
            let unknown = "archive must be false, zip, tar, gz, bz2, xz, zst, or one such as tar.gz";
            let found = EXTENSIONS
                .iter()
                .find(|(extension, _)| *extension == requested)
                .ok_or(ArtifactSourceError::Setting(unknown))?;
            (name.as_str(), found.1)
        }
    };
    let save_as = query.take("filename").unwrap_or_else(|| stem.to_owned());
    if save_as.split('/').any(|part| part == "..") || save_as == "." || save_as.ends_with('/') {
        return Err(ArtifactSourceError::Setting("filename must name a file inside the destination"));
    }
    let checksum = query.take("checksum").map(|text| match text.strip_prefix("file:") {
        Some(url) if url.starts_with("http://") || url.starts_with("https://") => Ok(Checksum::Listed(url.into())),
        _ => Digest::parse(text.trim()).map(Checksum::Given).ok_or(ArtifactSourceError::Setting(
            "checksum must be md5:, sha1:, sha256: or sha512: and all of the sum in hex, or file: and an HTTP(S) URL",
        )),
    });
    Ok(Download { name, save_as, packing, checksum: checksum.transpose()? })
}

fn parse_checkout(url: &str, mut query: Query) -> Result<Checkout, ArtifactSourceError> {
    let reference = query.take("ref");
    let ssh_key = query.take("sshkey").map(Secret::new);
    // `archive` is accepted and ignored, because a repository needs no unpacking.
    query.take("archive");
    let depth = query.take("depth").map(|depth| depth.parse::<u32>()).transpose();
    let depth =
        depth.map_err(|_| ArtifactSourceError::Setting("depth must be a whole number"))?.filter(|&depth| depth > 0);
    let problem = if reference.as_ref().is_some_and(|name| name.starts_with('-')) {
        "ref may not begin with a dash"
    } else if ssh_key.is_none() && (url.starts_with("ssh://") || url.starts_with("git@")) {
        "a repository over SSH needs the option sshkey, because the node's own keys are never used"
    } else if !query.0.is_empty() {
        "a git repository takes only the options ref, depth and sshkey"
    } else {
        return Ok(Checkout { reference, depth, ssh_key });
    };
    Err(ArtifactSourceError::Setting(problem))
}

/// The `KEY=VALUE` pairs of a query string. They are kept exactly as written, so that a signed URL stays valid.
struct Query(Vec<String>);

impl Query {
    /// Splits the query string. Each of `options` replaces any pair with the same key.
    fn new(query_string: &str, options: &Labels) -> Self {
        let mut query = Self(query_string.split('&').filter(|pair| !pair.is_empty()).map(str::to_owned).collect());
        for (key, value) in options {
            query.take(key);
            query.0.push(format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        }
        query
    }

    /// Removes every pair with this key, and returns the first one's decoded value unless it is empty.
    fn take(&mut self, key: &str) -> Option<String> {
        let value = |pair: &str| pair.strip_prefix(key)?.strip_prefix('=').map(decode);
        let taken = self.0.iter().find_map(|pair| value(pair));
        self.0.retain(|pair| value(pair).is_none());
        taken.filter(|value| !value.is_empty())
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Result<ArtifactSource, ArtifactSourceError> {
        ArtifactSource::parse(source, &Labels::new())
    }

    #[test]
    fn repositories_have_several_spellings() {
        for (source, url, directory) in [
            ("git::https://example.com/a.git//b/c?ref=v1", "https://example.com/a.git", Some("b/c")),
            ("github.com/owner/name", "https://github.com/owner/name.git", None),
            ("gitlab.com/owner/name.git//docs", "https://gitlab.com/owner/name.git", Some("docs")),
            ("git@example.com:owner/name.git?sshkey=a2V5", "git@example.com:owner/name.git", None),
        ] {
            let parsed = parse(source).unwrap();
            assert!(matches!(parsed.method, Method::Git(_)), "{source}");
            assert_eq!((parsed.url.as_str(), parsed.directory.as_deref()), (url, directory));
        }
    }

    #[test]
    fn only_the_options_that_orch_interprets_are_removed_from_a_url() {
        let options = [("checksum".into(), format!("md5:{}", "A".repeat(32))), ("v".into(), "1 2".into())].into();
        let parsed =
            ArtifactSource::parse("https://me:pw@example.com/a.tar.gz?sig=a%2Fb&archive=false", &options).unwrap();
        assert_eq!(parsed.url, "https://me:pw@example.com/a.tar.gz?sig=a%2Fb&v=1%202");
        assert_eq!(parsed.to_string(), "https://example.com/a.tar.gz");
        let Method::Http(download) = parsed.method else { panic!("expected an HTTP download") };
        assert_eq!((download.save_as.as_str(), download.packing), ("a.tar.gz", Packing::Single(None)));
        assert!(download.checksum == Some(Checksum::Given(Digest { algorithm: Algorithm::Md5, hex: "a".repeat(32) })));
    }

    #[test]
    fn what_cannot_be_fetched_is_refused() {
        for (source, reason) in [
            ("s3::https://example.com/a", "support s3"),
            ("file:///srv/a", "support file"),
            ("git::file:///srv/a", "support file"),
            ("git::ext::true", "must begin with"),
            ("/srv/a", "must begin with"),
            ("https://me:pass/word@example.com/a", "%2F"),
            ("git::ssh://git@example.com/a", "sshkey"),
            ("git::https://example.com/a?ref=--all", "dash"),
            ("git::https://example.com/a?checksum=1", "only the options"),
            ("https://example.com/a.zip//../b", "may not hold"),
            ("https://example.com/a?filename=..%2Fa", "inside the destination"),
            ("https://example.com/a?checksum=sha256:12", "all of the sum"),
        ] {
            let error = parse(source).err().unwrap().to_string();
            assert!(error.contains(reason), "{source}: {error}");
        }
    }
}
