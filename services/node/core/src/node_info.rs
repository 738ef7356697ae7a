//! Changes to the node's description of itself: its attributes, metadata and drivers.

use std::sync::Arc;

use orch_model::job::Labels;
use orch_model::node::NodeInfo;

use crate::Core;

impl Core {
    /// Only a registration carries the node's description, so a change makes the node register again.
    pub(crate) fn set_info(&mut self, info: Arc<NodeInfo>) {
        if info != self.settings.info {
            self.shared.node = Arc::clone(&info);
            self.settings.info = info;
            self.session.renew(&mut self.shared.entropy);
        }
    }
}

/// Adds a driver to those that the node offers. Each of `facts` becomes the attribute `driver.NAME.KEY`.
pub fn add_driver(info: &mut NodeInfo, name: &'static str, facts: &Labels) {
    info.drivers.insert(name.into());
    info.attributes.insert(format!("driver.{name}").into(), "1".into());
    info.attributes.extend(facts.iter().map(|(key, value)| (format!("driver.{name}.{key}").into(), value.clone())));
}
