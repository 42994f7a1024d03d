//! `write`: what it publishes, what it refuses, and that it leaves nothing behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Signal, kill_process};
use testkit::wait_until;

use crate::support::{Ended, Launch, Running, Scratch, is_alive};

/// A folder in which the file `f` holds "old".
fn with_old_file() -> Scratch {
    let scratch = Scratch::new();
    fs::write(scratch.path("f"), "old").unwrap();
    scratch
}

fn start(scratch: &Scratch, script: &str) -> Running {
    scratch.run("--fence f a", script).start()
}

/// The sizes of the files that are staged for `f`.
fn staged(scratch: &Scratch) -> Vec<u64> {
    let marks = fs::read_dir(scratch.path(".f.fencepost/mark")).unwrap();
    let entries = marks.flat_map(|mark| fs::read_dir(mark.unwrap().path()).unwrap());
    entries
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .collect()
}

#[track_caller]
fn changes_nothing(scratch: &Scratch, running: Running, code: i32) -> Ended {
    let ended = running.exits(code);
    assert_eq!((scratch.read("f"), staged(scratch)), ("old".into(), vec![]));
    ended
}

#[test]
fn empty_input_is_refused_unless_it_is_allowed() {
    for script in [
        "false | fencepost write f FLAG",
        "false | fencepost write f FLAG --from -",
        "false | fencepost write f FLAG --from /dev/stdin",
        "fencepost write f FLAG < /dev/null",
        "fencepost write f FLAG -- sh -c 'false | cat'",
    ] {
        let scratch = with_old_file();
        let refused = start(&scratch, &script.replace("FLAG", ""));
        changes_nothing(&scratch, refused, 65).says("--allow-empty");
        start(&scratch, &script.replace("FLAG", "--allow-empty")).exits(0);
        assert_eq!(scratch.read("f"), "", "{script}");
    }
}

#[test]
fn an_empty_regular_file_is_written() {
    for source in ["< empty", "--from empty"] {
        let scratch = with_old_file();
        scratch.touch("empty");
        start(&scratch, &format!("fencepost write f {source}")).exits(0);
        assert_eq!(scratch.read("f"), "");
    }
}

#[test]
fn a_commands_output_is_published_only_if_it_exits_0() {
    let scratch = with_old_file();
    for (command, code, words) in [
        ("sh -c 'echo half; exit 3'", 3, "exited with code 3"),
        (
            "sh -c 'echo half; exec >&-; sleep 0.2; exit 4'",
            4,
            "code 4",
        ),
        (
            "sh -c '. ./lib; echo half; await never & exit 5'",
            5,
            "code 5",
        ),
        ("sh -c 'echo half; kill -KILL $$'", 137, "signal 9"),
        ("./missing", 127, "cannot run ./missing"),
        ("./lib", 126, "cannot run ./lib"),
        ("'echo new'", 127, "sh -c"),
    ] {
        let failing = start(&scratch, &format!("fencepost write f -- {command}"));
        changes_nothing(&scratch, failing, code).says(words);
    }
    let script = "echo in | fencepost write f -- sh -c 'cat; echo out; echo note >&2'";
    start(&scratch, script).exits(0).says("note");
    assert_eq!(scratch.read("f"), "in\nout");
}

#[test]
fn output_is_staged_as_it_comes_in_constant_memory() {
    const BYTES: u64 = 96 << 20;
    let scratch = with_old_file();
    let command = format!(
        ". ./lib; head -c {BYTES} /dev/zero; note peak \"$(grep RssAnon /proc/$PPID/status)\"; await go"
    );
    let writing = start(&scratch, &format!("fencepost write f -- sh -c '{command}'"));
    let peak = scratch.awaited("peak");
    let kilobytes: u64 = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kilobytes << 10 < BYTES / 3, "{peak}");
    assert!(staged(&scratch)[0] > BYTES / 2);
    assert_eq!(scratch.read("f"), "old");
    scratch.touch("go");
    writing.exits(0);
    assert_eq!(fs::metadata(scratch.path("f")).unwrap().len(), BYTES);
}

