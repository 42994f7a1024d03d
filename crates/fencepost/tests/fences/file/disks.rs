//! Disks that take no more.

use fencepost::ErrorKind;
use testkit::SmallDisk;

use crate::file::site::{SHAPES, Site, entries};
use crate::grants::{fails, grant};

#[tokio::test]
#[ignore = "needs root or user namespaces"]
async fn a_full_disk_leaves_the_old_content_whole_and_no_leftovers() {
    let Some(disk) = SmallDisk::mount(1 << 20) else {
        return;
    };
    for shape in SHAPES {
        let (site, unused) = (Site::within(disk.path()), Site::within(disk.path()));
        let file = site.enter(1).await;
        shape.write(&file, "old").await.unwrap();

        let too_big = "x".repeat(2 << 20);
        fails(
            shape.write(&file, &too_big).await,
            ErrorKind::Io,
            "No space left",
        );
        assert_eq!(site.staged().len(), 0);
        disk.fill();
        fails(
            shape.write(&file, "new").await,
            ErrorKind::Io,
            "nothing was written",
        );
        fails(
            unused.fence.enter(&grant(1)).await,
            ErrorKind::Io,
            "No space left",
        );
        assert_eq!(entries(unused.root()).len(), 0);
        assert_eq!(shape.read(&site.target).unwrap(), "old");

        disk.free();
        shape.write(&file, "new").await.unwrap();
        assert_eq!(shape.read(&site.target).unwrap(), "new");
    }
}

#[tokio::test]
#[ignore = "needs root or user namespaces"]
async fn a_read_only_disk_keeps_its_content_and_its_mark() {
    let Some(disk) = SmallDisk::mount(1 << 20) else {
        return;
    };
    for shape in SHAPES {
        let site = Site::within(disk.path());
        let file = site.enter(1).await;
        shape.write(&file, "old").await.unwrap();

        disk.set_read_only(true);
        fails(shape.write(&file, "new").await, ErrorKind::Io, "Read-only");
        fails(
            site.fence.enter(&grant(2)).await,
            ErrorKind::Io,
            "Read-only",
        );
        let mark = site.fence.mark().await.unwrap().unwrap();
        assert_eq!(mark.token(), Some(grant(1).token()));
        assert_eq!(shape.read(&site.target).unwrap(), "old");
        disk.set_read_only(false);
    }
}
