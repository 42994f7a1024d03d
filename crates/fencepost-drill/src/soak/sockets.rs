//! Cuts a worker's connections, whichever driver opened them.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

/// Shuts down the connections that this process has made to servers, and returns how many.
pub(super) fn cut_connections() -> usize {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.filter(|&number| cut_connection(number)).count()
}

/// Works on the number itself: closing a copy of a file's descriptor would drop SQLite's locks.
#[allow(unsafe_code)]
fn cut_connection(number: RawFd) -> bool {
    let mut peer = MaybeUninit::<libc::sockaddr>::zeroed();
    let mut length = size_of::<libc::sockaddr>() as libc::socklen_t;
    // SAFETY: at most `length` bytes are written, and no descriptor is opened or closed.
    unsafe {
        // One without this flag was inherited, and is someone else's too.
        libc::fcntl(number, libc::F_GETFD) == libc::FD_CLOEXEC
            && libc::getpeername(number, peer.as_mut_ptr(), &raw mut length) == 0
            // The ends of a socket pair have no address.
            && length as usize > size_of::<libc::sa_family_t>()
            && libc::shutdown(number, libc::SHUT_RDWR) == 0
    }
}
