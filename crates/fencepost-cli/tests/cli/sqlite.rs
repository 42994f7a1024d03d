//! The SQLite store among the clocks and users of one host.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use crate::support::{BINARY, Launch, Scratch};

#[test]
#[ignore = "needs faketime"]
fn a_step_of_the_wall_clock_takes_no_lock_from_its_holder() {
    let scratch = Scratch::new();
    let holder = scratch.holder("--ttl 10m a");
    for step in ["+1h", "-1h", "+400d"] {
        scratch
            .shell(&format!("faketime -f {step} fencepost run -n a -- true"))
            .exits(75);
        scratch.run("-n a", "true").exits(75);
    }
    scratch.touch("done");
    holder.exits(0);
}

mod as_root {
    use super::*;

    const SERVICE: u32 = 54321;

    #[test]
    #[ignore = "needs root"]
    fn root_running_first_leaves_the_file_to_the_folders_users() {
        let scratch = Scratch::new();
        fs::set_permissions(scratch.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        fs::copy(BINARY, scratch.path("fencepost")).unwrap();
        for (folder, owner, mode) in [("owned", SERVICE, 0o700), ("group", 0, 0o770)] {
            fs::create_dir(scratch.path(folder)).unwrap();
            chown(scratch.path(folder), Some(owner), Some(SERVICE)).unwrap();
            fs::set_permissions(scratch.path(folder), fs::Permissions::from_mode(mode)).unwrap();
            let store = format!("--store sqlite:{folder}/locks.db");
            let _root = scratch.holder(&format!("{store} a"));
            let as_service = format!("setpriv --reuid {SERVICE} --regid {SERVICE} --clear-groups");
            let run = |lock| {
                scratch.shell(&format!(
                    "{as_service} ./fencepost run -n {store} {lock} -- true"
                ))
            };
            run("a").exits(75);
            run("b").exits(0);
        }
    }
}
