//! The certificate authorities that the host trusts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_rustls::rustls::RootCertStore;

/// How long a set is used before it is read again, and how long one that could be read only in part.
const WHOLE_TIME: Duration = Duration::from_mins(1);
const PARTIAL_TIME: Duration = Duration::from_secs(1);

/// The last set that was read, and until when it is used.
struct Cache(Option<(Arc<RootCertStore>, Instant)>);

pub fn current() -> Arc<RootCertStore> {
    static CACHE: Mutex<Cache> = Mutex::new(Cache(None));
    CACHE.lock().get(Instant::now(), || {
        let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        roots.add_parsable_certificates(found.certs);
        (roots, found.errors.is_empty())
    })
}

impl Cache {
    /// `load` also says whether it could read everything. An empty set is never kept, and replaces no other.
    fn get(&mut self, now: Instant, load: impl FnOnce() -> (RootCertStore, bool)) -> Arc<RootCertStore> {
        if self.0.as_ref().is_none_or(|&(_, until)| until <= now) {
            let (roots, is_whole) = load();
            if !roots.is_empty() {
                self.0 = Some((Arc::new(roots), now + if is_whole { WHOLE_TIME } else { PARTIAL_TIME }));
            }
        }
        self.0.as_ref().map_or_else(|| Arc::new(RootCertStore::empty()), |(roots, _)| Arc::clone(roots))
    }
}
