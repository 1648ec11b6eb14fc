//! What the pages point to exists, and what exists is on a page.

use std::collections::BTreeSet;

use super::{blocks, pages};
use crate::support::{files_under, repository};

fn prose(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2)
}

/// The anchors that a forge gives a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let headings = prose(text).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let links = prose(&text).flat_map(|part| part.split("`").step_by(2));
        let links = links.flat_map(|part| part.split("](").skip(1));
        for link in links.filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains(':')) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = |text: String| anchors(&text).iter().any(|found| found == anchor);
            let is_sound = match anchor {
                "" => target.exists(),
                _ => fs_err::read_to_string(&target).is_ok_and(has_anchor),
            };
            broken.extend((!is_sound).then(|| format!("{}: {link}", page.display())));
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_index_lists_every_page() {
    let docs = repository().join("docs");
    let index = fs_err::read_to_string(docs.join("README.md")).unwrap();
    for (page, _) in pages().iter().filter(|(page, _)| !page.ends_with("README.md")) {
        let path = page.strip_prefix(&docs).unwrap().display();
        assert!(index.contains(&format!("({path})")), "{path}");
    }
}

#[test]
fn every_variable_that_kpm_reads_is_documented() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let crates = ["store", "runtime", "registry", "registry/server", "project", "author", "cli"];
    let folders = crates.map(|it| repository().join(it).join("src"));
    let mut variables = BTreeSet::new();
    for file in folders.iter().flat_map(|folder| files_under(folder)) {
        let source = fs_err::read_to_string(file).unwrap();
        let names = source.split("\"KPM_").skip(1).filter_map(|rest| rest.split_once('"'));
        let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        variables.extend(names.map(|(name, _)| name).filter(is_name).map(|it| format!("KPM_{it}")));
    }
    assert!(variables.contains("KPM_HOME"));
    variables.retain(|name| !name.starts_with("KPM_TEST_") && !manual.contains(name));
    assert_eq!(variables, BTreeSet::new());
}

#[test]
fn no_guide_has_commands_in_a_block_that_nothing_runs() {
    for (page, text) in
        pages().iter().filter(|(page, _)| page.parent().unwrap().ends_with("guides"))
    {
        for line in blocks(text, "text").flat_map(str::lines) {
            let is_command = ["$ ", "kpm ", "pip "].iter().any(|start| line.starts_with(start));
            assert!(!is_command, "{}: {line}", page.display());
        }
    }
}
