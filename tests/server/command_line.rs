//! Starting the server: help, settings and their precedence, listeners, and clear failures.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::support::{BINARY, Finished, PATIENCE, Protocol, Server, Setup, run, wait_until};
use crate::ways::TEN;

/// Asserts one clear message that mentions `subject`, and an ordinary failure rather than a crash.
#[track_caller]
pub fn assert_refused(finished: &Finished, subject: &str) {
    assert!(matches!(finished.status.code(), Some(1 | 2)), "{finished:?}");
    assert!(finished.stderr.starts_with("error: "), "{finished:?}");
    assert!(!finished.says(subject).stderr.contains("panicked"), "{finished:?}");
}

#[track_caller]
fn assert_refused_with_a_hint(finished: &Finished, subject: &str) {
    assert_refused(finished, subject);
    assert!(
        finished.stderr.lines().nth(1).is_some_and(|hint| hint.starts_with("  ")),
        "{finished:?}"
    );
}

fn worker_threads(server: &Server) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let names = threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("comm")));
    names.flatten().filter(|name| name.starts_with("worker-")).count()
}

#[test]
fn help_names_the_flags_their_defaults_and_the_subcommands() {
    let help = run(Command::new(BINARY).arg("--help"));
    assert_eq!(help.succeeded().stderr, "");
    let expected = "--root --listen --port --workers --queue --cache-size --index --dotfiles \
        --symlinks --etag --access-log --header-timeout --idle-timeout --send-timeout \
        --max-connections --drain-timeout --config --compress --listing --spa --clean-urls \
        --base-path --cors --header --immutable 127.0.0.1:8080 128MiB check explain";
    for word in expected.split(' ') {
        help.says(word);
    }
}

#[test]
fn version_is_that_of_the_package() {
    let version = run(Command::new(BINARY).arg("--version"));
    assert_eq!(
        version.succeeded().stdout,
        format!("pooled-static {}\n", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn completions_and_the_man_page_come_from_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        run(Command::new(BINARY).args(["completions", shell])).succeeded().says("clean-urls");
    }
    run(Command::new(BINARY).arg("man")).succeeded().says(".TH").says(r"clean\-urls");
}

#[test]
fn it_announces_the_url_the_root_and_the_workers_on_stderr() {
    let mut server = Setup::new().args(["--workers", "8"]).start();
    let root = server.root.path().canonicalize().unwrap();
    let lines =
        format!("listening on {}\nserving {} with 8 workers\n", server.url("/"), root.display());
    assert_eq!(server.stderr(), lines);
    wait_until("8 threads named worker-N", || worker_threads(&server) == 8);
    server.get("/").has_status(404);
    assert_eq!(server.stop().succeeded().stdout, "");
}

#[test]
fn without_flags_it_serves_the_working_directory_on_loopback() {
    let setup = Setup::new().without("--root").without("--listen").args(["-p", "0"]);
    let server = setup.file("ten.txt", TEN).start();
    assert_eq!(server.address().ip().to_string(), "127.0.0.1");
    server.get("/root/ten.txt").serves(TEN);
}

#[test]
fn workers_can_be_sized_by_the_cores() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for (flags, count) in [
        (&[][..], (2 * cores).max(32)),
        (&["--workers", "cpu"], cores),
        (&["--workers", "io"], 2 * cores),
    ] {
        Setup::new().args(flags).start().wait_for_line(&format!("with {count} worker"));
    }
}

#[test]
fn it_listens_on_several_addresses_of_any_kind() {
    let setup = Setup::new().file("ten.txt", TEN);
    let socket = setup.home.arg("http.sock");
    let server =
        setup.args(["--listen", "localhost:0", "--listen", &format!("unix:{socket}")]).start();
    server.get("/ten.txt").serves(TEN);
    server.wait_for_line(&format!("listening on unix:{socket}"));
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /ten.txt HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with(TEN), "{reply}");
}

#[test]
fn a_self_signed_server_needs_no_files() {
    let server = Setup::new().file("ten.txt", TEN).args(["--tls-self-signed"]).start();
    for protocol in [Protocol::Http1Tls, Protocol::Http2Tls] {
        server.client(protocol).get("/ten.txt").serves(TEN);
    }
}

