//! Reads and writes a task's `driver` and its `config`.
//!
//! Each driver has a module here that is named after it, with the functions `read` and `write`. The modules are
//! declared by a macro from the list of drivers in `orch_model`, so this file needs no change for a new one.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

mod process;
mod values;

use orch_model::job::{self, Driver, DriverDeclaration, Group};
use serde_json::Value;

use super::object_reader::{ObjectReader, quote, suggest};
use super::unsupported;

/// Nomad's own drivers and its common plugins. One that orch lacks is refused as unsupported, and not as a typo.
const NOMAD_DRIVERS: [&str; 7] = ["docker", "exec", "exec2", "java", "podman", "qemu", "raw_exec"];

macro_rules! declare_driver_modules {
    ($($module:ident::$driver:ident,)*) => {
        $(mod $module;)*

        /// Returns `None` if orch has no driver of this name.
        fn read_config(task: &mut ObjectReader, name: &str) -> Option<Driver> {
            match name {
                $(job::$driver::NAME => Some(Driver::$driver(task.block("Config", $module::read).into())),)*
                _ => None,
            }
        }

        /// Writes a task's `config`. Nomad returns only the keys that the user wrote, so each driver leaves out those
        /// that are not set.
        pub fn write_config(driver: &Driver) -> Value {
            match driver {
                $(Driver::$driver(config) => $module::write(config),)*
            }
        }
    };
}
orch_model::for_each_driver!(declare_driver_modules);

pub fn read(task: &mut ObjectReader) -> Driver {
    let name = task.required_text("Driver", "the task");
    if let Some(driver) = read_config(task, name) {
        return driver;
    }
    if NOMAD_DRIVERS.contains(&name) {
        unsupported::refuse_one(task, "Driver", &format!("the {name} driver"));
    } else if !name.is_empty() {
        let help = suggest(name, &names_where(|_| true));
        task.error_with_help("Driver", format!("orch has no driver {}", quote(name)), help);
    }
    // An error has been reported for the driver, so the job will be refused, and its config is skipped. The later
    // checks still need some driver. `docker` supports every mount and network, so with it they report no error that
    // the real driver might not have.
    task.take("Config");
    Driver::Docker(Box::default())
}

/// The names of the drivers whose declarations satisfy `predicate`, for messages.
pub fn names_where(predicate: impl Fn(&DriverDeclaration) -> bool) -> Vec<&'static str> {
    Driver::ALL.iter().filter(|driver| predicate(driver)).map(|driver| driver.name).collect()
}

/// Checks that containers publish only ports that their group has.
pub fn check_ports(reader: &ObjectReader, group: &Group) {
    for (index, task) in group.tasks.iter().enumerate() {
        let Some(network) = task.driver.config().container_network() else { continue };
        let listed = network.ports.iter().map(|label| ("ports", label.as_str()));
        let mapped = network.port_map.keys().map(|label| ("port_map", label.as_str()));
        let usable = || group.ports.iter().filter(|port| port.task.as_ref().is_none_or(|owner| *owner == task.name));
        for (key, label) in listed.chain(mapped) {
            if label.contains("${") || usable().any(|port| port.label == label) {
                continue;
            }
            let message =
                format!("task {} publishes the port {}, which the group lacks", quote(&task.name), quote(label));
            let setting = reader.reporter_at(&format!("/Tasks/{index}/Config/{key}"));
            setting.error_with_help("", message, "add it to the group's network block");
        }
    }
}
