//! The certificate authorities that the host trusts, cached so that a health check does not read them from disk.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Authorities;

/// How long the authorities are cached.
const TTL: Duration = Duration::from_mins(1);
/// How long they are cached if some could not be read, as when the process is out of file descriptors.
const PARTIAL_TTL: Duration = Duration::from_secs(1);

struct Cached {
    authorities: Authorities,
    expires: Instant,
}

/// Returns the host's authorities. If none can be loaded, the earlier result stays in use, and the next call tries
/// again.
pub fn authorities() -> Authorities {
    static CACHE: Mutex<Option<Cached>> = Mutex::new(None);
    let now = Instant::now();
    let mut cache = CACHE.lock();
    if cache.as_ref().is_none_or(|cached| cached.expires <= now) {
        let loaded = rustls_native_certs::load_native_certs();
        let ttl = if loaded.errors.is_empty() { TTL } else { PARTIAL_TTL };
        let authorities = Authorities::new(loaded.certs);
        if !authorities.store.is_empty() {
            *cache = Some(Cached { authorities, expires: now + ttl });
        }
    }
    cache.as_ref().map(|cached| cached.authorities.clone()).unwrap_or_default()
}
