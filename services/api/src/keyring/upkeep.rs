//! The keyring's background work: erasing removed keys, fetching new ones and resealing secrets.

use orch_model::Index;
use tokio::time::{sleep, timeout};

use super::store::Keys;
use super::{peers, reseal};
use crate::{Api, limits};

pub async fn run(api: &Api) {
    let tasks = async {
        tokio::join!(refresh_loop(api), reseal_loop(api));
    };
    peers::serve(api, tasks).await;
}

async fn refresh_loop(api: &Api) {
    loop {
        let seen = last_change(api);
        let pause = if refresh(api).await { limits::KEY_CHECK } else { limits::KEY_RETRY };
        drop(timeout(pause, wait_for_change(api, seen)).await);
    }
}

/// Syncs the key files and fetches missing keys. Returns whether every needed key is held and saved.
async fn refresh(api: &Api) -> bool {
    if !api.sync_keys(Keys::default()).await.keys.credentials().is_empty() {
        // A view that is behind may not know that a key was removed, and this service would then use that key to
        // authenticate itself to the others.
        if api.catch_up().await.is_err() {
            return false;
        }
        let held = api.sync_keys(Keys::default()).await;
        peers::fetch(api, &api.missing_keys(&held)).await;
    }
    let held = api.keys.store.held();
    held.unsaved.is_none() && api.missing_needed_keys(&held).is_empty()
}

async fn reseal_loop(api: &Api) {
    let mut held = api.keys.store.watch();
    loop {
        held.mark_unchanged();
        let seen = last_change(api);
        if let Err(error) = reseal::run(api).await {
            tracing::warn!("secrets cannot be resealed yet: {error}");
            sleep(limits::KEY_RETRY).await;
            continue;
        }
        tokio::select! {
            () = wait_for_change(api, seen) => {}
            _ = held.changed() => {}
        }
    }
}

fn last_change(api: &Api) -> Index {
    api.replica.read().cluster.keyring().changed()
}

async fn wait_for_change(api: &Api, seen: Index) {
    let mut applied_index = api.replica.watch();
    while last_change(api) == seen && applied_index.changed().await.is_ok() {}
}
