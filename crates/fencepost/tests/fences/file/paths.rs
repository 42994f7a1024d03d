//! The ways to name a target.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use fencepost::ErrorKind;
use fencepost::fence::FileFence;

use crate::file::child::{self, renewer, with_child};
use crate::file::site::{SHAPES, Shape, Site, entries};
use crate::grants::{fails, grant};

#[test]
fn every_spelling_reaches_the_same_fence() {
    with_child(renewer, async {
        for shape in SHAPES {
            let site = Site::new();
            shape.write(&site.enter(34).await, "34").await.unwrap();
            fs::create_dir(site.path("sub")).unwrap();
            symlink("..", site.path("sub/up")).unwrap();
            symlink("../tls", site.path("sub/alias")).unwrap();
            symlink(site.path("sub/alias"), site.path("chain")).unwrap();

            for spelling in [
                "tls",
                "./tls",
                "tls/",
                "sub/..//tls",
                "sub/up/tls",
                "sub/alias",
                "chain",
            ] {
                let mut stale = child::renewal(&[], spelling.as_ref(), shape, 33);
                let status = stale.current_dir(site.root()).status().unwrap();
                assert_eq!(status.code(), Some(child::STALE), "{spelling}");
            }
        }
    });
}

#[tokio::test]
async fn a_user_s_symlink_is_written_through_and_kept_even_if_it_dangles() {
    for shape in SHAPES {
        let site = Site::new();
        symlink("tls", site.path("alias")).unwrap();
        let file = FileFence::new(site.path("alias"))
            .enter(&grant(1))
            .await
            .unwrap();
        shape.write(&file, "text").await.unwrap();
        assert_eq!(
            fs::read_link(site.path("alias")).unwrap(),
            PathBuf::from("tls")
        );
        assert_eq!(shape.read(&site.target).unwrap(), "text");
    }
}

#[tokio::test]
async fn a_symlink_that_appears_after_entering_is_not_replaced() {
    let site = Site::new();
    let file = site.enter(1).await;
    symlink("elsewhere", &site.target).unwrap();
    for shape in SHAPES {
        fails(
            shape.write(&file, "text").await,
            ErrorKind::InvalidInput,
            "enter again",
        );
    }
}

#[tokio::test]
async fn long_and_odd_names_each_have_their_own_fence() {
    let long = |length: usize, last: u8| [vec![b'n'; length - 1], vec![last]].concat();
    let names = [
        long(255, b'a'),
        long(255, b'b'),
        long(200, b'a'),
        long(201, b'a'),
    ];
    let odd = [
        &b"\xff\xfe"[..],
        b"a b\n+*",
        b"-rf",
        b".hidden",
        b".fencepost",
    ];
    for shape in SHAPES {
        let site = Site::new();
        let parent = site.path(OsStr::from_bytes(b"caf\xe9"));
        fs::create_dir(&parent).unwrap();
        let all = names.iter().map(Vec::as_slice).chain(odd);
        for (name, falling_token) in all.zip((1..100).rev()) {
            let target = parent.join(OsStr::from_bytes(name));
            let file = FileFence::new(&target)
                .enter(&grant(falling_token))
                .await
                .unwrap();
            shape.write(&file, "first").await.unwrap();
            shape.write(&file, "second").await.unwrap();
            assert_eq!(shape.read(&target).unwrap(), "second");
        }
    }
}

#[tokio::test]
async fn paths_that_cannot_be_fenced_are_named_and_nothing_is_created() {
    let site = Site::new();
    symlink("loop", site.path("loop")).unwrap();
    let _socket = UnixListener::bind(site.path("socket")).unwrap();
    for (path, kind, words) in [
        (
            site.path("missing/tls"),
            ErrorKind::Io,
            "missing does not exist",
        ),
        (site.path("n".repeat(256)), ErrorKind::Io, "too long"),
        (site.path("loop"), ErrorKind::InvalidInput, "form a loop"),
        (
            site.path("socket"),
            ErrorKind::InvalidInput,
            "only regular files",
        ),
        (PathBuf::new(), ErrorKind::InvalidInput, "empty"),
    ] {
        fails(FileFence::new(path).enter(&grant(1)).await, kind, words);
    }
    assert_eq!(entries(site.root()).len(), 2);
}

#[tokio::test]
async fn a_file_in_a_fenced_directory_cannot_be_written_past_that_fence() {
    let site = Site::new();
    Shape::Directory
        .write(&site.enter(34).await, "34")
        .await
        .unwrap();
    let inner = FileFence::new(site.target.join("cert.pem"));
    fails(
        inner.enter(&grant(33)).await,
        ErrorKind::InvalidInput,
        "written whole",
    );
}

#[tokio::test]
async fn a_moved_parent_keeps_its_content_and_its_mark() {
    let (site, elsewhere) = (Site::new(), Site::new());
    Shape::Directory
        .write(&site.enter(34).await, "34")
        .await
        .unwrap();
    fs::rename(site.root(), elsewhere.root()).unwrap();
    assert_eq!(Shape::Directory.read(&elsewhere.target).unwrap(), "34");
    fails(
        elsewhere.fence.enter(&grant(33)).await,
        ErrorKind::Stale,
        "token 34",
    );
}
