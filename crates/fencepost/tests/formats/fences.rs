//! The marks of the three fences: one that token 34 has entered, and one that was then reset.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use fencepost::ErrorKind;
use fencepost::fence::{FileFence, HttpFence, Mark, PostgresFence};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use testkit::{Database, Postgres};
use tower::{Layer, ServiceExt};

use crate::fixtures::{assert_latest_schema_is_todays, recorded_and};
use crate::sequencers::{LOCK, grant};
use crate::sql::{dump, restore};

#[track_caller]
fn assert_mark(mark: Option<Mark>, token: Option<i64>) {
    let mark = mark.unwrap();
    assert_eq!((mark.lock(), mark.issuer()), (LOCK, grant(34).issuer()));
    assert_eq!(mark.token().map(|token| token.get()), token);
}

#[tokio::test]
async fn fenced_files_open() {
    let (live, source) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let enter = async |name| {
        FileFence::new(live.path().join(name))
            .enter(&grant(34))
            .await
            .unwrap()
    };
    enter("cert.pem").await.write("34").await.unwrap();
    fs::write(source.path().join("key.pem"), "34").unwrap();
    enter("tls").await.copy_from(source.path()).await.unwrap();
    enter("reset").await;
    let reset = FileFence::new(live.path().join("reset"));
    reset.reset(grant(34).issuer(), None).await.unwrap();

    for [file] in recorded_and(["files.json"], [pack(live.path())]) {
        let folder = unpack(&file);
        let fence = |name| FileFence::new(folder.path().join(name));
        let content = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!([content("cert.pem"), content("tls/key.pem")], ["34", "34"]);
        assert_mark(fence("reset").mark().await.unwrap(), None);
        for name in ["cert.pem", "tls"] {
            assert_mark(fence(name).mark().await.unwrap(), Some(34));
            let stale = fence(name).enter(&grant(33)).await;
            assert_eq!(stale.unwrap_err().kind(), ErrorKind::Stale);
        }
        let old = fence("cert.pem").resume(&grant(34)).await.unwrap();
        old.write("still 34").await.unwrap();
        let new = fence("tls").enter(&grant(35)).await.unwrap();
        new.write_dir([("key.pem", "35")]).await.unwrap();
        assert_eq!(
            [content("cert.pem"), content("tls/key.pem")],
            ["still 34", "35"]
        );
    }
}

