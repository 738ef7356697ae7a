//! Sets up and removes an alloc's network, through [`NetworkManager`].

use async_trait::async_trait;
use orch_node_core::hooks::{HookError, HookId, HookKind, HookOutput};

use super::{Dependencies, Hook, PrepareCall, Resources};
use crate::Error;
use crate::host::network::{NetworkManager, Networks};

pub(super) struct NetworkHook {
    networks: Networks,
    manager: NetworkManager,
}

impl NetworkHook {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self { networks: dependencies.networks.clone(), manager: dependencies.network_manager.clone() }
    }
}

#[async_trait]
impl Hook for NetworkHook {
    fn recover(&self) -> Result<Resources, Error> {
        let found = self.networks.list()?.into_iter();
        Ok(found
            .map(|(alloc, address)| (HookId::of_alloc(alloc, HookKind::Network), address.map(HookOutput::Address)))
            .collect())
    }

    async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError> {
        let alloc = call.task.attempt.alloc;
        let result = self.manager.set_up(call.task).await;
        let address = result.inspect_err(|error| tracing::warn!(%alloc, "could not set up a network: {error}"));
        Ok(address.map_err(HookError::transient)?.map(HookOutput::Address))
    }

    async fn tear_down(&self, id: &HookId) -> Result<(), HookError> {
        let alloc = id.alloc;
        let result = self.manager.tear_down(alloc).await;
        result
            .inspect_err(|error| tracing::warn!(%alloc, "could not remove a network yet: {error}"))
            .map_err(HookError::transient)
    }
}
