//! Checks that the manual's links lead somewhere, and that its index lists every page.

#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Directories that hold build output, history or a cluster's secrets, relative to the root of the repository.
const IGNORED_DIRECTORIES: [&str; 3] = ["target", ".git", "deploy/secrets"];

fn repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let entry = entry.unwrap();
        let path = entry.path();
        let file_type = entry.file_type().unwrap();
        if file_type.is_file() {
            files.push(path);
        } else if file_type.is_dir() && !IGNORED_DIRECTORIES.iter().any(|name| path == repository_root().join(name)) {
            files.extend(files_under(&path));
        }
    }
    files
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// Whether the file is a page in its own right. The other Markdown files are fragments of generated pages, so their
/// links are relative to those pages and are not checked here.
fn is_page(path: &Path) -> bool {
    let is_top_level = path.parent() == Some(repository_root());
    let is_in_manual = path.starts_with(repository_root().join("docs"));
    is_markdown(path) && (is_top_level || is_in_manual || path.ends_with("README.md"))
}

/// The lines of a Markdown file that are outside its fenced code blocks.
fn prose_lines(page: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    let mut in_code_block = false;
    for line in fs::read_to_string(page).unwrap().lines() {
        if line.trim_start().starts_with("```") {
            in_code_block = !in_code_block;
        } else if !in_code_block {
            lines.push(line.to_owned());
        }
    }
    lines
}

/// The targets of a page's links and images, except for those on other sites.
fn relative_links(page: &Path) -> Vec<String> {
    let mut targets = Vec::new();
    for line in prose_lines(page) {
        // Every second piece between backticks is a code span, in which `](` starts no link.
        let text: String = line.split('`').step_by(2).collect();
        for after_label in text.split("](").skip(1) {
            if let Some((target, _)) = after_label.split_once(')')
                && !target.contains("://")
            {
                targets.push(target.to_owned());
            }
        }
    }
    targets
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let is_kept = |character: &char| character.is_alphanumeric() || matches!(character, ' ' | '-' | '_');
    heading.trim().to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-")
}

fn anchors(page: &Path) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for line in prose_lines(page).iter().filter(|line| line.starts_with('#')) {
        let first_choice = anchor_of(line.trim_start_matches('#'));
        // A repeated heading gets the suffix -1, then -2, and so on.
        let mut anchor = first_choice.clone();
        let mut repeats = 0;
        while !anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{first_choice}-{repeats}");
        }
    }
    anchors
}

/// Splits a link on `page` into the file that it leads to and its anchor.
fn resolve<'a>(page: &Path, link: &'a str) -> (PathBuf, Option<&'a str>) {
    let (path, anchor) = match link.split_once('#') {
        Some((path, anchor)) => (path, Some(anchor)),
        None => (link, None),
    };
    let file = if path.is_empty() { page.to_owned() } else { page.parent().unwrap().join(path) };
    (file, anchor)
}

/// Every path of the form `docs/....md` in a text.
fn pages_named_in(text: &str) -> Vec<&str> {
    let is_path_character = |character: char| character.is_ascii_alphanumeric() || "/-_.".contains(character);
    let mut pages = Vec::new();
    for word in text.split(|character| !is_path_character(character)) {
        let path = word.trim_start_matches(['.', '/']).trim_end_matches('.');
        if path.starts_with("docs/") && is_markdown(Path::new(path)) && !path.contains("..") {
            pages.push(path);
        }
    }
    pages
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in files_under(repository_root()).iter().filter(|path| is_page(path)) {
        for link in relative_links(page) {
            let (file, anchor) = resolve(page, &link);
            if !file.exists() || anchor.is_some_and(|anchor| !anchors(&file).contains(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn every_page_that_a_file_names_exists() {
    let mut missing = Vec::new();
    for file in files_under(repository_root()) {
        // Binary files name no pages.
        let Ok(text) = fs::read_to_string(&file) else { continue };
        for page in pages_named_in(&text) {
            if !repository_root().join(page).is_file() {
                missing.push(format!("{}: {page}", file.display()));
            }
        }
    }
    assert!(missing.is_empty(), "these pages do not exist:\n{}", missing.join("\n"));
}

#[test]
fn the_index_lists_every_page() {
    let manual = repository_root().join("docs");
    let index = manual.join("README.md");
    let listed: BTreeSet<_> = relative_links(&index).iter().map(|link| resolve(&index, link).0).collect();
    let mut unlisted = files_under(&manual);
    unlisted.retain(|page| is_markdown(page) && *page != index && !listed.contains(page));
    assert!(unlisted.is_empty(), "add these pages to docs/README.md: {unlisted:?}");
}
