//! Calls that only Linux has, with what stands in for them elsewhere.

use std::fs::File;
use std::io;
use std::os::unix::net::SocketAddr;
use std::path::Path;

/// The kind of network file system that `path` is on, if it is one that we know.
#[cfg(target_os = "linux")]
pub(crate) fn network_file_system(path: &Path) -> Option<&'static str> {
    // The magic numbers are 32 bits wide, in a field whose type differs between targets.
    match rustix::fs::statfs(path).ok()?.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517B | 0xFE53_4D42 | 0xFF53_4D42 => Some("SMB"),
        0x00C3_6400 => Some("CephFS"),
        0x5346_414F | 0x6B41_4653 => Some("AFS"),
        0x0BD0_0BD0 => Some("Lustre"),
        0x0116_1970 => Some("GFS2"),
        0x7461_636F => Some("OCFS2"),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn network_file_system(_: &Path) -> Option<&'static str> {
    None
}

/// A Unix socket address that leaves no file behind.
#[cfg(target_os = "linux")]
pub(crate) fn abstract_socket(name: &str) -> io::Result<SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    SocketAddr::from_abstract_name(name)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn abstract_socket(_: &str) -> io::Result<SocketAddr> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Gives `to` the access control list of `from`, or none if that has none.
#[cfg(target_os = "linux")]
pub(crate) fn copy_acl(from: &Path, to: &File) -> io::Result<()> {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, lgetxattr};
    use rustix::io::Errno;

    const ACL: &str = "system.posix_acl_access";
    let mut value = vec![0; 1 << 16];
    let copied = match lgetxattr(from, ACL, &mut value[..]) {
        Ok(length) => fsetxattr(to, ACL, &value[..length], XattrFlags::empty()),
        // The new file may have one from its directory's default.
        Err(Errno::NODATA) => fremovexattr(to, ACL),
        Err(other) => Err(other),
    };
    match copied {
        Err(Errno::NODATA | Errno::NOTSUP | Errno::NOENT) => Ok(()),
        other => Ok(other?),
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn copy_acl(_: &Path, _: &File) -> io::Result<()> {
    Ok(())
}
