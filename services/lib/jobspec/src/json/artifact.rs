//! Reads and writes a task's `artifact` blocks.

use orch_model::job::artifact_source::{ArtifactSource, ArtifactSourceError, Authority, Download, Method, Packing};
use orch_model::job::{Artifact, ArtifactMode};
use serde_json::Value;

use super::object::object;
use super::object_reader::ObjectReader;
use super::write::{keyword_for, non_empty_map};
use super::{limits, template};

const MODES: [(&str, ArtifactMode); 3] =
    [("any", ArtifactMode::Any), ("file", ArtifactMode::File), ("dir", ArtifactMode::Dir)];

pub fn read_all(task: &mut ObjectReader) -> Vec<Artifact> {
    task.blocks("Artifacts", limits::ARTIFACTS, read)
}

fn read(block: &mut ObjectReader) -> Artifact {
    let source = block.required_text("GetterSource", "an artifact");
    let mode = block.choice("GetterMode", &MODES).unwrap_or_default();
    let destination = block.text("RelativeDest").map_or_else(|| default_destination(source, mode), str::to_owned);
    template::check_path(block, "RelativeDest", &destination);
    let artifact = Artifact {
        source: source.to_owned(),
        destination,
        mode,
        options: block.string_map("GetterOptions"),
        headers: block.string_map("GetterHeaders"),
        insecure: block.flag("GetterInsecure").unwrap_or(false),
        chown: block.flag("Chown").unwrap_or(false),
    };
    check_source(block, &artifact);
    artifact
}

/// `local/`, followed in mode `file` by the last segment of the source's path.
fn default_destination(source: &str, mode: ArtifactMode) -> String {
    let after_user = &source[Authority::of(source).user.map_or(0, |user| user.end + 1)..];
    let name = after_user.split('?').next().and_then(|url| url.rsplit('/').next());
    format!("local/{}", name.filter(|_| mode == ArtifactMode::File).unwrap_or_default())
}

/// Checks the source. The node interpolates it and decrypts its credentials before it downloads. If either step
/// applies, only the errors that neither could fix are reported here, and the node finds the rest.
fn check_source(block: &ObjectReader, artifact @ Artifact { source, options, headers, .. }: &Artifact) {
    let is_used_as_written =
        !options.values().chain([source]).any(|text| text.contains("${")) && !artifact.has_sealed_credentials();
    match ArtifactSource::parse(source, options) {
        Ok(ArtifactSource { method: Method::Git(_), .. }) if !headers.is_empty() => {
            block.error("GetterHeaders", "headers are not sent to a git repository");
        }
        Ok(ArtifactSource { method: Method::Http(Download { save_as, packing: Packing::Single(_), .. }), .. })
            if is_used_as_written && save_as.is_empty() && artifact.mode != ArtifactMode::File =>
        {
            block.error_with_help(
                "GetterSource",
                "the source does not end in a file name",
                "set the option filename, or mode \"file\"",
            );
        }
        Err(error)
            if !source.is_empty()
                && (is_used_as_written
                    || matches!(error, ArtifactSourceError::Unsupported(_) | ArtifactSourceError::Port)) =>
        {
            block.error("GetterSource", error);
        }
        _ => {}
    }
}

pub fn write(artifact: &Artifact) -> Value {
    object!({
        "GetterSource": artifact.source,
        "RelativeDest": artifact.destination,
        "GetterMode": keyword_for(&MODES, artifact.mode),
        "GetterOptions": non_empty_map(&artifact.options),
        "GetterHeaders": non_empty_map(&artifact.headers),
        "GetterInsecure": artifact.insecure,
        "Chown": artifact.chown,
    })
}
