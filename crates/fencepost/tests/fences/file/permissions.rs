//! Modes and ACLs. What takes several users is in `as_root`.

use std::fs;
use std::path::Path;

use rustix::fs::{Mode, XattrFlags, getxattr, setxattr};

use crate::file::child;
use crate::file::site::{Shape, Site, chmod, mode, put};

#[tokio::test]
async fn a_replaced_file_keeps_its_mode() {
    let site = Site::new();
    let file = site.enter(1).await;
    put(&site.path("source"), "copied", 0o666);
    for kept in [0o600, 0o640, 0o444, 0o4755] {
        put(&site.target, "old", kept);
        file.write("new").await.unwrap();
        file.copy_from(site.path("source")).await.unwrap();
        assert_eq!(
            (mode(&site.target), site.text()),
            (kept, "copied".to_owned())
        );
        fs::remove_file(&site.target).unwrap();
    }
}

#[tokio::test]
async fn a_new_file_gets_its_source_s_mode_without_special_bits() {
    for (given, expected) in [(0o600, 0o600), (0o664, 0o664), (0o4755, 0o755)] {
        let site = Site::new();
        put(&site.path("source"), "text", given);
        site.enter(1)
            .await
            .copy_from(site.path("source"))
            .await
            .unwrap();
        assert_eq!(mode(&site.target), expected);
    }
}

#[tokio::test]
async fn in_a_directory_each_entry_keeps_its_mode_or_gets_its_source_s() {
    let site = Site::new();
    fs::create_dir(&site.target).unwrap();
    chmod(&site.target, 0o750);
    put(&site.path("source/cert.pem"), "old", 0o644);
    put(&site.path("source/private/key.pem"), "old", 0o640);
    chmod(&site.path("source/private"), 0o710);
    let modes =
        || ["", "cert.pem", "private", "private/key.pem"].map(|name| mode(&site.target.join(name)));

    let file = site.enter(1).await;
    file.copy_from(site.path("source")).await.unwrap();
    assert_eq!(modes(), [0o750, 0o644, 0o710, 0o640]);
    Shape::Directory.write(&file, "new").await.unwrap();
    assert_eq!(modes(), [0o750, 0o644, 0o710, 0o640]);
}

#[test]
fn with_no_umask_staged_and_new_content_is_still_private() {
    let holder = async |directory: std::path::PathBuf| {
        rustix::process::umask(Mode::empty());
        let site = Site::within(&directory);
        let file = site.enter(1).await;
        let write = site.open_write(&file, "key").await;
        assert_eq!(mode(&site.staged()[0]), 0o600);
        write.finish().await?;
        assert_eq!(mode(&site.target), 0o600);
        assert_eq!(
            mode(&site.mark_directory()) & 0o022,
            mode(site.root()) & 0o022
        );

        fs::remove_file(&site.target).unwrap();
        Shape::Directory.write(&file, "key").await?;
        assert_eq!(mode(&site.target.join("private/key.pem")), 0o600);
        Ok(())
    };
    child::in_own_process(holder);
}

const ACL: &str = "system.posix_acl_access";

/// Gives the owner all rights, `user` these `rights`, and no one else any. Returns the raw ACL.
pub(crate) fn set_acl(path: &Path, user: u32, rights: u16) -> Vec<u8> {
    let mut acl = 2u32.to_le_bytes().to_vec();
    // The tags are owner, named user, group, mask and others.
    for (tag, rights, id) in [
        (1u16, 7, !0),
        (2, rights, user),
        (4, 0, !0),
        (16, rights, !0),
        (32, 0, !0),
    ] {
        acl.extend(tag.to_le_bytes());
        acl.extend(rights.to_le_bytes());
        acl.extend(id.to_le_bytes());
    }
    setxattr(path, ACL, &acl, XattrFlags::empty()).unwrap();
    acl
}

#[tokio::test]
#[ignore = "needs a temporary directory with POSIX ACLs"]
async fn a_replaced_file_keeps_its_acl() {
    let site = Site::new();
    put(&site.target, "old", 0o600);
    let acl = set_acl(&site.target, rustix::process::geteuid().as_raw(), 4);

    site.enter(1).await.write("new").await.unwrap();
    let mut kept = [0; 256];
    let length = getxattr(&site.target, ACL, &mut kept[..]).unwrap();
    assert_eq!(kept[..length], acl);
}
