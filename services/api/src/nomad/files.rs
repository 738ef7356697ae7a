//! An alloc's files, and the frames in which they and its logs are streamed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use orch_model::Timestamp;
use orch_rpc::files::FileInfo;
use serde::Serialize;
use serde_json::json;

pub const HEARTBEAT: Bytes = Bytes::from_static(b"{}");

/// `end` is the position in the file just past `data`.
pub fn data_frame(file: &str, data: &[u8], end: u64) -> Bytes {
    json!({"Data": BASE64.encode(data), "File": file, "Offset": end}).to_string().into()
}

pub fn event_frame(file: &str, event: &str) -> Bytes {
    json!({"File": file, "FileEvent": event}).to_string().into()
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FileView {
    name: String,
    is_dir: bool,
    size: u64,
    file_mode: String,
    mod_time: Timestamp,
    content_type: &'static str,
}

impl From<FileInfo> for FileView {
    fn from(FileInfo { name, mode, bytes, modified }: FileInfo) -> Self {
        let file_mode = mode_text(mode);
        let (is_dir, content_type) = (file_mode.starts_with('d'), "application/octet-stream");
        Self { name, is_dir, size: bytes, file_mode, mod_time: modified, content_type }
    }
}

/// As Go writes it: letters for the type and the special bits, and then the permissions.
fn mode_text(mode: u32) -> String {
    let kind = match mode & 0o170_000 {
        0o040_000 => "d",
        0o120_000 => "L",
        0o010_000 => "p",
        0o140_000 => "S",
        0o060_000 => "D",
        0o020_000 => "Dc",
        _ => "",
    };
    let letter = |bit: usize, letter| (mode >> bit & 1 == 1).then_some(letter);
    let special = (9..12).rev().zip("ugt".chars()).filter_map(|(bit, it)| letter(bit, it));
    let head: String = kind.chars().chain(special).collect();
    let permissions = (0..9).rev().zip("rwx".chars().cycle()).map(|(bit, it)| letter(bit, it).unwrap_or('-'));
    (if head.is_empty() { "-" } else { &head }).chars().chain(permissions).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn modes_read_as_in_go() {
        assert_eq!([0o100_640, 0o41_777, 0o104_755].map(super::mode_text), ["-rw-r-----", "dtrwxrwxrwx", "urwxr-xr-x"]);
    }
}
