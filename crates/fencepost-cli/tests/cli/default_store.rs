//! Which store a command uses when no flag or variable names one.

use std::fs;
use std::process::Command;

use crate::support::{Launch, Scratch};

const EMBEDDED: &str = ".local/state/fencepost/locks.db";

/// As cron starts it: with a home, and no other variable.
fn from_cron(scratch: &Scratch, line: &str) -> Command {
    let mut command = from_shell(scratch, line);
    command.env_remove("XDG_STATE_HOME");
    command
}

fn from_shell(scratch: &Scratch, line: &str) -> Command {
    let mut command = scratch.shell(line);
    command.env_remove("FENCEPOST_STORE");
    command
}

fn configure(scratch: &Scratch, text: &str) {
    fs::create_dir_all(scratch.path(".config/fencepost")).unwrap();
    fs::write(scratch.path(".config/fencepost/config.toml"), text).unwrap();
}

#[test]
fn a_shell_and_cron_share_one_embedded_store_whoever_comes_first() {
    for [first, second] in [[from_shell, from_cron], [from_cron, from_shell]] {
        let scratch = Scratch::new();
        let _holder = first(
            &scratch,
            "fencepost run a -c '. ./lib; note held; await done'",
        )
        .start();
        scratch.awaited("held");
        second(&scratch, "fencepost run -n a -- true")
            .exits(75)
            .says(EMBEDDED);
    }
}

#[test]
fn a_store_in_the_state_folder_becomes_the_embedded_one() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("fencepost")).unwrap();
    let _holder = scratch.holder("--store sqlite:fencepost/locks.db a");
    for start in [from_shell, from_cron] {
        start(&scratch, "fencepost run -n a -- true").exits(75);
    }
}

#[test]
fn the_embedded_store_starts_again_when_the_state_folder_is_deleted() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("fencepost")).unwrap();
    scratch
        .run("--store sqlite:fencepost/locks.db a", "true")
        .exits(0);
    from_shell(&scratch, "fencepost run a -- true").exits(0);
    fs::remove_dir_all(scratch.path("fencepost")).unwrap();
    from_cron(&scratch, "fencepost run a -- true").exits(0);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_closed_config_is_an_error_and_a_read_only_home_is_passed_over() {
    let scratch = Scratch::new();
    let run = "unshare --map-user=1 fencepost run a -- true";
    let closed = format!(
        "mkdir -p .config/fencepost; chmod 0 .config; {run}; code=$?; chmod 700 .config; exit $code"
    );
    from_cron(&scratch, &closed).exits(69).says("config.toml");
    let read_only = format!("mkdir -p .local/state; mkdir -m 500 .local/state/fencepost; {run}");
    from_shell(&scratch, &read_only).exits(0);
    assert!(scratch.has("fencepost/locks.db"));
}

#[test]
fn two_embedded_stores_are_refused() {
    let scratch = Scratch::new();
    from_cron(&scratch, "fencepost run a -- true").exits(0);
    fs::create_dir(scratch.path("fencepost")).unwrap();
    scratch
        .run("--store sqlite:fencepost/locks.db a", "true")
        .exits(0);
    from_shell(&scratch, "fencepost run a -- true")
        .exits(78)
        .says("two embedded stores");
}

#[test]
fn every_answer_from_the_embedded_store_names_it() {
    let scratch = Scratch::new();
    from_cron(&scratch, "fencepost list")
        .exits(0)
        .says("embedded")
        .says(EMBEDDED);
    assert!(!scratch.has(".local"));
    assert_eq!(
        from_cron(&scratch, "fencepost run a -- true")
            .exits(0)
            .stderr,
        ""
    );
    for line in [
        "list",
        "list --json",
        "revoke a",
        "run a -- fencepost check",
    ] {
        from_cron(&scratch, &format!("fencepost {line}"))
            .exits(0)
            .says("embedded")
            .says(EMBEDDED);
    }
    from_cron(&scratch, "fencepost doctor")
        .exits(0)
        .says("embedded")
        .prints(EMBEDDED);
    assert_eq!(
        from_cron(&scratch, "fencepost list --store embedded")
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn what_reaches_other_hosts_has_no_default_store() {
    let (scratch, port) = (Scratch::new(), testkit::free_port());
    let (database, gate) = (
        format!("postgres://127.0.0.1:{port}/db"),
        format!("http://127.0.0.1:{port}"),
    );
    for line in [
        format!("run --fence {database} a -- true"),
        format!("run --fence {gate} a -- true"),
        format!("fence reset {database}"),
        "fence reset file".to_owned(),
        "advance --above 5".to_owned(),
        "once a --key k -- true".to_owned(),
    ] {
        from_cron(&scratch, &format!("fencepost {line}"))
            .exits(64)
            .says("no default store");
    }
    assert!(!scratch.has(".local"));
    let nested = format!("fencepost run a -- fencepost fence enter {database}");
    from_cron(&scratch, &nested)
        .exits(64)
        .says("no default store");
    from_cron(&scratch, "fencepost advance --above 5 --store Embedded")
        .exits(0)
        .says(EMBEDDED);
}

#[test]
fn the_config_file_names_the_store_unless_a_flag_or_variable_does() {
    let scratch = Scratch::new();
    configure(&scratch, "store = \"sqlite:~/locks.db\"\n");
    let _holder = scratch.holder("a");
    from_cron(&scratch, "fencepost run -n a -- true").exits(75);
    from_cron(&scratch, "fencepost once b --key k -- true").exits(0);
    from_cron(&scratch, "fencepost run -n --store embedded a -- true").exits(0);
    from_cron(
        &scratch,
        "FENCEPOST_STORE=embedded fencepost run -n a -- true",
    )
    .exits(0);

    configure(&scratch, "stor = \"sqlite:~/locks.db\"\n");
    from_cron(&scratch, "fencepost run -n a -- true")
        .exits(64)
        .says("config.toml, line 1");
}

#[test]
#[ignore = "needs a mount of its own"]
fn the_hosts_config_file_serves_a_user_with_no_home() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("a");
    fs::create_dir_all(scratch.path("etc/fencepost")).unwrap();
    let config = format!("store = '{}'", scratch.store);
    fs::write(scratch.path("etc/fencepost/config.toml"), config).unwrap();
    let line =
        "unshare -rm sh -c 'mount --bind etc /etc && env -u HOME fencepost run -n a -- true'";
    from_cron(&scratch, line).exits(75);
}
