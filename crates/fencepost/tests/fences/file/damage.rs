//! Marks that cannot be read.

use std::fs;
use std::path::PathBuf;

use fencepost::ErrorKind;

use crate::file::site::{Shape, Site, entries};
use crate::grants::{LOCK, fails, grant};

fn record(site: &Site) -> PathBuf {
    entries(&site.folder()).remove(1)
}

fn rename_mark(site: &Site, name: &str) {
    let mark = site.mark_directory();
    fs::rename(&mark, mark.with_file_name(name)).unwrap();
}

#[tokio::test]
async fn damage_is_an_error_until_a_reset_repairs_it() {
    let kinds: [fn(&Site); 7] = [
        |site| fs::remove_dir(site.mark_directory()).unwrap(),
        |site| fs::remove_dir_all(site.folder().join("mark")).unwrap(),
        |site| rename_mark(site, "v1.nonsense"),
        |site| fs::remove_file(record(site)).unwrap(),
        |site| fs::write(record(site), "").unwrap(),
        |site| fs::write(record(site), [0xff; 5000]).unwrap(),
        |site| {
            let mark = site.mark_directory();
            fs::remove_dir(&mark)
                .and_then(|()| fs::write(&mark, ""))
                .unwrap();
        },
    ];
    let cases = kinds.map(async |damage| {
        let (site, shape) = (Site::new(), Shape::Directory);
        shape.write(&site.enter(34).await, "old").await.unwrap();
        damage(&site);

        fails(site.fence.mark().await, ErrorKind::Unfit, "damaged");
        fails(
            site.fence.enter(&grant(33)).await,
            ErrorKind::Unfit,
            "fence reset",
        );
        fails(
            site.fence.resume(&grant(34)).await,
            ErrorKind::Unfit,
            "damaged",
        );
        let issuer = grant(1).issuer();
        fails(
            site.fence.reset(issuer, None).await,
            ErrorKind::Unfit,
            "TARGET LOCK",
        );

        site.fence.reset(issuer, Some(LOCK)).await.unwrap();
        assert_eq!(shape.read(&site.target).unwrap(), "old");
        shape.write(&site.enter(35).await, "new").await.unwrap();
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn an_emptied_folder_is_not_a_new_fence() {
    let site = Site::new();
    fs::create_dir(site.folder()).unwrap();
    fails(
        site.fence.enter(&grant(1)).await,
        ErrorKind::Unfit,
        "damaged",
    );
    site.fence
        .reset(grant(1).issuer(), Some(LOCK))
        .await
        .unwrap();
    Shape::Directory
        .write(&site.enter(1).await, "new")
        .await
        .unwrap();
}

#[tokio::test]
async fn between_two_marks_the_fence_does_not_choose() {
    let site = Site::new();
    site.enter(34).await;
    let restored = site
        .mark_directory()
        .to_str()
        .unwrap()
        .replace(".34.", ".33.");
    fs::create_dir(restored).unwrap();
    fails(
        site.fence.enter(&grant(33)).await,
        ErrorKind::Unfit,
        "leave one entry",
    );
    let reset = site.fence.reset(grant(1).issuer(), Some(LOCK)).await;
    fails(reset, ErrorKind::Unfit, "leave one entry");
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let site = Site::new();
    let file = site.enter(1).await;
    rename_mark(&site, "v2.anything");
    fails(
        site.fence.enter(&grant(2)).await,
        ErrorKind::Unfit,
        "upgrade",
    );
    fails(file.write("text").await, ErrorKind::Unfit, "format 2");
    let reset = site.fence.reset(grant(1).issuer(), Some(LOCK)).await;
    fails(reset, ErrorKind::Unfit, "upgrade");
    assert!(site.mark_directory().ends_with("v2.anything"));
}

#[tokio::test]
async fn a_write_never_creates_a_folder_that_was_deleted() {
    let site = Site::new();
    let file = site.enter(1).await;
    fs::remove_dir_all(site.folder()).unwrap();
    fails(
        file.write("text").await,
        ErrorKind::Refused,
        "has not entered",
    );
    assert_eq!(entries(site.root()).len(), 0);
}

#[tokio::test]
async fn a_file_with_the_folder_s_name_is_left_alone() {
    let site = Site::new();
    fs::write(site.folder(), "mine").unwrap();
    fails(
        site.fence.enter(&grant(1)).await,
        ErrorKind::Unfit,
        "not a directory",
    );
    assert_eq!(fs::read_to_string(site.folder()).unwrap(), "mine");
}
