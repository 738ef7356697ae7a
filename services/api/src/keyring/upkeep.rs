//! What an api service does about keys unasked: it erases removed ones, fetches new ones, and seals secrets anew.

use orch_model::Index;
use tokio::time::{sleep, timeout};

use super::store::Keys;
use super::{peers, reseal};
use crate::{Api, limits};

pub async fn run(api: &Api) {
    let tasks = async {
        tokio::join!(keep_keys(api), keep_resealing(api));
    };
    peers::serve(api, tasks).await;
}

async fn keep_keys(api: &Api) {
    loop {
        let seen = changed(api);
        let pause = if refresh(api).await { limits::KEY_CHECK } else { limits::KEY_RETRY };
        drop(timeout(pause, change_after(api, seen)).await);
    }
}

/// Says whether all is as it should be.
async fn refresh(api: &Api) -> bool {
    if !api.sync_keys(Keys::default()).await.keys.credentials().is_empty() {
        // A view that is behind may not know that a key was removed, and would offer it as a proof.
        if api.catch_up().await.is_err() {
            return false;
        }
        let held = api.sync_keys(Keys::default()).await;
        peers::fetch(api, &api.absent(&held)).await;
    }
    let held = api.keys.store.held();
    held.unsaved.is_none() && api.lacking(&held).is_empty()
}

async fn keep_resealing(api: &Api) {
    let mut held = api.keys.store.watch();
    loop {
        held.mark_unchanged();
        let seen = changed(api);
        if let Err(error) = reseal::run(api).await {
            tracing::warn!("secrets cannot be sealed anew yet: {error}");
            sleep(limits::KEY_RETRY).await;
            continue;
        }
        tokio::select! {
            () = change_after(api, seen) => {}
            _ = held.changed() => {}
        }
    }
}

fn changed(api: &Api) -> Index {
    api.replica.read().cluster.keyring().changed()
}

async fn change_after(api: &Api, seen: Index) {
    let mut folded = api.replica.watch();
    while changed(api) == seen && folded.changed().await.is_ok() {}
}
