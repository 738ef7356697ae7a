//! Converts the entries of an alloc's directory, and encodes the frames in which files and logs are streamed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use orch_nomad::file::{self as api, StreamFrame};
use orch_rpc::files::FileInfo;

pub const HEARTBEAT_FRAME: Bytes = Bytes::from_static(b"{}");

/// Encodes a chunk of a file. `end` is the position in the file just past `data`.
pub fn data_frame(file: &str, data: &[u8], end: u64) -> Bytes {
    encode(&StreamFrame {
        data: Some(BASE64.encode(data)),
        file: Some(file.into()),
        file_event: None,
        offset: Some(end),
    })
}

pub fn event_frame(file: &str, event: &str) -> Bytes {
    encode(&StreamFrame { file: Some(file.into()), file_event: Some(event.into()), ..StreamFrame::default() })
}

fn encode(frame: &StreamFrame) -> Bytes {
    serde_json::to_vec(frame).expect("a frame holds only text and a number").into()
}

pub fn file_info(FileInfo { name, mode, bytes, modified }: FileInfo) -> api::FileInfo {
    let file_mode = go_file_mode(mode);
    api::FileInfo {
        name,
        is_dir: file_mode.starts_with('d'),
        size: bytes,
        file_mode,
        mod_time: modified,
        content_type: "application/octet-stream",
    }
}

/// Formats a Unix mode as Go does: letters for the type and for setuid, setgid and sticky, and then the permissions.
fn go_file_mode(mode: u32) -> String {
    let mut text = String::from(match mode & 0o170_000 {
        0o040_000 => "d",
        0o120_000 => "L",
        0o010_000 => "p",
        0o140_000 => "S",
        0o060_000 => "D",
        0o020_000 => "Dc",
        _ => "",
    });
    for (bit, letter) in [(0o4000, 'u'), (0o2000, 'g'), (0o1000, 't')] {
        if mode & bit != 0 {
            text.push(letter);
        }
    }
    if text.is_empty() {
        text.push('-');
    }
    for (position, letter) in "rwxrwxrwx".chars().enumerate() {
        text.push(if mode & (0o400 >> position) != 0 { letter } else { '-' });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::go_file_mode;

    #[test]
    fn modes_are_formatted_as_in_go() {
        assert_eq!([0o100_640, 0o41_777, 0o104_755].map(go_file_mode), ["-rw-r-----", "dtrwxrwxrwx", "urwxr-xr-x"]);
    }
}
