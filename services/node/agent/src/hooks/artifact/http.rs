//! Downloads an artifact over HTTP or HTTPS, and verifies its checksum.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::MultiGzDecoder;
use orch_http::tls::Trust;
use orch_model::Name;
use orch_model::job::artifact_source::{Algorithm, Checksum, Digest, Download};
use percent_encoding::percent_decode_str;
use ureq::http::header::{CONTENT_ENCODING, LOCATION};
use ureq::{Agent, Error, Proxy};
use url::Url;

use super::{Fetch, LimitedReader, proxy};

/// How long a server may be silent, at any stage.
const IDLE_TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));
const MAX_REDIRECTS: u32 = 10;
/// The most bytes in a checksum file.
const MAX_LIST_BYTES: u64 = 1 << 20;

/// Downloads into the temporary file `spool`, verifies the checksum, and returns the file, positioned at its start.
pub fn download(fetch: &Fetch, download: &Download, mut spool: File) -> io::Result<File> {
    let config = Agent::config_builder().user_agent("orch").proxy(None).max_redirects(0).timeout_resolve(IDLE_TIMEOUT);
    let config = config.timeout_connect(IDLE_TIMEOUT).timeout_per_read(IDLE_TIMEOUT).timeout_per_write(IDLE_TIMEOUT);
    let agent = orch_http::agent(config, &if fetch.spec.insecure { Trust::Anyone } else { Trust::System });

    let expected = match &download.checksum {
        Some(Checksum::Listed(url)) => {
            let mut list = String::new();
            let inner = get(&agent, fetch, url)?.take(MAX_LIST_BYTES);
            LimitedReader { inner, fetch, bytes: &mut 0 }.read_to_string(&mut list)?;
            Some(
                find_checksum(&list, &download.name)
                    .ok_or_else(|| io::Error::other("the file of sums has none for it"))?,
            )
        }
        Some(Checksum::Given(digest)) => Some(digest.clone()),
        None => None,
    };
    io::copy(&mut LimitedReader { inner: get(&agent, fetch, &fetch.source.url)?, fetch, bytes: &mut 0 }, &mut spool)?;
    spool.rewind()?;
    if let Some(Digest { algorithm, hex }) = expected {
        let found = checksum_of(algorithm, LimitedReader { inner: &spool, fetch, bytes: &mut 0 })?;
        if found != hex {
            return Err(io::Error::other(format!("its checksum is {found}, and should be {hex}")));
        }
        spool.rewind()?;
    }
    Ok(spool)
}

/// Sends a GET request, and returns the response's body. Redirects are followed here and not by the HTTP client, which
/// would send the job's headers to whichever server it is redirected to.
fn get(agent: &Agent, fetch: &Fetch, url: &str) -> io::Result<Box<dyn Read>> {
    let parse = |url| Url::parse(url).map_err(|_| malformed());
    let (source, mut url) = (parse(&fetch.source.url)?, parse(url)?);
    // If the job sets one of these headers itself, the body is stored exactly as it comes.
    let sets_encoding = |name: &Name| ["accept-encoding", "range"].iter().any(|known| name.eq_ignore_ascii_case(known));
    let decodes = !fetch.spec.headers.keys().any(sets_encoding);
    for _ in 0..=MAX_REDIRECTS {
        fetch.check_size_and_cancellation(0)?;
        let headers =
            headers(fetch, &source, &url).into_iter().chain(decodes.then(|| ("accept-encoding", "gzip".into())));
        let request = headers.fold(agent.get(url.as_str()), |request, (name, value)| request.header(name, value));
        let response = request.config().proxy(proxy(&url)?).build().call().map_err(to_io_error)?;
        let is_encoded = response
            .headers()
            .get(CONTENT_ENCODING)
            .is_some_and(|encoding| encoding.as_bytes().eq_ignore_ascii_case(b"gzip"));
        match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
            Some(next) => url = url.join(&String::from_utf8_lossy(next.as_bytes())).map_err(|_| malformed())?,
            None if !response.status().is_success() => {
                return Err(to_io_error(Error::StatusCode(response.status().as_u16())));
            }
            None if decodes && is_encoded => {
                return Ok(Box::new(MultiGzDecoder::new(response.into_body().into_reader())));
            }
            None => return Ok(Box::new(response.into_body().into_reader())),
        }
    }
    Err(io::Error::other(format!("the server redirected more than {MAX_REDIRECTS} times")))
}

/// Returns the proxy that the agent's environment sets for `url`. An error does not quote the variable's value, which
/// can hold a password.
fn proxy(url: &Url) -> io::Result<Option<Proxy>> {
    let Some(written) = proxy::for_url(url, |name| std::env::var(name).ok()) else { return Ok(None) };
    let is_http = |proxy: &Proxy| matches!(proxy.uri().scheme_str(), None | Some("http" | "https"));
    let unusable = || io::Error::other(format!("the node's {}_PROXY is no HTTP proxy", url.scheme().to_uppercase()));
    Proxy::new(&written).ok().filter(is_http).map(Some).ok_or_else(unusable)
}

/// The headers for a request to `url`. The job's headers and the credentials in the artifact's `source` are included
/// only if `url` is on the same server, or is its upgrade from HTTP to HTTPS.
fn headers<'a>(fetch: &'a Fetch, source: &Url, url: &Url) -> Vec<(&'a str, String)> {
    let is_upgrade = (source.scheme(), url.scheme(), url.port()) == ("http", "https", None);
    let is_source_server = url.origin() == source.origin() || is_upgrade && url.host() == source.host();
    let given = fetch.spec.headers.iter().filter(|_| is_source_server);
    let mut headers: Vec<_> = given.map(|(name, value)| (name.as_str(), value.clone())).collect();
    if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
        let credentials = credentials(url).or_else(|| credentials(source).filter(|_| is_source_server));
        headers.extend(credentials.map(|basic| ("authorization", basic)));
    }
    headers
}

fn credentials(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())))
}

fn to_io_error(error: Error) -> io::Error {
    match error {
        Error::StatusCode(status) => io::Error::other(format!("the server answered {status}")),
        Error::Io(error) => error,
        // The messages of these errors can quote the URL, with its credentials.
        Error::BadUri(_) | Error::Http(_) | Error::Protocol(_) => malformed(),
        error => io::Error::other(error),
    }
}

fn malformed() -> io::Error {
    io::Error::other("the URL, a header or the server's answer is malformed")
}

/// Finds the checksum of the file `name` in lines of `SUM  NAME` or `SHA256 (NAME) = SUM`, or a sum alone.
fn find_checksum(list: &str, name: &str) -> Option<Digest> {
    list.lines().find_map(|line| {
        let (hex, file) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [hex] => (hex, name),
            [hex, file] => (hex, file.trim_start_matches('*')),
            [_, file, "=", hex] => (hex, file.trim_matches(['(', ')'])),
            _ => return None,
        };
        Digest::parse(hex).filter(|_| file.rsplit('/').next() == Some(name))
    })
}

fn checksum_of(algorithm: Algorithm, mut content: impl Read) -> io::Result<String> {
    fn with<D: sha2::Digest + Write>(content: &mut impl Read) -> io::Result<String> {
        let mut hasher = D::new();
        io::copy(content, &mut hasher)?;
        Ok(hex::encode(hasher.finalize()))
    }
    match algorithm {
        Algorithm::Md5 => with::<md5::Md5>(&mut content),
        Algorithm::Sha1 => with::<sha1::Sha1>(&mut content),
        Algorithm::Sha256 => with::<sha2::Sha256>(&mut content),
        Algorithm::Sha512 => with::<sha2::Sha512>(&mut content),
    }
}