#[test]
fn a_root_that_is_not_a_directory_is_refused() {
    let setup = Setup::new().file("ten.txt", TEN);
    for root in ["nowhere", "root/ten.txt"] {
        assert_refused_with_a_hint(&setup.run(&["--root", root]), root);
    }
}

#[test]
fn a_port_in_use_is_refused_and_never_shared() {
    let foreign = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = ["1", "4"].map(|loops| Setup::new().args(["--loops", loops]).start());
    for address in servers.iter().map(Server::address).chain(foreign.local_addr()) {
        for loops in ["1", "4"] {
            let address = address.to_string();
            let second = Setup::new().run(&["--listen", &address, "--loops", loops]);
            assert_refused_with_a_hint(second.says("in use"), &address);
        }
    }
}

#[test]
fn a_bad_value_is_refused_with_the_name_of_its_setting() {
    for (name, value) in [
        ("workers", "0"),
        ("workers", "many"),
        ("queue", "-1"),
        ("loops", "0"),
        ("port", "65536"),
        ("listen", "127.0.0.1:http:80"),
        ("cache-size", "12parsecs"),
        ("idle-timeout", "soon"),
        ("max-connections", "0"),
        ("symlinks", "sometimes"),
        ("compress", "maybe"),
        ("header", "no colon"),
        ("header", "Content-Length: 1"),
        ("header", "X-Split: a\r\nb"),
        ("immutable", "[a"),
        ("trusted-proxies", "10.0.0.0/99"),
    ] {
        let setup = Setup::new().without("--listen");
        assert_refused(&setup.run(&["check", &format!("--{name}={value}")]), name);
        let variable = format!("POOLED_STATIC_{}", name.to_uppercase().replace('-', "_"));
        let finished = setup.env(&variable, value).run(&["check"]);
        assert_refused(&finished, if finished.stderr.contains(name) { name } else { &variable });
    }
}

#[test]
fn a_missing_file_or_user_is_refused_by_name() {
    for args in [
        &["--config", "absent.toml"][..],
        &["--access-log", "absent/access.log"],
        &["--tls-cert", "absent.pem", "--tls-key", "absent.pem"],
        &["--user", "absent-user"],
    ] {
        assert_refused(&Setup::new().run(args), "absent");
    }
}

#[test]
fn a_misspelt_flag_gets_a_suggestion() {
    assert_refused(&Setup::new().run(&["--wrokers", "2"]), "--workers");
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let files = Setup::new().file("file", "file").file("variable", "variable").file("flag", "flag");
    let file = files.config("workers = 3\nindex = ['file']\ndotfiles = 'allow'").file(".a", TEN);
    let variable =
        file.clone().env("POOLED_STATIC_WORKERS", "4").env("POOLED_STATIC_INDEX", "variable");
    let flag = variable.clone().args(["--workers", "5", "--index", "flag"]);
    for (setup, workers, index) in [(file, 3, "file"), (variable, 4, "variable"), (flag, 5, "flag")]
    {
        let server = setup.start();
        server.wait_for_line(&format!("with {workers} workers"));
        server.get("/").serves(index);
        server.get("/.a").serves(TEN);
    }
}

#[test]
fn paths_in_the_config_file_are_relative_to_it() {
    let setup = Setup::new().without("--root").without("--listen");
    let text = "root = 'root'\nlisten = '127.0.0.1:0'\naccess-log = 'access.log'";
    let etc = setup.home.dir("etc");
    etc.write("server.toml", text).write("root/ten.txt", TEN);
    let mut server = setup.env("POOLED_STATIC_CONFIG", "etc/server.toml").start();
    server.get("/ten.txt").serves(TEN);
    server.stop().succeeded();
    assert!(String::from_utf8(etc.read("access.log")).unwrap().contains("GET /ten.txt"));
}

#[test]
fn the_shipped_config_file_serves_the_shipped_page() {
    let package = env!("CARGO_MANIFEST_DIR");
    let config = format!("{package}/conf/pooled-static.toml");
    let server = Setup::new().without("--root").args(["--config", &config]).start();
    server.get("/").serves(std::fs::read(format!("{package}/www/index.html")).unwrap());
}
