//! Several users at one fence. Only root can start processes as other users.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use fencepost::ErrorKind;
use fencepost::fence::FileFence;

use crate::file::child::{self, renewer, with_child};
use crate::file::site::{SHAPES, Shape, Site, chmod, mode, put};
use crate::grants::{fails, grant};

const SERVICE: u32 = 61001;
const COLLEAGUE: u32 = 61002;
const GROUP: u32 = 61003;

fn site_of(user: u32, group: u32, mode: u32) -> Site {
    let site = Site::new();
    chown(site.root(), Some(user), Some(group)).expect("this test needs root");
    chmod(site.root(), mode);
    site
}

#[track_caller]
fn renew_as(user: u32, site: &Site, shape: Shape, token: i64) {
    let mut command = child::renewal(&[], &site.target, shape, token);
    let status = command
        .uid(user)
        .gid(GROUP)
        .current_dir(site.root())
        .status()
        .unwrap();
    assert!(status.success(), "user {user}, token {token}: {status}");
    assert_eq!(shape.read(&site.target), Some(token.to_string()));
}

fn owners(path: &Path) -> (u32, u32) {
    let metadata = fs::metadata(path).unwrap();
    (metadata.uid(), metadata.gid())
}

#[test]
#[ignore = "needs root"]
fn a_service_user_carries_on_after_root_even_past_root_s_leftovers() {
    with_child(renewer, async {
        for shape in SHAPES {
            let site = site_of(SERVICE, GROUP, 0o700);
            shape.write(&site.enter(1).await, "1").await.unwrap();
            let leftover = site.mark_directory().join("left by a crash");
            put(&leftover.join("key.pem"), "key", 0o600);
            chmod(&leftover, 0o700);
            (2..8).for_each(|token| renew_as(SERVICE, &site, shape, token));
            assert!(site.versions().len() <= 4, "{:?}", site.versions());
        }
    });
}

#[test]
#[ignore = "needs root"]
fn users_who_share_the_directory_take_turns() {
    with_child(renewer, async {
        for (group, mode) in [(GROUP, 0o770), (GROUP, 0o2770), (0, 0o777)] {
            for shape in SHAPES {
                let site = site_of(0, group, mode);
                for (token, user) in (1..=4).zip([SERVICE, COLLEAGUE].repeat(2)) {
                    renew_as(user, &site, shape, token);
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn root_keeps_the_owner_of_what_it_replaces() {
    with_child(renewer, async {
        for (shape, key) in [
            (Shape::File, "tls"),
            (Shape::Directory, "tls/private/key.pem"),
        ] {
            let site = site_of(SERVICE, GROUP, 0o755);
            renew_as(SERVICE, &site, shape, 1);
            renew_as(0, &site, shape, 2);
            assert_eq!(owners(&site.path(key)), (SERVICE, GROUP));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_group_that_cannot_be_kept_does_not_pass_its_rights_on() {
    with_child(renewer, async {
        let site = site_of(SERVICE, GROUP, 0o755);
        put(&site.target, "key", 0o640);
        renew_as(SERVICE, &site, Shape::File, 1);
        assert_eq!(
            (owners(&site.target), mode(&site.target)),
            ((SERVICE, GROUP), 0o600)
        );
    });
}

#[test]
#[ignore = "needs root"]
fn in_a_sticky_directory_a_stranger_s_folder_or_symlink_is_not_trusted() {
    with_child(renewer, async {
        let site = site_of(0, 0, 0o1777);
        renew_as(SERVICE, &site, Shape::File, 1);
        assert_eq!(mode(&site.mark_directory()), 0o755);
        renew_as(0, &site, Shape::File, 2);

        chown(&site.target, Some(0), None).unwrap();
        fails(
            site.fence.enter(&grant(3)).await,
            ErrorKind::Denied,
            "user 61001",
        );

        let planted = site.path("planted");
        symlink("precious", &planted).unwrap();
        lchown(&planted, Some(SERVICE), None).unwrap();
        fails(
            FileFence::new(planted).enter(&grant(3)).await,
            ErrorKind::Denied,
            "user 61001",
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_service_can_read_and_replace_what_root_created_in_its_directory() {
    with_child(renewer, async {
        for mode in [0o700, 0o1770] {
            for (shape, key) in [
                (Shape::File, "tls"),
                (Shape::Directory, "tls/private/key.pem"),
            ] {
                let site = site_of(SERVICE, GROUP, mode);
                renew_as(0, &site, shape, 1);
                let mut read = Command::new("cat");
                let read = read.arg(site.path(key)).uid(SERVICE).gid(GROUP);
                assert_eq!(read.output().unwrap().stdout, b"1", "{mode:o} {shape:?}");
                renew_as(SERVICE, &site, shape, 2);
            }
        }
    });
}

#[test]
#[ignore = "needs root, and a temporary directory with POSIX ACLs"]
fn a_service_that_an_acl_lets_into_the_directory_carries_on_after_root() {
    with_child(renewer, async {
        let site = site_of(0, 0, 0o700);
        crate::file::permissions::set_acl(site.root(), SERVICE, 7);
        renew_as(0, &site, Shape::File, 1);
        renew_as(SERVICE, &site, Shape::File, 2);
    });
}

#[tokio::test]
#[cfg(feature = "http-fence")]
#[ignore = "needs root"]
async fn an_http_fence_that_root_opens_first_leaves_its_state_to_the_service() {
    let site = site_of(SERVICE, GROUP, 0o700);
    let opened = fencepost::fence::HttpFence::open("cert", site.root()).await;
    drop(opened.unwrap());
    for name in ["fence.json", "fence.json.lock"] {
        assert_eq!(owners(&site.path(name)).0, SERVICE, "{name}");
    }
}
