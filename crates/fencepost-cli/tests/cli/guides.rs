//! The guides to leaders, sets, pipelines, services and uninstalling.

use std::fs;

use rustix::process::Signal;
use testkit::Postgres;
use testkit::etcd::Etcd;
use testkit::redis::Redis;
use testkit::zookeeper::Zookeeper;

use crate::docs::{blocks, examples};
use crate::support::{Launch, Scratch};

/// Each example prints what its page shows, or is refused for something that the store `lacks`.
fn work_or_are_refused(scratch: &Scratch, lacks: &[&str]) {
    for page in ["guides/leader", "guides/ci-pipeline", "reference/cli"] {
        let examples = examples(&format!("docs/{page}.md"));
        assert!(!examples.is_empty(), "{page} has no example");
        for (mut script, shown) in examples {
            let refusal = match (script.contains("--fence"), script.contains("acquire")) {
                (true, _) if lacks.contains(&"tokens") => Some("issues no tokens"),
                (_, true) if lacks.contains(&"detached") => Some("cannot detach a grant"),
                _ => None,
            };
            if lacks.contains(&"tokens") && refusal.is_none() {
                for command in ["fencepost run", "fencepost acquire"] {
                    script = script.replace(command, &format!("{command} --for efficiency"));
                }
            }
            let mut shell = scratch.shell(&format!("set -e\n{script}"));
            match refusal {
                Some(reason) => drop(shell.exits(78).says(reason)),
                None => assert_eq!(shell.exits(0).stdout, shown, "{script}"),
            }
        }
    }
    scratch.await_contenders(0);
    let report = scratch.fencepost("doctor --json --for efficiency").exits(0);
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    for name in ["tokens", "queue", "modes", "detached"] {
        assert_eq!(
            report["capabilities"][name],
            !lacks.contains(&name),
            "{name}"
        );
    }
}

#[test]
fn on_sqlite() {
    work_or_are_refused(&Scratch::new(), &[]);
}

#[test]
#[ignore = "needs Postgres"]
fn on_postgres() {
    work_or_are_refused(&Scratch::on(Postgres::shared().database().url()), &[]);
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    work_or_are_refused(&Scratch::on(Etcd::shared().url()), &[]);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn on_zookeeper() {
    let scratch = Scratch::on(Zookeeper::shared().url());
    work_or_are_refused(&scratch, &["detached"]);
    let doctor = scratch.fencepost("doctor").exits(0);
    doctor.prints("cannot   keep a grant from `acquire` until `release`: ");
}

#[test]
#[ignore = "needs Redis"]
fn on_redis() {
    let scratch = Scratch::on(Redis::shared().url());
    work_or_are_refused(&scratch, &["tokens", "queue", "modes"]);
    scratch
        .run("--for efficiency a", "fencepost revoke a --token 1")
        .exits(78);
}

#[test]
fn the_workflow_holds_the_lock_from_its_first_step_to_its_last() {
    let scratch = Scratch::new();
    let programs = "echo 'fencepost check && fencepost leader deploy' | tee migrate > deploy; chmod +x migrate deploy";
    scratch.shell(programs).exits(0);
    scratch.touch("env");
    let workflow = blocks("docs/guides/ci-pipeline.md", "yaml").concat();
    let mut printed = String::new();
    for (_, step) in workflow
        .lines()
        .filter_map(|line| line.split_once(" run: "))
    {
        let file = scratch.read("env");
        let variables = file.lines().filter_map(|line| line.split_once('='));
        let given = [("GITHUB_ENV", "env"), ("GITHUB_RUN_ID", "41")];
        printed += &scratch
            .shell(step)
            .envs(variables)
            .envs(given)
            .exits(0)
            .stdout;
    }
    assert_eq!(printed, "run 41\nrun 41\n");
    assert!(scratch.contenders().is_empty());
}

#[test]
fn the_unit_s_command_hands_over_only_once_the_program_has_ended() {
    let scratch = Scratch::new();
    let program = ". ./lib; trap 'touch stopping; await done; echo $HOST stops >> log; exit' TERM
        echo $HOST starts >> log; touch $HOST; await never";
    fs::write(scratch.path("indexer"), program).unwrap();
    let unit = blocks("docs/guides/systemd.md", "ini").concat();
    let line = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/"));
    let line = line
        .unwrap()
        .replace("/usr/local/bin/", "sh ")
        .replace("%H", "$HOST");
    let start = |host| {
        scratch
            .shell(&format!("exec {line}"))
            .env("HOST", host)
            .start()
    };

    let leader = start("web1");
    scratch.awaited("web1");
    let _standby = start("web2");
    scratch.await_contenders(2);
    leader.signal(Signal::TERM);
    scratch.awaited("stopping");
    scratch
        .fencepost("leader indexer")
        .exits(0)
        .prints("web1:8080");
    scratch.touch("done");
    scratch.awaited("web2");
    assert_eq!(scratch.read("log"), "web1 starts\nweb1 stops\nweb2 starts");
}

#[test]
#[ignore = "needs Postgres"]
fn uninstalling_keeps_the_data_and_leaves_nothing_else() {
    let (page, database) = ("docs/guides/uninstall.md", Postgres::shared().database());
    let (scratch, url) = (Scratch::on(database.url()), database.url());
    database.sql("CREATE TABLE certs (pem text)");
    scratch
        .fencepost(&format!("fence guard {url} certs --lock a"))
        .exits(0);
    let writes = format!(
        "mkdir new && echo key > new/key && fencepost write tls --from new &&
        fencepost write cert.pem -- echo cert && psql {url} -c 'INSERT INTO certs VALUES (1)'"
    );
    let fences = format!("--fence cert.pem --fence tls --fence {url} a");
    scratch.run(&fences, &writes).exits(0);

    database.sql(&blocks(page, "sql").concat());
    database.sql("DROP SCHEMA fencepost_store CASCADE; INSERT INTO certs VALUES (2)");
    scratch
        .shell(&format!("set -e\n{}", blocks(page, "sh").concat()))
        .exits(0);
    assert_eq!(database.sql("SELECT count(*) FROM certs"), "2");
    let left = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'fencepost%'
        UNION SELECT evtname FROM pg_event_trigger UNION SELECT tgname FROM pg_trigger";
    assert_eq!(database.sql(left), "");
    assert_eq!(
        [scratch.read("cert.pem"), scratch.read("tls/key")],
        ["cert", "key"]
    );
    assert_eq!(
        scratch.shell("find . -name '*fencepost*'").exits(0).stdout,
        ""
    );
}
