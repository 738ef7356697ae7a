//! Reads and writes `volume` and `volume_mount` blocks.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use orch_model::job::{Group, MountSupport, Propagation, Volume, VolumeMount};
use serde_json::Value;

use super::object::object;
use super::object_reader::{ObjectReader, quote, suggest};
use super::{driver, limits, unsupported};

const PROPAGATIONS: [(&str, Propagation); 3] = [
    ("private", Propagation::Private),
    ("host-to-task", Propagation::HostToTask),
    ("bidirectional", Propagation::Bidirectional),
];
/// The access modes that a host volume supports, each with whether it is read-only.
const ACCESS_MODES: [(&str, bool); 3] =
    [("single-node-writer", false), ("single-node-multi-writer", false), ("single-node-reader-only", true)];

pub fn read_volumes(group: &mut ObjectReader) -> Vec<Volume> {
    group.named_blocks("Volumes", limits::MOUNTS, |name, block| {
        block.prefix_messages("volume", name);
        // `Name` repeats the volume's key in the map, so it is only marked as read.
        block.take("Name");
        let source = block.required_text("Source", "the volume").into();
        let mut read_only = block.flag("ReadOnly").unwrap_or(false);
        if block.text("Type") == Some("csi") {
            unsupported::refuse_one(block, "Type", "CSI volumes");
            for key in ["AccessMode", "AttachmentMode", "MountOptions", "PerAlloc", "Sticky"] {
                block.take(key);
            }
        } else {
            // These two calls only validate: each key has one allowed value.
            block.choice("Type", &[("host", ())]);
            block.choice("AttachmentMode", &[("file-system", ())]);
            read_only |= has_read_only_access_mode(block);
            unsupported::refuse(block, unsupported::VOLUME);
        }
        Volume { name: name.into(), source, read_only }
    })
}

fn has_read_only_access_mode(block: &mut ObjectReader) -> bool {
    if let Some(mode @ "single-node-single-writer") = block.text("AccessMode") {
        unsupported::refuse_one(block, "AccessMode", &format!("access_mode {mode:?}"));
        return false;
    }
    block.choice("AccessMode", &ACCESS_MODES).unwrap_or(false)
}

pub fn read_mounts(task: &mut ObjectReader) -> Vec<VolumeMount> {
    task.blocks("VolumeMounts", limits::MOUNTS, |block| VolumeMount {
        volume: block.required_text("Volume", "a volume_mount").into(),
        destination: block.required_text("Destination", "a volume_mount").to_owned(),
        read_only: block.flag("ReadOnly").unwrap_or(false),
        propagation: block.choice("PropagationMode", &PROPAGATIONS).unwrap_or_default(),
        selinux_label: block.choice("SELinuxLabel", &[("z", "z"), ("Z", "Z")]).unwrap_or_default().into(),
    })
}

/// Checks that the tasks' mounts name the group's volumes, and suit their drivers.
pub fn check(reader: &ObjectReader, group: &Group) {
    let names: Vec<_> = group.volumes.iter().map(|volume| volume.name.as_str()).collect();
    let mounts = group.tasks.iter().enumerate().flat_map(|(task_index, task)| {
        task.volume_mounts.iter().enumerate().map(move |(mount_index, mount)| (task_index, task, mount_index, mount))
    });
    for (task_index, task, mount_index, mount) in mounts {
        let refuse = |why: &str, help: &str| {
            let message = format!("task {} mounts the volume {}, {why}", quote(&task.name), quote(&mount.volume));
            reader
                .reporter_at(&format!("/Tasks/{task_index}/VolumeMounts/{mount_index}"))
                .error_with_help("", message, help);
        };
        let is_basic = mount.propagation != Propagation::Bidirectional && mount.selinux_label.is_empty();
        let needed = if is_basic { MountSupport::Basic } else { MountSupport::Full };
        let drivers_with = |support| driver::names_where(|driver| driver.volume_mounts >= support).join(" or ");
        match task.driver.declaration().volume_mounts {
            _ if names.is_empty() => refuse("and the group has none", "add a volume block to the group"),
            _ if !names.contains(&&*mount.volume) => refuse("which the group lacks", &suggest(&mount.volume, &names)),
            MountSupport::None => refuse(
                &format!("and {} has no root of its own", task.driver.name()),
                &format!("use the {} driver", drivers_with(needed)),
            ),
            supported if supported < needed => refuse(
                "with bidirectional propagation or a selinux_label",
                &format!("only the {} driver can do that", drivers_with(needed)),
            ),
            MountSupport::Basic | MountSupport::Full => {}
        }
    }
}

pub fn write_volumes(volumes: &[Volume]) -> Option<Value> {
    let write = |Volume { name, source, read_only }: &Volume| {
        let volume = object!({
            "Name": name, "Type": "host", "Source": source, "ReadOnly": read_only,
            "AccessMode": "", "AttachmentMode": "", "MountOptions": Value::Null, "PerAlloc": false, "Sticky": false,
        });
        (name.to_string(), volume)
    };
    (!volumes.is_empty()).then(|| volumes.iter().map(write).collect())
}

pub fn write_mount(mount: &VolumeMount) -> Value {
    object!({
        "Volume": mount.volume,
        "Destination": mount.destination,
        "ReadOnly": mount.read_only,
        "PropagationMode": mount.propagation,
        "SELinuxLabel": mount.selinux_label,
    })
}
