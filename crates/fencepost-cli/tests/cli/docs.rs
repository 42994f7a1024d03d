//! The examples in the manual.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Launch, Scratch};

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let starts = text
        .split(&format!("```{language}\n"))
        .skip(1)
        .map(String::from)
        .collect::<Vec<_>>();
    starts
        .iter()
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

/// Each shell block that is followed by its output.
pub(crate) fn examples(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let example = |rest: &str| {
        let (script, rest) = rest.split_once("```\n")?;
        let (shown, _) = rest.strip_prefix("\n```text\n")?.split_once("```")?;
        Some((script.to_owned(), shown.to_owned()))
    };
    text.split("```sh\n").skip(1).filter_map(example).collect()
}

#[test]
fn each_example_prints_what_its_page_shows() {
    for page in [
        "tutorial",
        "concepts/coming-from",
        "concepts/modes",
        "concepts/without-a-fence",
        "guides/operations",
        "reference/once",
    ] {
        let (scripts, shown): (String, String) =
            examples(&format!("docs/{page}.md")).into_iter().unzip();
        assert!(!shown.is_empty(), "{page} has no example");
        let printed = Scratch::new()
            .shell(&format!("set -e\n{scripts}"))
            .exits(0)
            .stdout;
        assert_eq!(printed, shown, "{page}");
    }
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = paths.flat_map(|path| {
        if path.is_dir() {
            pages_in(&path)
        } else {
            vec![path]
        }
    });
    pages
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .collect()
}

#[test]
fn links_lead_to_pages_and_headings_that_exist() {
    let mut broken = Vec::new();
    let top = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| root().join(name));
    for page in pages_in(&root().join("docs")).into_iter().chain(top) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            if !target.exists()
                || !(anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    fs::read_to_string(page)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}
