//! The shipped config file, the manual and the generated pages agree with the declarations.

use super::{Scratch, from_flags, invoke};
use crate::config::cli::command;
use crate::config::settings::{self, Scope};
use crate::config::{Action, Config, Sources};

const FILE: &str = include_str!("../../../conf/pooled-static.toml");
const REFERENCE: &str = include_str!("../../../docs/configuration.md");
const RECIPES: &str = include_str!("../../../docs/recipes.md");

/// The shipped file, with its examples in use.
fn uncommented() -> String {
    let enable = |line: &'static str| line.strip_prefix('#').filter(|rest| !rest.starts_with(' '));
    FILE.lines().flat_map(|line| [enable(line).unwrap_or(line), "\n"]).collect()
}

#[test]
fn the_shipped_file_serves_www_with_the_defaults() {
    let conf = concat!(env!("CARGO_MANIFEST_DIR"), "/conf");
    let load = |flag, name| Sources::from_args(&[flag, &format!("{conf}/{name}")])?.load();
    let describe = |mut config: Config| {
        config.file = None;
        format!("{config:#?}")
    };
    let shipped = describe(load("--config", "pooled-static.toml").unwrap());
    assert_eq!(shipped, describe(load("--root", "../www").unwrap()));
    assert_ne!(shipped, describe(from_flags("").unwrap()));
}

#[test]
fn the_examples_in_the_shipped_file_work_together() {
    let scratch = Scratch::new();
    scratch.mkdir("conf/tls");
    scratch.write("tls/private-root.pem", "-----BEGIN CERTIFICATE-----");
    let config = scratch.load(uncommented()).unwrap();
    assert_eq!((config.listeners.len(), config.sites.len()), (3, 2));
    assert_eq!((config.sites[0].mounts.len(), config.sites[0].realms.len()), (2, 1));
    assert_eq!(super::redirect(&config.sites[1], b"/source").unwrap().0, 302);
}

#[test]
fn the_shipped_file_has_every_setting() {
    let file = uncommented();
    for name in settings::names(Scope::Server) {
        assert!(file.contains(&format!("\n{name} = ")), "{name}");
    }
}

#[test]
fn the_reference_has_every_setting_with_its_default() {
    for setting in settings::ALL {
        let start = format!("| `{}`", setting.name);
        let row = REFERENCE.lines().find(|line| line.starts_with(&start)).expect(setting.name);
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        assert_eq!(cells[1].ends_with('+'), setting.arity.repeats(), "{row}");
        assert_eq!(cells[2].trim_matches('`'), setting.default.unwrap_or_default(), "{row}");
    }
}

#[test]
fn the_examples_in_the_manual_load() {
    let scratch = Scratch::new();
    for root in ["conf/sites/docs", "conf/site", "conf/media"] {
        scratch.mkdir(root);
    }
    for page in [REFERENCE, &RECIPES.replace("/srv/www", "site")] {
        assert!(page.contains("```toml\n"));
        for example in page.split("```toml\n").skip(1) {
            scratch.load(example.split_once("```").unwrap().0).unwrap();
        }
    }
}

#[test]
fn help_completions_and_the_man_page_have_every_setting() {
    command().debug_assert();
    let print = |args| match invoke(&[], args).action {
        Action::Print(page) => String::from_utf8(page).unwrap().replace("\\-", "-"),
        other => panic!("{other:?}"),
    };
    let (bash, zsh) = (print(&["completions", "bash"]), print(&["completions", "zsh"]));
    assert!(bash.contains("inside any deny"));
    for page in [command().render_help().to_string(), print(&["man"]), bash, zsh] {
        for setting in settings::ALL {
            assert!(page.contains(&format!("--{}", setting.name)), "{}", setting.name);
        }
    }
}
