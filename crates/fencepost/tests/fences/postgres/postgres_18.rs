//! What only newer servers have: virtual columns and `transaction_timeout`.

use std::env;
use std::process::Command;
use std::sync::OnceLock;

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;
use testkit::process::{Scratch, Server, output};

use crate::postgres::support::*;

fn start_server() -> Server {
    let cache =
        env::var("XDG_CACHE_HOME").unwrap_or_else(|_| env::var("HOME").unwrap() + "/.cache");
    let installed = cache + "/fencepost/postgres-18";
    let is_there = std::fs::exists(&installed).unwrap();
    assert!(is_there, "{installed} is missing: run scripts/test");

    // Under root the server runs as nobody, who cannot read root's home. So it runs from a copy,
    // in which the compiled-in prefix is replaced by one of the same length.
    let folder = Scratch::unprivileged("pg");
    let copy = format!("{}/18", folder.path().display());
    assert!(copy.len() <= installed.len(), "{copy} is too long");
    let relocate = format!("s|{installed}|{copy:/<0$}|g", installed.len());
    let [initdb, postgres] = ["initdb", "postgres"].map(|name| format!("{copy}/bin/{name}"));
    output(Command::new("cp").args(["-a", &installed, &copy]));
    let mut sed = Command::new("sed");
    output(
        sed.env("LC_ALL", "C")
            .args(["-i", &relocate, &initdb, &postgres]),
    );

    let options = "-D data -U postgres -E UTF8 --no-locale --no-sync";
    folder.run(Command::new(initdb).args(options.split(' ')));
    let settings = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\n\
        dynamic_shared_memory_type = mmap\nfsync = off\n";
    folder.write("data/postgresql.conf", settings);
    let command = |_: &Scratch, port: u16| {
        let mut command = Command::new(&postgres);
        command.args(["-D", "data", "-p", &port.to_string()]);
        command
    };
    let server = Server::start_until(folder, command, |server| {
        server.log().contains("ready to accept")
    });
    // A killed server would leave its System V segment behind.
    let pid_file = std::fs::read_to_string(server.folder().path().join("data/postmaster.pid"));
    let segment = pid_file.unwrap().lines().nth(6).unwrap().to_owned();
    output(Command::new("ipcrm").args(["-m", segment.split_whitespace().nth(1).unwrap()]));
    server
}

/// The URL of a new database.
async fn database(name: &str) -> String {
    static SERVER: OnceLock<Server> = OnceLock::new();
    let port = SERVER.get_or_init(start_server).port();
    let url = |name| format!("postgres://postgres@127.0.0.1:{port}/{name}");
    let create = format!("CREATE DATABASE {name}");
    assert_eq!(outcome(&connect(&url("postgres")).await, &create).await, OK);
    url(name)
}

#[tokio::test]
#[ignore = "needs Postgres 18"]
async fn a_virtual_column_is_refused_as_a_key_and_a_stored_one_works() {
    let url = database("generated").await;
    let client = connect(&url).await;
    let table = "CREATE TABLE t (k text, virtual text GENERATED ALWAYS AS (lower(k)),
        stored text GENERATED ALWAYS AS (lower(k)) STORED)";
    assert_eq!(outcome(&client, table).await, OK);
    let fence = PostgresFence::connect(&url).await.unwrap();
    let error = fence.guard("t", "{virtual}").await.unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, "virtual generated column");

    fence.guard("t", "{stored}").await.unwrap();
    let holder = grant("a", 1);
    fence.enter(&holder).await.unwrap();
    let insert = |key| format!("{} INSERT INTO t VALUES ('{key}')", present(&holder));
    assert_eq!(outcome(&client, &insert("A")).await, OK);
    assert_eq!(outcome(&client, &insert("B")).await, REFUSED);
}

#[tokio::test]
#[ignore = "needs Postgres 18"]
async fn a_short_transaction_timeout_does_not_cut_a_wait_short() {
    let url = database("timeouts").await;
    let short = format!("{url}?options=-ctransaction_timeout%3D2s");
    let installer = PostgresFence::connect(&url).await.unwrap();
    installer.install().await.unwrap();
    let paused = connect(&url).await;
    let mut holding = String::from("BEGIN;");
    for holder in ["library", "sql", "reset"].map(|lock| grant(lock, 1)) {
        installer.enter(&holder).await.unwrap();
        holding += &present(&holder);
    }
    assert_eq!(outcome(&paused, &holding).await, OK);

    let fence = PostgresFence::connect(&short).await.unwrap();
    let error = fence.forget("reset").await.unwrap_err();
    assert_error(&error, ErrorKind::Unreachable, "blocked by backend");

    let client = connect(&short).await;
    let (by_library, by_sql) = (grant("library", 2), enter(&grant("sql", 2)));
    let by_sql = format!("BEGIN; {by_sql}");
    let (entered, outcome) = tokio::join!(fence.enter(&by_library), outcome(&client, &by_sql));
    entered.unwrap();
    assert_eq!(outcome, OK);
    let restored = client.query_one("SHOW transaction_timeout", &[]).await;
    assert_eq!(restored.unwrap().get::<_, &str>(0), "2s");
}