#[test]
fn a_signal_reaches_the_command_and_cancels_the_write_even_if_that_exits_0() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let scratch = with_old_file();
        let command = ". ./lib; trap \"touch told; exit 0\" TERM INT HUP
            echo half; note command $$; note writer $PPID; await never";
        let writing = start(
            &scratch,
            &format!("exec fencepost write f -- sh -c '{command}'"),
        );
        kill_process(scratch.awaited_pid("writer"), signal).unwrap();
        changes_nothing(&scratch, writing, 128 + signal.as_raw());
        assert!(scratch.has("told") && !is_alive(scratch.awaited_pid("command")));
    }
}

#[test]
fn a_signal_cancels_a_write_from_a_pipe() {
    let scratch = with_old_file();
    let script =
        "mkfifo pipe; exec 3<>pipe; echo half >&3; note writer $$; exec fencepost write f <&3";
    let writing = start(&scratch, script);
    let writer = scratch.awaited_pid("writer");
    wait_until("the write is staged", || !staged(&scratch).is_empty());
    kill_process(writer, Signal::TERM).unwrap();
    changes_nothing(&scratch, writing, 143);
}

#[test]
fn a_stale_holder_publishes_nothing_and_starts_no_command() {
    let scratch = with_old_file();
    start(&scratch, "note old $FENCEPOST_SEQUENCER").exits(0);
    let write = |command: &str| {
        let mut write = scratch.shell(&format!("fencepost write f -- sh -c '{command}'"));
        write
            .env("FENCEPOST_SEQUENCER", scratch.read("old"))
            .start()
    };
    let overtaken = write("fencepost run --fence f a -- true; echo stale");
    changes_nothing(&scratch, overtaken, 77).says("is stale");
    changes_nothing(&scratch, write("touch ran"), 77).says("is stale");
    assert!(!scratch.has("ran"));
}

#[test]
fn a_write_that_fails_stops_its_command() {
    let scratch = Scratch::new();
    let script = "mkdir f; fencepost write f -- sh -c '. ./lib; await never'";
    start(&scratch, script).exits(64).says("is a directory");
}

#[test]
fn a_new_file_is_private_unless_a_mode_is_given() {
    let scratch = Scratch::new();
    let mode_after = |script: &str, names: &[&str]| -> Vec<u32> {
        scratch.run("--fence f --fence d a", script).exits(0);
        let metadata = names
            .iter()
            .map(|name| fs::metadata(scratch.path(name)).unwrap());
        metadata
            .map(|found| found.permissions().mode() & 0o7777)
            .collect()
    };
    for (script, mode) in [
        ("umask 0; fencepost write f -- echo 1", 0o600),
        ("umask 77; fencepost write f --mode 644 -- echo 2", 0o644),
        ("fencepost write f -- echo 3", 0o644),
        ("rm f; fencepost write f --mode 0440 --from lib", 0o440),
    ] {
        assert_eq!(mode_after(script, &["f"]), [mode], "{script}");
    }
    let directory = "umask 77; mkdir new; touch new/key; fencepost write d --mode 640 --from new";
    assert_eq!(mode_after(directory, &["d", "d/key"]), [0o750, 0o640]);

    for mode in ["888", "4755", "u+r", "6"] {
        let mut write = scratch.fencepost(&format!("write f --mode {mode}"));
        write.exits(64).says("octal");
    }
}

#[test]
fn the_manuals_examples_work() {
    let scratch = Scratch::new();
    let renew = "#!/bin/sh\n[ $# = 0 ] && exec echo single\ncd $2; echo cert > cert.pem; echo key > key.pem";
    fs::write(scratch.path("renew.txt"), renew).unwrap();
    let examples = crate::docs::blocks("docs/fences/file.md", "sh").concat();
    let script = format!("set -e; install renew.txt renew\n{examples}");
    assert_eq!(scratch.shell(&script).exits(0).stdout, "cert\nkey\n");
    assert_eq!(scratch.read("cert.pem"), "single");
}
