//! Completions and man pages, in the programs that read them.

use crate::snapshots::all_help;
use crate::support::{Launch, Scratch};

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_flags_and_values() {
    let scratch = Scratch::new();
    let offers = |line: &str| {
        let script = format!(
            r#"source <(fencepost completions Bash)
            COMP_WORDS=(fencepost {line}) COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            function=$(complete -p fencepost | grep -o '_fencepost')
            "$function" fencepost "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo -n "${{COMPREPLY[*]}}""#
        );
        scratch
            .command("bash")
            .args(["-c", &script])
            .exits(0)
            .stdout
    };
    assert_eq!(offers("d"), "doctor drill");
    assert_eq!(offers("fence ung"), "unguard");
    assert_eq!(offers("run --lock"), "--lock-delay");
    assert_eq!(offers("run --for e"), "efficiency");
    assert_eq!(offers("_"), "");
}

#[test]
#[ignore = "needs man"]
fn every_command_has_a_man_page_with_all_its_flags() {
    let scratch = Scratch::new();
    scratch.fencepost("man pages/man1").exits(0);
    for (command, help) in all_help(&scratch) {
        let name = command.replace(' ', "-");
        let mut man = scratch.shell(&format!("man --warnings --local-file pages/man1/{name}.1"));
        let page = man.env("LC_ALL", "C.UTF-8").exits(0);
        assert_eq!(page.stderr, "", "{name}");
        for example in help.lines().filter(|line| line.starts_with("  fencepost ")) {
            let is_example = |line: &str| line.trim() == example.trim();
            assert!(page.stdout.lines().any(is_example), "{}", page.stdout);
        }
        let options = help.lines().filter(|line| line.trim().starts_with('-'));
        for flag in
            options.filter_map(|line| line.split([' ', '.']).find(|word| word.starts_with("--")))
        {
            assert!(page.stdout.contains(flag), "no {flag} in {}", page.stdout);
        }
    }
    scratch
        .fencepost("man lib/man1")
        .exits(69)
        .says("cannot write to lib/man1");
}
