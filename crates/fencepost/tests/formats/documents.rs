//! MySQL's rows, Kubernetes's Leases and S3's objects. Putting one back starts its lease afresh.

use std::collections::BTreeMap;

use fencepost::Store;
use serde::Serialize;
use serde_json::{Value, json};
use testkit::kubernetes::Kubernetes;
use testkit::mysql::{Flavor, Mysql};
use testkit::s3::S3;
use testkit::unique;

use crate::fixtures::{assert_latest_schema_is_todays, recorded_and, text};
use crate::scene::{self, Scene};

async fn set(url: &str) -> Scene {
    let store = Store::open(url).await.unwrap();
    // Each lock counts its own tokens here, and the scene wants the pool's to be the highest.
    store
        .advance("1000000000000".parse().unwrap())
        .await
        .unwrap();
    for _ in 0..2 {
        store
            .lock("pool")
            .acquire()
            .await
            .unwrap()
            .release()
            .await
            .unwrap();
    }
    scene::set_with_tokens(&store).await
}

async fn verify(url: &str, holder: &[u8]) {
    let (store, holder) = (Store::open(url).await.unwrap(), scene::holder(holder));
    assert!(store.is_held(&holder).await.unwrap());
    scene::verify_with_tokens(&store, &holder).await;
}

fn pretty(value: &impl Serialize) -> Vec<u8> {
    (serde_json::to_string_pretty(value).unwrap() + "\n").into()
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_mysql_store_opens() {
    let server = Mysql::shared(Flavor::Mysql);
    let live = server.database();
    let scene = set(&live.url()).await;
    let show = "SHOW CREATE TABLE fencepost_documents";
    let table = live.sql(show);
    let rows = live.sql(
        "SELECT CONCAT('INSERT INTO fencepost_documents VALUES (', QUOTE(id), ', ', QUOTE(version),
            ', UNIX_TIMESTAMP() * 1000000, ', QUOTE(body), ');') FROM fencepost_documents",
    );
    let dump = format!("{};\n{rows}\n", table.split_once('\t').unwrap().1);

    let mut schemas = Vec::new();
    let today = [dump.into(), scene.holder.clone()];
    for [file, holder] in recorded_and(["mysql.sql", "mysql.holder"], today) {
        let restored = server.database();
        restored.sql(text(&file));
        schemas.push(restored.sql(show));
        verify(&restored.url(), &holder).await;
    }
    assert_latest_schema_is_todays(&schemas);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_kubernetes_store_opens() {
    let cluster = Kubernetes::shared();
    let live = cluster.namespace();
    let scene = set(&cluster.url(&live)).await;
    let list = cluster.request("GET", &Kubernetes::leases(&live), "");
    let list: Value = serde_json::from_str(&list).unwrap();
    let leases = list["items"].as_array().unwrap().iter().map(|lease| {
        let kept =
            ["name", "labels", "annotations"].map(|field| (field, &lease["metadata"][field]));
        json!({ "metadata": BTreeMap::from(kept), "spec": lease["spec"] })
    });

    let today = [pretty(&Vec::from_iter(leases)), scene.holder.clone()];
    for [file, holder] in recorded_and(["kubernetes.json", "kubernetes.holder"], today) {
        let restored = cluster.namespace();
        for lease in serde_json::from_slice::<Vec<Value>>(&file).unwrap() {
            cluster.request("POST", &Kubernetes::leases(&restored), &lease.to_string());
        }
        verify(&cluster.url(&restored), &holder).await;
    }
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn an_s3_store_opens() {
    let (server, live) = (S3::shared(), unique("live"));
    let scene = set(&server.url_via(server.port(), &live)).await;
    let keys = server.keys(&format!("{live}/"));
    let names = keys.iter().map(|key| &key[live.len() + 1..]);
    let objects = BTreeMap::from_iter(names.zip(server.get(&keys)));

    let today = [pretty(&objects), scene.holder.clone()];
    for [file, holder] in recorded_and(["s3.json", "s3.holder"], today) {
        let restored = unique("restored");
        for (name, body) in serde_json::from_slice::<BTreeMap<String, String>>(&file).unwrap() {
            server.put(&format!("{}/{restored}/{name}", S3::BUCKET), &body);
        }
        verify(&server.url_via(server.port(), &restored), &holder).await;
    }
}