#[tokio::test]
async fn the_state_of_an_http_fence_opens() {
    let open = async |folder: &TempDir| {
        let fence = HttpFence::open(LOCK, folder.path().join("gate.json")).await;
        fence.unwrap().bound(Duration::from_secs(1)).unwrap()
    };
    let enter = async |fence: &HttpFence, token| {
        let request = Request::post("/.fencepost/enter")
            .header("Fencepost-Sequencer", grant(token).to_string());
        let service = fence.layer(Router::<()>::new());
        service
            .oneshot(request.body(Body::empty()).unwrap())
            .await
            .unwrap()
            .status()
    };
    let live = TempDir::new().unwrap();
    let fence = open(&live).await;
    assert!(enter(&fence, 34).await.is_success());
    fence.close().await.unwrap();

    for [file] in recorded_and(["gate.json"], [pack(live.path())]) {
        let folder = unpack(&file);
        let fence = open(&folder).await;
        assert_mark(fence.mark(), Some(34));
        assert_eq!(enter(&fence, 33).await, StatusCode::PRECONDITION_FAILED);
        assert!(enter(&fence, 34).await.is_success());
        assert!(enter(&fence, 35).await.is_success());
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_fenced_database_opens() {
    let write = |token| {
        let present = format!("SELECT fencepost.present('{}')", grant(token));
        format!("{present}; UPDATE certs SET body = '{token}'")
    };
    let live = Postgres::shared().database();
    live.sql("CREATE TABLE certs (domain text PRIMARY KEY, body text); INSERT INTO certs VALUES ('é/a b')");
    let fence = PostgresFence::connect(&live.url()).await.unwrap();
    fence.install().await.unwrap();
    fence.guard("certs", "cert:{domain}").await.unwrap();
    fence.enter(&grant(34)).await.unwrap();
    live.sql(&write(34));

    let mut schemas = Vec::new();
    for [file] in recorded_and(["postgres-fence.sql"], [dump(&live, &[]).into()]) {
        let restored = restore(&file);
        schemas.push(fence_schema(&restored));
        let fence = PostgresFence::connect(&restored.url()).await.unwrap();
        assert_mark(fence.marks().await.unwrap().pop(), Some(34));
        assert_eq!(
            fence.enter(&grant(33)).await.unwrap_err().kind(),
            ErrorKind::Stale
        );
        restored.sql(&write(34));
        fence.enter(&grant(35)).await.unwrap();
        restored.sql(&write(35));
        let client = fence.client().await.unwrap();
        for statements in [&write(34), "DELETE FROM certs"] {
            let error = client.batch_execute(statements).await.unwrap_err();
            assert!(PostgresFence::refusal(&error).is_some(), "{error:?}");
        }
        assert_eq!(restored.sql("SELECT body FROM certs"), "35");
    }
    assert_latest_schema_is_todays(&schemas);
}

fn fence_schema(database: &Database) -> String {
    dump(database, &["--schema-only", "--schema=fencepost"])
}

const FORMAT_1: &str = include_str!("fixtures/1/postgres-fence.sql");

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_upgraded_fence_equals_a_new_one() {
    let databases = [restore(FORMAT_1.as_bytes()), Postgres::shared().database()];
    for database in &databases {
        let fence = PostgresFence::connect(&database.url()).await.unwrap();
        fence.install().await.unwrap();
    }
    assert_latest_schema_is_todays(&databases.each_ref().map(fence_schema));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_upgrade_keeps_marks_guards_issuers_and_rights() {
    let database = Postgres::shared().database();
    let (owner, app) = (database.role(), database.role());
    let (name, owner_name, app_name) = (database.name(), owner.name(), app.name());
    database.sql(&format!("ALTER DATABASE {name} OWNER TO {owner_name}"));
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, FORMAT_1).unwrap();
    let mut psql = Postgres::command("psql");
    psql.args(["-X", "-v", "ON_ERROR_STOP=1", "-d", &owner.url(), "-f"]);
    testkit::process::output(psql.arg(script.path()));
    database.sql(&format!(
        "GRANT USAGE ON SCHEMA fencepost TO {app_name}; GRANT ALL ON certs TO {app_name}"
    ));

    // Format 1 lets any issuer take an unused name: "YQ" is lock "a", and so on.
    let foreign = |name: &str, issuer: u8| {
        let text = format!("fp1.{name}.x.1.{issuer:032x}.{:032x}", 1);
        text.parse::<fencepost::Sequencer>().unwrap()
    };
    let fence = PostgresFence::connect(&app.url()).await.unwrap();
    fence.enter(&foreign("YQ", 2)).await.unwrap();
    fence.install().await.unwrap();
    let advice = format!("run `fencepost fence install URL` as role {owner_name}");
    assert!(fence.warnings().await.unwrap()[0].ends_with(&advice));

    let marks = fence.marks().await.unwrap();
    let guards = database.sql("SELECT guarded, template, issuer FROM fencepost.guards");
    let client = fence.client().await.unwrap();
    let write = |token| {
        let present = format!("SELECT fencepost.present('{}')", grant(token));
        format!("{present}; UPDATE certs SET body = '{token}'")
    };
    let under_way = format!("BEGIN; {}", write(34));
    client.batch_execute(&under_way).await.unwrap();

    let superuser = PostgresFence::connect(&database.url()).await.unwrap();
    superuser.install().await.unwrap();

    let rest = format!("{}; COMMIT", write(34));
    client.batch_execute(&rest).await.unwrap();
    assert_eq!(fence.warnings().await.unwrap(), [""; 0]);
    assert_eq!(fence.marks().await.unwrap(), marks);
    assert_eq!(
        database.sql("SELECT guarded, template, issuer FROM fencepost.guards"),
        guards
    );
    fence.enter(&grant(35)).await.unwrap();
    client.batch_execute(&write(35)).await.unwrap();
    for statements in [&write(34), "DELETE FROM certs"] {
        let error = client.batch_execute(statements).await.unwrap_err();
        assert!(PostgresFence::refusal(&error).is_some(), "{error:?}");
    }
    fence.enter(&foreign("Yg", 2)).await.unwrap();
    let third = fence.enter(&foreign("Yw", 3)).await;
    assert_eq!(third.unwrap_err().kind(), ErrorKind::Refused);

    // What a client of format 1 sends for a reset.
    let issuer = grant(35).issuer();
    database.sql(&format!(
        "SET ROLE {owner_name}; SELECT fencepost._require_version(1);
         SELECT fencepost._reset('{issuer}', NULL)"
    ));
    let second = fence.enter(&foreign("Yw", 2)).await;
    assert_eq!(second.unwrap_err().kind(), ErrorKind::Refused);
}

/// A tree is kept as one file, since git keeps no empty folder, and a mark is one.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Node {
    Folder,
    File(String),
    Link(PathBuf),
}

fn pack(root: &Path) -> Vec<u8> {
    let (mut nodes, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let node = match fs::read_link(&path) {
                Ok(target) => Node::Link(target),
                Err(_) if path.is_dir() => {
                    folders.push(path.clone());
                    Node::Folder
                }
                Err(_) => Node::File(fs::read_to_string(&path).unwrap()),
            };
            nodes.insert(path.strip_prefix(root).unwrap().to_owned(), node);
        }
    }
    (serde_json::to_string_pretty(&nodes).unwrap() + "\n").into()
}

fn unpack(file: &[u8]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (path, node) in serde_json::from_slice::<BTreeMap<PathBuf, Node>>(file).unwrap() {
        let path = root.path().join(path);
        match node {
            Node::Folder => fs::create_dir(path).unwrap(),
            Node::File(content) => fs::write(path, content).unwrap(),
            Node::Link(target) => std::os::unix::fs::symlink(target, path).unwrap(),
        }
    }
    root
}
