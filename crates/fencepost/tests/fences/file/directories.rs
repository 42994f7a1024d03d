//! Files that belong together.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use fencepost::ErrorKind;

use crate::file::site::{Shape, Site, chmod, entries, mode, put};
use crate::grants::fails;

#[tokio::test]
async fn a_resolved_version_stays_until_three_more_are_published() {
    let site = Site::new();
    let mut resolved = Vec::new();
    for token in 1..=12 {
        Shape::Directory
            .write(&site.enter(token).await, &token.to_string())
            .await
            .unwrap();
        resolved.push((fs::canonicalize(&site.target).unwrap(), token.to_string()));
        for (version, text) in resolved.iter().rev().take(3) {
            assert_eq!(Shape::Directory.read(version).as_ref(), Some(text));
        }
        assert_eq!(site.versions().len(), resolved.len().min(3));
    }
}

#[tokio::test]
async fn a_copy_has_exactly_the_source_s_files_with_links_to_files_followed() {
    let site = Site::new();
    let file = site.enter(1).await;
    file.write_dir([("dropped", "old")]).await.unwrap();
    put(&site.path("source/a/b/.deep"), "deep", 0o644);
    put(&site.path("archive/cert7.pem"), "cert", 0o644);
    symlink("../archive/cert7.pem", site.path("source/cert.pem")).unwrap();
    fs::create_dir(site.path("source/empty")).unwrap();

    file.copy_from(site.path("source")).await.unwrap();
    fs::remove_dir_all(site.path("archive")).unwrap();
    // A published directory is a source like any other.
    file.copy_from(&site.target).await.unwrap();

    assert_eq!(
        entries(&site.target),
        ["a", "cert.pem", "empty"].map(|name| site.target.join(name))
    );
    assert_eq!(
        fs::read_to_string(site.target.join("a/b/.deep")).unwrap(),
        "deep"
    );
    assert_eq!(
        fs::read_to_string(site.target.join("cert.pem")).unwrap(),
        "cert"
    );
}

#[tokio::test]
async fn a_source_that_cannot_be_copied_whole_publishes_nothing() {
    let site = Site::new();
    let file = site.enter(1).await;
    Shape::Directory.write(&file, "old").await.unwrap();
    for source in ["socket", "cycle", "dangling"] {
        put(&site.path(source).join("cert.pem"), "new", 0o644);
    }
    let _socket = UnixListener::bind(site.path("socket/odd")).unwrap();
    symlink(".", site.path("cycle/odd")).unwrap();
    symlink("nowhere", site.path("dangling/odd")).unwrap();
    fs::create_dir_all(site.path("deep/".repeat(70))).unwrap();

    for (source, kind, words) in [
        ("socket", ErrorKind::InvalidInput, "odd cannot be copied"),
        ("cycle", ErrorKind::InvalidInput, "odd cannot be copied"),
        ("dangling", ErrorKind::Io, "dangling/odd"),
        ("deep", ErrorKind::InvalidInput, "64 directories deep"),
        ("missing", ErrorKind::Io, "missing"),
        (".", ErrorKind::InvalidInput, "inside its source"),
    ] {
        fails(file.copy_from(site.path(source)).await, kind, words);
    }
    assert_eq!(Shape::Directory.read(&site.target).unwrap(), "old");
    assert_eq!((site.staged().len(), site.versions().len()), (0, 1));
}

#[tokio::test]
async fn names_that_escape_or_collide_are_refused() {
    let site = Site::new();
    let file = site.enter(1).await;
    let absolute = site.path("escaped");
    for (names, words) in [
        (["a", "../b"], "leads out"),
        (["a", absolute.to_str().unwrap()], "leads out"),
        (["a", ""], "is empty"),
        (["a", "./a"], "collides"),
        (["a", "a/b"], "collides"),
        (["a/b", "a"], "collides"),
    ] {
        let written = file.write_dir(names.map(|name| (name, "text"))).await;
        fails(written, ErrorKind::InvalidInput, words);
    }
    assert_eq!(entries(site.root()), [site.folder()]);
}

#[tokio::test]
async fn a_real_directory_with_files_is_kept_and_the_way_out_works() {
    let site = Site::new();
    put(&site.target.join("mine"), "mine", 0o644);
    let file = site.enter(1).await;
    fails(
        Shape::Directory.write(&file, "new").await,
        ErrorKind::InvalidInput,
        "mv DIR DIR.old",
    );

    fs::rename(&site.target, site.path("tls.old")).unwrap();
    file.copy_from(site.path("tls.old")).await.unwrap();
    assert_eq!(
        fs::read_to_string(site.target.join("mine")).unwrap(),
        "mine"
    );
}

#[tokio::test]
async fn a_file_and_a_directory_do_not_replace_each_other() {
    for (first, second, words) in [
        (Shape::File, Shape::Directory, "it is a file"),
        (Shape::Directory, Shape::File, "it is a directory"),
    ] {
        let site = Site::new();
        let file = site.enter(1).await;
        first.write(&file, "first").await.unwrap();
        fails(
            second.write(&file, "second").await,
            ErrorKind::InvalidInput,
            words,
        );
        assert_eq!(first.read(&site.target).unwrap(), "first");

        fs::remove_file(&site.target).unwrap();
        second.write(&file, "second").await.unwrap();
    }
}

#[tokio::test]
async fn a_kubernetes_volume_is_copied_without_its_plumbing() {
    let site = Site::new();
    let volume = site.path("secret");
    put(&volume.join("..2026_01_01.42/tls.key"), "key", 0o400);
    put(&volume.join("..2026_01_01.42/ca/root.pem"), "ca", 0o644);
    put(&volume.join("mounted beside"), "other", 0o644);
    chmod(&volume, 0o1777);
    chmod(&volume.join("..2026_01_01.42"), 0o755);
    symlink("..2026_01_01.42", volume.join("..data")).unwrap();
    // The kubelet removes the link of a deleted key only after it has switched `..data`.
    for name in ["tls.key", "ca", "deleted"] {
        symlink(format!("..data/{name}"), volume.join(name)).unwrap();
    }

    site.enter(1).await.copy_from(&volume).await.unwrap();
    fs::remove_dir_all(&volume).unwrap();
    let copied = |name| site.target.join(name);
    assert_eq!(
        entries(&site.target),
        ["ca", "mounted beside", "tls.key"].map(copied)
    );
    let read = |name| fs::read_to_string(copied(name)).unwrap();
    assert_eq!(["tls.key", "ca/root.pem"].map(read), ["key", "ca"]);
    assert_eq!(
        [mode(&site.target), mode(&copied("tls.key"))],
        [0o755, 0o400]
    );
}
