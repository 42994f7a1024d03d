//! What ordinary readers of a fenced object see.

use fencepost::ErrorKind::{InvalidInput, Io, Stale};
use fencepost::fence;
use testkit::process::output;
use testkit::s3::S3;
use tokio::io::AsyncReadExt;

use super::Site;
use crate::grants::{fails, grant};

#[tokio::test]
#[ignore = "needs MinIO"]
async fn an_object_has_the_type_that_is_given_or_that_it_had_or_that_fits_its_name() {
    let site = Site::on(S3::shared());
    let has_type = |expected| {
        site.curl("GET", "state.json")
            .contains(&format!("Content-Type: {expected}"))
    };
    let mut object = site.fence.enter(&grant(1)).await.unwrap();
    assert_eq!(object.read().await.unwrap(), None);
    object.write(b"").await.unwrap();
    assert!(has_type("application/json"));
    assert_eq!(object.read().await.unwrap().unwrap(), b"");

    fails(
        object.set_content_type("a/b\r\nx: y"),
        InvalidInput,
        "media type",
    );
    object.set_content_type("text/csv").unwrap();
    object.write(b"1").await.unwrap();
    site.fence
        .enter(&grant(2))
        .await
        .unwrap()
        .write(b"2")
        .await
        .unwrap();
    assert!(has_type("text/csv"));
    fails(object.read().await, Stale, "read of");
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn content_of_several_parts_lands_whole_or_not_at_all() {
    let site = Site::on(S3::shared());
    let object = site.fence.enter(&grant(1)).await.unwrap();
    for size in [8 << 20, (8 << 20) + 1] {
        let content = Vec::from_iter((0..size).map(|at: usize| (at % 251) as u8));
        object.write_from(&mut &content[..]).await.unwrap();
        assert!(object.read().await.unwrap().unwrap() == content);
    }
    object.write(b"kept").await.unwrap();
    let unreadable = tokio::fs::File::open("/").await.unwrap();
    let mut broken = tokio::io::repeat(0).take(9 << 20).chain(unreadable);
    fails(
        object.write_from(&mut broken).await,
        Io,
        "nothing was written",
    );
    assert_eq!(site.content().await.unwrap(), "kept");
    let uploads = format!(
        "{}?prefix={}%2Fstate.json&uploads=",
        S3::BUCKET,
        site.folder
    );
    let uploads = output(site.server.curl(&[uploads]).arg("--fail-with-body"));
    assert!(!uploads.contains("<Upload>"), "{uploads}");
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_key_stays_text_and_a_folder_is_no_object() {
    let (server, folder) = (S3::shared(), testkit::unique("keys"));
    let open = |key: &str| fence::open(server.url_via(server.port(), key));
    let object = open(&format!("{folder}/a b+é%3F<x>"))
        .unwrap()
        .enter(&grant(1))
        .await
        .unwrap();
    object.write(b"x").await.unwrap();
    let keys = [
        format!("{folder}/.a b+é?&lt;x&gt;.fencepost"),
        format!("{folder}/a b+é?&lt;x&gt;"),
    ];
    assert_eq!(server.keys(&folder), keys);
    for key in ["", "backups/", ".a.fencepost"] {
        fails(open(key), InvalidInput, "BUCKET/KEY");
    }
}
