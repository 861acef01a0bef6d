//! Running under systemd, in a container, or behind a proxy on the same machine.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::time::{Duration, Instant};

use crate::kit::{LARGE, Usage, ask, failing_call, lines_with, spare_address, tool};
use crate::support::{
    BINARY, Client, PATIENCE, Process, Protocol, Request, Server, Setup, is_root, noise, wait_until,
};

fn site() -> Setup {
    Setup::new().file("a", "a")
}

#[test]
fn shutdown_delay_keeps_serving_while_readiness_fails() {
    let server = site().admin().args(["--shutdown-delay", "10m"]).start();
    let mut established = server.client(Protocol::Http1);
    established.get("/a").serves("a");
    server.signal("TERM");
    wait_until("readiness to fail", || server.admin_get("/readyz").status == 503);
    server.admin_get("/healthz").has_status(200);
    assert_eq!(server.metric("draining"), 1.0);
    established.get("/a").serves("a");
    server.get("/a").serves("a");
}

#[test]
fn shutdown_follows_the_delay() {
    let mut server = site().args(["--shutdown-delay", "1s"]).start();
    let start = Instant::now();
    server.stop().succeeded();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn systemd_is_told_of_readiness_and_of_stopping() {
    let setup = site();
    let path = setup.home.arg("notify");
    assert_notifies(setup, &UnixDatagram::bind(&path).unwrap(), &path);
}

#[test]
fn systemd_is_told_on_an_abstract_socket_too() {
    let name = format!("pooled-static-{}", fastrand::u64(..));
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
    assert_notifies(site(), &systemd.unwrap(), &format!("@{name}"));
}

fn assert_notifies(setup: Setup, systemd: &UnixDatagram, address: &str) {
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let wait_for_state = |state| loop {
        let mut message = [0; 1024];
        let length = systemd.recv(&mut message).unwrap_or_else(|_| panic!("no {state}"));
        if String::from_utf8_lossy(&message[..length]).lines().any(|line| line == state) {
            break;
        }
    };
    let mut server = setup.env("NOTIFY_SOCKET", address).start();
    wait_for_state("READY=1");
    server.signal("HUP");
    wait_for_state("RELOADING=1");
    wait_for_state("READY=1");
    server.get("/a").serves("a");
    server.stop().succeeded();
    wait_for_state("STOPPING=1");
}

#[test]
#[ignore = "needs systemd-socket-activate"]
fn inherited_sockets_replace_the_listeners_and_take_their_named_roles() {
    let [plain, secure, admin] = [(); 3].map(|()| spare_address());
    let sockets = format!("-l {plain} -l {secure} -l {admin} --fdname=http:https:admin");
    let setup = site().args(["--tls-self-signed"]).prefix(["systemd-socket-activate"]);
    let setup = setup.prefix(sockets.split(' '));
    let activator = Process::spawn(&mut setup.command());
    activator.wait_for_lines("Listening on", 3);
    // This request is sent before the server exists.
    Client::new(plain, Protocol::Http1).get("/a").serves("a");
    Client::new(secure, Protocol::Http2Tls).get("/a").serves("a");
    Client::new(admin, Protocol::Http1).get("/healthz").has_status(200);
    activator.wait_for_lines("serving /", 1);
    assert_eq!(activator.stderr().matches("listening on http").count(), 2);
}

/// Waits to start the server on one socket of this name.
fn activator(setup: Setup, name: &str) -> (Process, std::net::SocketAddr) {
    let address = spare_address();
    let command = format!("systemd-socket-activate -l {address} --fdname={name}");
    let activator = Process::spawn(&mut setup.prefix(command.split(' ')).command());
    activator.wait_for_lines("Listening on", 1);
    (activator, address)
}

#[test]
#[ignore = "needs systemd-socket-activate"]
fn shipped_socket_is_refused_with_a_certificate_and_the_error_names_one_that_works() {
    let unit = include_str!("../../conf/pooled-static.socket");
    let name = unit.lines().find_map(|line| line.strip_prefix("FileDescriptorName=")).unwrap();
    let setup = site().tls();
    let (mut refused, address) = activator(setup.clone(), name);
    let outcome = Client::new(address, Protocol::Http1).try_send(&Request::get("/a"));
    assert!(outcome.is_err(), "it serves plain HTTP");
    assert!(
        !refused.finish().says("certificate").says("FileDescriptorName=https").status.success()
    );

    for (setup, name, protocol) in
        [(site(), name, Protocol::Http1), (setup, "https", Protocol::Http1Tls)]
    {
        let (_activator, address) = activator(setup.clone(), name);
        Client::new(address, protocol).get("/a").serves("a");
    }
}

#[test]
fn sigusr2_is_logged_and_ignored() {
    let mut server = site().start();
    let mut established = server.client(Protocol::Http1);
    established.get("/a").serves("a");
    server.signal("USR2");
    server.wait_for_line("SIGUSR2");
    established.get("/a").serves("a");
    server.stop().succeeded();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_shipped_units() {
    let setup = Setup::new();
    let service = include_str!("../../conf/pooled-static.service");
    setup.home.write("pooled-static.socket", include_str!("../../conf/pooled-static.socket"));
    // The program must exist.
    let service = service.replace("/usr/local/bin/pooled-static", BINARY);
    setup.home.write("pooled-static.service", service);
    let verify = "systemd-analyze verify ./pooled-static.service ./pooled-static.socket";
    let warnings = tool(&setup, verify).stderr;
    assert!(!warnings.contains("pooled-static"), "{warnings}");
    tool(&setup, "systemd-analyze security --offline=true --threshold=20 ./pooled-static.service");
}

/// The unit's `DynamicUser=` has this effect.
#[test]
#[ignore = "needs strace"]
fn files_are_served_and_confined_without_openat2() {
    let setup = failing_call(site(), "openat2", "ENOSYS");
    setup.home.write("secret", "secret");
    setup.root.link("inside", "a").link("outside", "../secret");
    let server = setup.start();
    server.get("/a").serves("a");
    server.get("/inside").serves("a");
    server.get("/outside").has_status(404);
}

fn fetch_over_unix_socket(server: &Server, target: &str) -> Vec<u8> {
    let mut socket = UnixStream::connect(server.home.join("socket")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "GET {target} HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = vec![];
    socket.read_to_end(&mut reply).unwrap();
    reply
}

fn on_unix_socket() -> Setup {
    let setup = site();
    let address = format!("unix:{}", setup.home.arg("socket"));
    setup.args(["--listen", &address])
}

#[test]
fn unix_socket_serves_small_and_large_files() {
    let large = noise(1, LARGE);
    let setup = on_unix_socket().file("large", &large).args(["--loops", "2", "--access-log", "-"]);
    let mut server = setup.start();
    server.wait_for_line(&format!("listening on unix:{}", setup.home.arg("socket")));
    assert!(fetch_over_unix_socket(&server, "/a").ends_with(b"\r\n\r\na"));
    assert!(fetch_over_unix_socket(&server, "/large").ends_with(&large));
    assert_eq!(server.stop().succeeded().stdout.lines().count(), 2);
}

#[test]
fn unix_socket_is_taken_over_only_from_a_dead_server() {
    let setup = on_unix_socket();
    let first = setup.start();
    assert!(!setup.run(&[]).says("in use").status.success());
    assert!(fetch_over_unix_socket(&first, "/a").ends_with(b"\r\n\r\na"));
    drop(first);
    assert!(setup.home.join("socket").exists(), "a killed server leaves its socket");
    assert!(fetch_over_unix_socket(&setup.start(), "/a").ends_with(b"\r\n\r\na"));

    setup.home.replace("socket", "a file");
    assert!(!setup.run(&[]).says("error: ").status.success());
    assert_eq!(setup.home.read("socket"), b"a file");
}

#[test]
fn draining_server_leaves_the_unix_socket_of_its_successor() {
    let setup = on_unix_socket().file("large", noise(1, LARGE)).args(["--drain-timeout", "10m"]);
    let path = setup.home.join("socket");
    let mut old = setup.start();
    let mut download = UnixStream::connect(&path).unwrap();
    download.set_read_timeout(Some(PATIENCE)).unwrap();
    download.write_all(b"GET /large HTTP/1.0\r\n\r\n").unwrap();
    download.read_exact(&mut [0]).unwrap();
    old.signal("TERM");
    wait_until("the listener to close", || UnixStream::connect(&path).is_err());
    let new = setup.start();
    assert!(old.is_running());
    drop(download);
    old.wait_for_exit().succeeded();
    assert!(fetch_over_unix_socket(&new, "/a").ends_with(b"\r\n\r\na"));
}

fn as_pid_1() -> Server {
    let unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"];
    let setup = site().file("large", noise(1, LARGE)).args(["--drain-timeout", "10m"]);
    let server = setup.prefix(unshare).start();
    assert!(Usage::of(&server).status("NSpid").ends_with("\t1"));
    server
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn signals_work_as_pid_1() {
    for signal in ["TERM", "INT"] {
        let mut server = as_pid_1();
        server.signal("HUP");
        server.wait_for_line("reloaded the configuration");
        server.get("/a").serves("a");
        server.signal(signal);
        server.wait_for_exit().succeeded();
    }
}

/// The kernel ignores a signal that PID 1 raises to end itself.
#[test]
#[ignore = "needs unshare and user namespaces"]
fn second_signal_ends_pid_1_at_once() {
    let mut server = as_pid_1();
    let mut stalled = ask(&server, "/large");
    stalled.download(false).unwrap();
    server.signal("TERM");
    server.wait_for_line("draining");
    server.signal("TERM");
    wait_until("the server to exit", || !server.is_running());
}

fn as_nobody() -> Setup {
    assert!(is_root(), "this test needs root");
    site().args(["--user", "nobody"])
}

#[test]
#[ignore = "needs root"]
fn user_is_dropped_to_on_every_thread_after_binding() {
    let privileged = format!("{}:980", spare_address().ip());
    let setup = as_nobody().file("secret", "secret").args(["--listen", &privileged]);
    setup.root.chmod("secret", 0o640);
    let server = setup.start();
    assert!(TcpStream::connect(&privileged).is_ok());
    server.get("/a").serves("a");
    server.get("/secret").has_status(403);

    let usage = Usage::of(&server);
    let id = |flag| tool(&setup, &format!("id {flag} nobody")).stdout.trim().to_owned();
    let (user, group) = (id("-u"), id("-g"));
    for (thread, name) in usage.threads() {
        let status = |field| usage.thread_status(&thread, field);
        assert_eq!(status("Uid"), [user.as_str(); 4].join("\t"), "{name}");
        assert_eq!(status("Gid"), [group.as_str(); 4].join("\t"), "{name}");
        assert!(status("Groups").split(' ').all(|group| group != "0"), "{name}");
        assert_eq!(status("CapPrm"), "0".repeat(16), "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn user_who_cannot_reread_the_key_or_reopen_the_log_is_warned_at_start() {
    let setup = as_nobody().tls().args(["--access-log", "logs/access.log"]);
    setup.home.write("logs/access.log", "").chmod("key.pem", 0o600);
    let mut server = setup.start();
    server.wait_for_line("key.pem");
    server.wait_for_line("logs/access.log");
    server.client(Protocol::Http1Tls).get("/a").serves("a");
    server.stop().succeeded();
    assert!(!setup.home.read("logs/access.log").is_empty());

    setup.home.chmod("key.pem", 0o644).chmod("logs", 0o777).chmod("logs/access.log", 0o666);
    let mut server = setup.start();
    server.stop().succeeded();
    assert_eq!(lines_with(&server, "warn"), 0, "{}", server.stderr());
}

#[test]
fn unknown_user_is_an_error() {
    let finished = site().run(&["--user", "no-such-user"]);
    assert!(!finished.says("error: ").says("no-such-user").status.success());
}
