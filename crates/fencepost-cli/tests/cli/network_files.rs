//! A folder on a network file system, which strace makes up by changing what `statfs` returns.

use std::process::Command;

use crate::support::{Launch, Scratch};

const NFS: u64 = 0x6969;
const CIFS: u64 = 0xFF53_4D42;

fn on_file_system(scratch: &Scratch, magic: u64, script: &str) -> Command {
    let f_type = magic.to_ne_bytes().map(|byte| format!("{byte:02x}"));
    let inject = format!("inject=statfs:poke_exit=@arg2={}", f_type.concat());
    let mut command = scratch.command("strace");
    command.args(["-fo", "/dev/null", "-e", "trace=statfs", "-e", &inject]);
    command.args(["sh", "-c", script]);
    command
}

#[test]
#[ignore = "needs strace"]
fn doctor_finds_a_sqlite_store_there_unfit() {
    let scratch = Scratch::new();
    for (magic, kind) in [(NFS, "NFS"), (CIFS, "SMB")] {
        on_file_system(&scratch, magic, "fencepost doctor")
            .exits(78)
            .prints(&format!("the file is on {kind}"))
            .prints("move it to a local disk");
    }
}

#[test]
#[ignore = "needs strace"]
fn the_file_fence_refuses_it_before_the_command_runs() {
    let scratch = Scratch::new();
    on_file_system(
        &scratch,
        NFS,
        "fencepost run --fence cert.pem a -- touch ran",
    )
    .exits(78)
    .says("it is on NFS");
    assert!(!scratch.has("ran"));
}
