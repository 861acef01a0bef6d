//! Defaults, precedence, and the forms in which a value may be written.

use std::time::Duration;

use super::{HASH, Scratch, from_file, from_flags, invoke};
use crate::config::auth::PasswordHash;
use crate::config::{Action, Cors, Dotfiles, LogFormat, LogTarget, Role, Symlinks};
use crate::pool::sizing;

#[test]
fn defaults_are_private_and_cautious() {
    let config = from_flags("").unwrap();
    assert_eq!(config.listeners.len(), 1);
    assert_eq!(config.listeners[0].address.to_string(), "127.0.0.1:8080");
    assert_eq!(config.workers, 32.max(2 * sizing::cores()));
    assert_eq!((config.queue, config.loops, config.cache_size), (65536, 1, None));
    assert_eq!(
        (config.max_connections, config.limit_rate, &config.access_log),
        (None, None, &None)
    );
    let site = &config.sites[0];
    let root = &site.mounts[0];
    assert_eq!(root.root, std::env::current_dir().unwrap());
    assert_eq!((root.dotfiles, root.symlinks), (Dotfiles::Deny, Symlinks::Inside));
    assert!(site.compress && !root.listing && site.cors == Cors::Off && site.base_path.is_empty());
    assert_eq!(site.error_pages, []);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let file = "workers = 1\nqueue = 1\nloops = 1\nlisting = true\nindex = ['a', 'b']";
    let variables =
        [("POOLED_STATIC_WORKERS", "2"), ("POOLED_STATIC_QUEUE", "2"), ("POOLED_STATIC_LOOPS", "")];
    let flags = ["--workers", "9", "--workers", "3", "--listing=off", "--index", "c"];
    let config = Scratch::new().load_with(file, &variables, &flags).unwrap();
    assert_eq!((config.workers, config.queue, config.loops), (3, 2, 1));
    let root = &config.sites[0].mounts[0];
    assert_eq!((root.listing, &root.index[..]), (false, &["c".to_owned()][..]));
}

#[test]
fn headers_merge_by_name() {
    let file = "header = ['X-A: file', 'X-B: file']";
    let variables = [("POOLED_STATIC_HEADER", "Link: <a>, <b>\nLink: <c>")];
    let config = Scratch::new().load_with(file, &variables, &["--header", "x-a:flag"]).unwrap();
    let lines = config.sites[0].headers.iter().map(|(name, value)| format!("{name}: {value}"));
    assert_eq!(Vec::from_iter(lines), ["X-B: file", "Link: <a>, <b>", "Link: <c>", "x-a: flag"]);
}

#[test]
fn the_port_variable_that_kubernetes_injects_is_ignored() {
    let variables = [("POOLED_STATIC_PORT", "tcp://10.0.0.1:80")];
    let config = invoke(&variables, &[]).sources.load().unwrap();
    assert_eq!(config.listeners[0].address.to_string(), "127.0.0.1:8080");
}

#[test]
fn flags_count_on_both_sides_of_a_subcommand() {
    let args = ["--index", "a", "explain", "--spa", "/x", "-H", "Accept: */*", "--index", "b"];
    let invocation = invoke(&[], &args);
    let headers = vec![("Accept".into(), "*/*".into())];
    assert_eq!(invocation.action, Action::Explain { url: "/x".into(), headers });
    let site = &invocation.sources.load().unwrap().sites[0];
    assert!(site.mounts[0].shell.is_some());
    assert_eq!(site.mounts[0].index, ["a", "b"]);
}

#[test]
fn paths_in_the_file_are_relative_to_it() {
    let scratch = Scratch::new();
    let config = scratch.load("root = './a/'\naccess-log = 'log'\nlisten = 'unix:s'").unwrap();
    assert_eq!(config.sites[0].mounts[0].root.as_os_str(), scratch.path("a"));
    assert_eq!(config.access_log, Some(LogTarget::File(scratch.path("log"))));
    let socket = format!("unix:{}", scratch.path("s").display());
    assert_eq!(config.listeners[0].address.to_string(), socket);
}

#[test]
fn words_and_units_are_read_in_any_letter_case() {
    let config = from_file(
        "workers = 'CPU'\ncache-size = '64 MIB'\nidle-timeout = '2M'\nlog-format = ' Json '\n\
         compress = 'OFF'\nlimit-rate = '1kib/s'\nhsts = '365D'\naccess-log = 'Off'\n\
         cors = 'HTTPS://App.Example.com:443/'\nqueue = 1_000",
    );
    assert_eq!((config.workers, config.queue), (sizing::cpu_bound(), 1000));
    assert_eq!((config.cache_size, config.limit_rate), (Some(64 << 20), Some(1024)));
    assert_eq!(config.timeouts.idle, Duration::from_secs(120));
    assert_eq!((config.log_format, &config.access_log), (LogFormat::Json, &None));
    let site = &config.sites[0];
    assert_eq!((site.compress, site.hsts.as_deref()), (false, Some("max-age=31536000")));
    assert_eq!(site.cors, Cors::Origins(vec!["https://app.example.com".into()]));
}

#[test]
fn files_work_however_an_editor_saved_them() {
    let savers: [fn(&str) -> String; 4] = [
        |text| text.replace('\n', "\r"),
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', " \t# note\n\n# comment\n  "),
    ];
    for save in savers {
        let scratch = Scratch::new();
        scratch.write("users", save(&format!("ann:{HASH}\nzoë:{HASH}:a comment\n")));
        let config = scratch.load(save("workers = 3\n[[auth]]\nhtpasswd = 'users'\n")).unwrap();
        let users = &config.sites[0].realms[0].login.as_ref().unwrap().users;
        assert_eq!((config.workers, users.len()), (3, 2));
        assert_eq!([&users["ann"], &users["zoë"]], [&PasswordHash::Bcrypt(HASH.into()); 2]);
    }
}

#[test]
fn each_load_reads_the_files_anew_and_the_last_user_can_be_removed() {
    let scratch = Scratch::new();
    scratch.write("site.toml", "[[auth]]\nhtpasswd = 'users.htpasswd'");
    let sources = invoke(&[], &["--config", scratch.path("site.toml").to_str().unwrap()]).sources;
    let users = || sources.load().unwrap().sites[0].realms[0].login.as_ref().unwrap().users.len();
    assert_eq!(users(), 1);
    scratch.write("users.htpasswd", "");
    assert_eq!(users(), 0);
}

#[test]
fn a_certificate_makes_listeners_tls_unless_their_scheme_says_otherwise() {
    let config = from_flags(
        "--tls-self-signed --listen [::1]:1,HTTP://Localhost:2/ --listen https://:3 \
         --redirect-http :4 --admin unix:/run/a",
    )
    .unwrap();
    let listeners = config.listeners.iter().map(|l| (l.address.to_string(), l.role));
    let expected = [
        ("[::1]:1", Role::Tls),
        ("localhost:2", Role::Plain),
        (":3", Role::Tls),
        (":4", Role::RedirectHttp),
        ("unix:/run/a", Role::Admin),
    ];
    assert_eq!(Vec::from_iter(listeners), expected.map(|(address, role)| (address.into(), role)));
}

#[test]
fn port_replaces_only_public_ports_and_free_ports_never_clash() {
    let config = from_flags("--listen :1,:2 -p 0 --admin :1").unwrap();
    let addresses = config.listeners.iter().map(|listener| listener.address.to_string());
    assert_eq!(Vec::from_iter(addresses), [":0", ":0", ":1"]);
}
