//! Flags and JSON fields stay for good, so each change to them must show in a checked-in file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use serde_json::Value;

use crate::gate::harness::{Gate, MockServer};
use crate::support::{Launch, Scratch};

const RENEW: &str = "FENCEPOST_RENEW_SNAPSHOTS";

#[track_caller]
fn assert_snapshot(name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cli/snapshots")
        .join(name);
    if env::var_os(RENEW).is_some() {
        fs::write(&path, actual).unwrap();
    }
    let kept = fs::read_to_string(&path).unwrap();
    let difference = kept
        .lines()
        .zip(actual.lines())
        .find(|(old, new)| old != new);
    assert!(
        kept == actual,
        "{name} is out of date; (kept, actual) first differ in {difference:#?}\n\
         If nothing was removed or changed in meaning, renew it and read the diff:\n\
         {RENEW}=1 cargo test --workspace --test cli snapshots"
    );
}

/// Each command's words and its `--help`. With no terminal and no variables, the width is fixed.
pub(crate) fn all_help(scratch: &Scratch) -> BTreeMap<String, String> {
    let (mut found, mut unread) = (BTreeMap::new(), vec![String::new()]);
    while let Some(words) = unread.pop() {
        let help = scratch
            .fencepost(&format!("{words} --help"))
            .exits(0)
            .stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        unread.extend(names.map(|name| format!("{words} {name}")));
        found.insert(format!("fencepost{words}"), help);
    }
    found
}

#[test]
fn the_help_of_every_command_is_as_checked_in() {
    let pages = all_help(&Scratch::new()).into_iter();
    let pages = pages.map(|(command, help)| format!("$ {command} --help\n{help}"));
    assert_snapshot("help.txt", &Vec::from_iter(pages).join("\n"));
}

/// The types that each field was seen to have, but for null.
#[derive(Default)]
struct Fields(BTreeMap<String, BTreeSet<&'static str>>);

impl Fields {
    fn note(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Array(items) => {
                return items
                    .iter()
                    .for_each(|item| self.note(&format!("{path}[]"), item));
            }
            Value::Object(fields) => {
                return fields
                    .iter()
                    .for_each(|(name, field)| self.note(&format!("{path}.{name}"), field));
            }
            Value::Null => None,
            Value::Bool(_) => Some("boolean"),
            Value::Number(_) => Some("number"),
            Value::String(_) => Some("string"),
        };
        self.0.entry(path.to_owned()).or_default().extend(kind);
    }

    fn read(&mut self, source: &str, json: &str) {
        self.note(&format!("{source}: "), &serde_json::from_str(json).unwrap());
    }
}

#[test]
#[ignore = "needs sqlite3"]
fn the_json_fields_are_as_checked_in() {
    let (scratch, mut fields) = (Scratch::new(), Fields::default());
    let _holders =
        ["--permits 2 a", "--lock-delay 60 b", "f --value v"].map(|flags| scratch.holder(flags));
    let script = "fencepost run --fence file c -- true
        fencepost once d --key k -- true
        fencepost once e --every day -- true
        sqlite3 app.db 'CREATE TABLE t (n)' && fencepost fence guard sqlite:app.db t --lock t
        fencepost revoke b";
    scratch.shell(&format!("set -e\n{script}")).exits(0);
    for (command, arguments, code) in [
        ("list", "", 0),
        ("leader", "f", 0),
        ("fence show", "file", 0),
        ("job show", "d", 0),
        ("job show", "e", 0),
        ("job list", "", 0),
        ("job history", "d", 0),
        ("job history", "e", 0),
        ("fence list", "sqlite:app.db", 0),
        ("doctor", "", 0),
        ("doctor", "--store sqlite:lib", 78),
    ] {
        let mut command_line = scratch.fencepost(&format!("{command} --json {arguments}"));
        fields.read(command, &command_line.exits(code).stdout);
    }

    let upstream = MockServer::new();
    let gate = Gate::start(&scratch, &upstream.url(), "");
    for (source, token, line) in [
        ("gate's mark", 2, "POST /.fencepost/enter"),
        ("gate's mark", 2, "GET /.fencepost/mark"),
        ("gate's refusal", 1, "POST /.fencepost/enter"),
    ] {
        let response = gate.ask(token, line);
        fields.read(source, response.split_once("\r\n\r\n").unwrap().1);
    }

    let line = |(path, kinds): (String, BTreeSet<&str>)| {
        assert_eq!(kinds.len(), 1, "{path} is {kinds:?}");
        format!("{path} {}\n", String::from_iter(kinds))
    };
    assert_snapshot(
        "json.txt",
        &String::from_iter(fields.0.into_iter().map(line)),
    );
}
