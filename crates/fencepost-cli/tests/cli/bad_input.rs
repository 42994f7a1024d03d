//! Mistakes and outages get a clear error, and lose nothing.

use std::net::TcpListener;

use testkit::{Postgres, SmallDisk, free_port};

use crate::support::{Launch, Scratch};

#[test]
fn bad_flags_exit_64_without_waiting_for_the_lock() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("a");
    let mistakes = [
        ("--frobnicate", "--frobnicate"),
        ("--ttl soon", "500ms"),
        ("--ttl -1", "duration"),
        ("--ttl 0", "100ms"),
        ("--ttl 2d", "24h"),
        ("-w 1x", "500ms"),
        ("-n -w 1", "cannot be used"),
        ("-s -x", "cannot be used"),
        ("-E 256", "256"),
        ("--permits 0", "from 1"),
        ("--lock-delay 61", "60s"),
        ("--ttl 10 --kill-after 6", "--ttl 12s"),
        ("--for speed", "efficiency"),
        ("--for efficiency --fence f", "token"),
        ("-s --fence f", "exclusive"),
        ("--fence ftp://127.0.0.1/f", "ftp"),
        ("--store oracle://127.0.0.1/db", "oracle"),
        ("--store locks.db", "no scheme"),
        ("-c true", "cannot be used"),
    ];
    for (flags, cause) in mistakes {
        scratch
            .run(&format!("{flags} a"), "true")
            .exits(64)
            .says(cause);
    }
    scratch
        .run("--fence missing/f a", "true")
        .exits(69)
        .says("missing");
}

#[test]
fn incomplete_commands_exit_64() {
    let scratch = Scratch::new();
    let mistakes = [
        ("", "Usage"),
        ("frobnicate", "frobnicate"),
        ("run a", "no command"),
        ("run -- echo a", "LOCK"),
        ("run a echo", "after `--`"),
        ("advance", "--above"),
        ("advance --above 0", "not a token"),
        ("advance --above 9223372036854775808", "not a token"),
        ("fence install cert.pem", "Postgres, MySQL or SQLite URL"),
        ("check", "FENCEPOST_SEQUENCER"),
        ("write f", "FENCEPOST_SEQUENCER"),
        ("fence enter f", "FENCEPOST_SEQUENCER"),
        ("check 33", "bare token"),
    ];
    for (arguments, cause) in mistakes {
        scratch.fencepost(arguments).exits(64).says(cause);
    }
    scratch
        .fencepost("write f")
        .env("FENCEPOST_SEQUENCER", "fp1.x")
        .exits(64)
        .says("malformed");
}

#[test]
fn bad_names_exit_64() {
    let scratch = Scratch::new();
    for (name, cause) in [
        ("", "empty"),
        ("a\u{1b}[2J", "control"),
        (&"n".repeat(513), "too long"),
    ] {
        let ended = scratch
            .fencepost("run")
            .args([name, "--", "true"])
            .exits(64)
            .says(cause);
        assert!(!ended.stderr.contains('\u{1b}'));
    }
}

#[test]
fn an_empty_store_variable_does_not_fall_back() {
    let scratch = Scratch::on(String::new());
    scratch
        .run("a", "true")
        .exits(64)
        .says("FENCEPOST_STORE is empty");
    assert!(!scratch.has("fencepost"));
    scratch.run("--store sqlite:x.db a", "true").exits(0);
}

#[test]
fn a_file_that_is_no_store_is_unfit_and_unharmed() {
    let scratch = Scratch::new();
    let before = scratch.read("lib");
    scratch.run("--store sqlite:lib a", "true").exits(78);
    assert_eq!(scratch.read("lib"), before);
}

#[test]
fn an_unreachable_store_or_fence_exits_69_and_is_named() {
    let scratch = Scratch::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut runs = Vec::new();
    for port in [free_port(), silent.local_addr().unwrap().port()] {
        for flag in ["--store", "--fence"] {
            let arguments = format!("{flag} postgres://snip@127.0.0.1:{port}/db a");
            runs.push((scratch.run(&arguments, "true").start(), port));
        }
    }
    for (run, port) in runs {
        run.exits(69).says(&format!("127.0.0.1:{port}"));
    }
}

#[test]
fn passwords_are_never_printed() {
    let url = format!("postgres://snip:hunter2@127.0.0.1:{}/db", free_port());
    let scratch = Scratch::on(url.clone());
    let attempts = [
        "--help",
        "run --help",
        "list",
        "drill",
        "URL",
        "list a URL",
        "list --stor=URL",
        "list --json=URL",
        "list --store xURL",
        "list --store URL?sslmode=what",
        "run --ttl URL a -- true",
        "run -wURL a -- true",
        "run -nwURL a -- true",
        "run --store sqlite:x.db --fence URL a -- true",
        "run --fence xURL a -- true",
        "run --fence snip:hunter2@127.0.0.1/db a -- true",
        "drill --store sqlite:x.db --fence URL",
        "advance --above URL",
        "check URL",
        "write URL",
        "fence show URL",
        "fence guard URL t --lock a",
    ];
    for arguments in attempts {
        let output = scratch
            .fencepost(&arguments.replace("URL", &url))
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !printed.is_empty() && !printed.contains("hunter2"),
            "{arguments}: {printed}"
        );
    }
}

#[test]
#[ignore = "needs Postgres"]
fn a_wrong_password_is_named_and_not_shown() {
    let postgres = Postgres::shared();
    let database = postgres.database();
    let (role, port) = (database.role(), postgres.port());
    let scratch = Scratch::on(format!(
        "postgres://{}:hunter2@127.0.0.1:{port}/{}",
        role.name(),
        database.name()
    ));
    let ended = scratch.run("-n a", "true").exits(69).says("password");
    assert!(!ended.stderr.contains("hunter2"));
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_full_or_read_only_disk_is_named_and_loses_nothing() {
    let Some(disk) = SmallDisk::mount(1 << 20) else {
        return;
    };
    let (scratch, folder) = (Scratch::new(), disk.path().display());
    let fenced = format!("--fence {folder}/cert a");
    let write = |source: &str| {
        scratch.run(
            &fenced,
            &format!("{source} | fencepost write {folder}/cert"),
        )
    };
    let on_disk = format!("--store sqlite:{folder}/locks.db a");
    write("echo whole").exits(0);

    write("head -c 2000000 /dev/zero")
        .exits(69)
        .says("No space");
    disk.fill();
    scratch.run(&on_disk, "touch ran").exits(69);
    disk.free();
    disk.set_read_only(true);
    write("echo other").exits(69).says("Read-only");
    scratch.run(&on_disk, "touch ran").exits(69);

    assert!(!scratch.has("ran"));
    assert_eq!(std::fs::read(disk.path().join("cert")).unwrap(), b"whole\n");
    disk.set_read_only(false);
    scratch.run(&on_disk, "true").exits(0);
}
