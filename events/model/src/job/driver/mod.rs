//! Task drivers: the typed `config` of each, and what each declares about itself.
//!
//! Code outside a driver's own modules never matches on [`Driver`]. It reads the driver's [`DriverDeclaration`], and
//! asks the task's [`DriverConfig`]. So access rules and checks cover a new driver without being changed.

mod declaration;
mod docker;
mod exec;
mod java;
mod raw_exec;
mod sandbox;

use serde::{Deserialize, Serialize};

pub use self::declaration::{ContainerNetwork, DriverConfig, DriverDeclaration, Isolation, MountSupport, Workload};
pub use self::docker::{
    BindOptions, Device, Docker, Healthchecks, Logging, Mount, MountKind, RegistryAuth, TmpfsOptions, VolumeDriver,
    VolumeOptions,
};
pub use self::exec::Exec;
pub use self::java::Java;
pub use self::raw_exec::RawExec;
pub use self::sandbox::SandboxOptions;
use crate::FormatLevel;

/// A task's driver with its `config`. Text in a config may hold `${...}`, which the node interpolates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    RawExec(RawExec),
    Exec(Exec),
    Docker(Box<Docker>),
    Java(Java),
}

/// The list of all drivers. It calls the macro `$register` with a `module::Type` for each, in alphabetical order.
///
/// `Type` names both the driver's variant of [`Driver`] and its config. A driver has three modules: one here, one in
/// `orch-jobspec` and one in the node agent. The last two are declared from this list, so a driver that lacks one does
/// not compile.
#[macro_export]
macro_rules! for_each_driver {
    ($register:ident) => {
        $register! {
            docker::Docker,
            exec::Exec,
            java::Java,
            raw_exec::RawExec,
        }
    };
}

macro_rules! dispatch_to_drivers {
    ($($module:ident::$driver:ident,)*) => {
        impl Driver {
            /// The declarations of all drivers.
            pub const ALL: &[DriverDeclaration] = &[$($driver::DECLARATION),*];

            pub fn declaration(&self) -> &'static DriverDeclaration {
                match self {
                    $(Self::$driver(_) => &$driver::DECLARATION,)*
                }
            }

            pub fn config(&self) -> &dyn DriverConfig {
                match self {
                    // The cast dereferences a config that is boxed.
                    $(Self::$driver(config) => config as &$driver,)*
                }
            }

            pub fn config_mut(&mut self) -> &mut dyn DriverConfig {
                match self {
                    $(Self::$driver(config) => config as &mut $driver,)*
                }
            }
        }
    };
}
for_each_driver!(dispatch_to_drivers);

impl Driver {
    pub fn name(&self) -> &'static str {
        self.declaration().name
    }

    pub fn isolation(&self) -> Isolation {
        self.declaration().isolation
    }

    /// The format level that a process must read to understand this driver with these settings.
    pub fn level(&self) -> FormatLevel {
        self.declaration().introduced_in.max(self.config().level_of_settings())
    }
}

impl Default for Driver {
    fn default() -> Self {
        Self::RawExec(RawExec::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! define_default_drivers {
        ($($module:ident::$driver:ident,)*) => {
            /// Each driver with its default config, paired with the name of its module.
            fn default_drivers() -> Vec<(&'static str, Driver)> {
                vec![$((stringify!($module), Driver::$driver(Default::default()))),*]
            }
        };
    }
    for_each_driver!(define_default_drivers);

    #[test]
    fn a_driver_has_one_name_in_its_declaration_its_module_and_the_log() {
        for (module, driver) in default_drivers() {
            assert_eq!(driver.name(), module);
            assert!(serde_json::to_value(&driver).unwrap().get(module).is_some(), "{module}");
        }
    }

    #[test]
    fn declarations_are_consistent() {
        for declaration in Driver::ALL {
            assert!(declaration.introduced_in <= FormatLevel::NEWEST, "{declaration:?}");
            let can_mount = declaration.volume_mounts != MountSupport::None;
            assert!(declaration.isolation.has_own_root() || !can_mount, "{declaration:?}");
        }
    }
}
