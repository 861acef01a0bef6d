//! Completions, the man page and the list of limits keep up with the flags.

use std::process::Command;

use crate::kit::tool;
use crate::support::{BINARY, Setup, run};

fn printed(args: &[&str]) -> String {
    run(Command::new(BINARY).args(args)).succeeded().stdout.clone()
}

/// The long flags that `--help` defines, without their dashes.
fn flags() -> Vec<String> {
    let help = printed(&["--help"]);
    let definitions = help.lines().filter(|line| line.get(6..8) == Some("--"));
    let name = |line: &str| line[8..].split([' ', '[', '=']).next().unwrap().to_owned();
    let flags: Vec<_> = definitions.map(name).collect();
    assert!(flags.len() > 30, "only {flags:?} in\n{help}");
    flags
}

#[test]
fn completions_and_man_page_have_every_flag() {
    for args in
        [&["completions", "bash"][..], &["completions", "zsh"], &["completions", "fish"], &["man"]]
    {
        let text = printed(args).replace("\\-", "-");
        for flag in flags() {
            let found = ["--", "-l "].iter().any(|lead| text.contains(&format!("{lead}{flag}")));
            assert!(found, "{args:?} lacks --{flag}");
        }
    }
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_a_flag() {
    let setup = Setup::new();
    let complete = r#"
        COMP_WORDS=(pooled-static --disk-t) COMP_CWORD=1
        function=$(complete -p pooled-static | sed 's/.*-F \([^ ]*\).*/\1/')
        "$function" pooled-static --disk-t pooled-static
        echo "${COMPREPLY[@]}""#;
    setup.home.write("script", printed(&["completions", "bash"]) + complete);
    assert_eq!(tool(&setup, "bash script").stdout, "--disk-timeout\n");
}

#[test]
#[ignore = "needs groff"]
fn man_page_renders_without_warnings() {
    let setup = Setup::new();
    setup.home.write("page.1", printed(&["man"]));
    let rendered = tool(&setup, "groff -k -man -Tutf8 -P-cbou -ww page.1");
    assert_eq!(rendered.says("SYNOPSIS").says("healthcheck").says("<URL>:").stderr, "");
    assert!(!printed(&["man"]).contains("(1)"), "it refers to a page that there is no way to get");
}

#[test]
fn every_limit_and_timeout_is_documented() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/limits.md"));
    let page = page.unwrap();
    let words = ["timeout", "max-", "limit", "queue", "size"];
    for flag in flags().iter().filter(|flag| words.iter().any(|word| flag.contains(word))) {
        assert!(page.contains(&format!("--{flag}")), "docs/limits.md lacks --{flag}");
    }
}
