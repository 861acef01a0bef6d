//! Describing a server (`Setup`) and the running binary (`Server`).

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use super::process::signal;
use super::{Client, Connection, Dir, Finished, Process, Protocol, Reply, is_root, run, tls};

pub const BINARY: &str = env!("CARGO_BIN_EXE_pooled-static");

/// Files, flags and environment for a server.
///
/// The server runs in `home`. Unless the test says otherwise, it serves `home/root` and listens on
/// a free loopback port. Clones share the directories.
#[derive(Clone)]
pub struct Setup {
    pub home: Dir,
    pub root: Dir,
    binary: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
    prefix: Vec<String>,
    defaults: Vec<[&'static str; 2]>,
}

impl Setup {
    pub fn new() -> Setup {
        let home = Dir::temporary();
        let defaults = vec![["--root", "root"], ["--listen", "127.0.0.1:0"]];
        let binary = std::env::var("POOLED_STATIC_BINARY").unwrap_or(BINARY.to_owned());
        Setup {
            root: home.dir("root"),
            home,
            binary,
            args: vec![],
            env: vec![],
            prefix: vec![],
            defaults,
        }
    }

    /// Puts a file under the root.
    pub fn file(self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Setup {
        self.root.write(name, content);
        self
    }

    /// Adds arguments. `--root` and `--listen` replace the harness's own.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Setup {
        for arg in args {
            self = self.without(arg.as_ref());
            self.args.push(arg.as_ref().to_owned());
        }
        self
    }

    /// Leaves out the harness's `--root` or `--listen`, so that a file or a variable can set it.
    pub fn without(mut self, flag: &str) -> Setup {
        self.defaults.retain(|[name, _]| *name != flag);
        self
    }

    /// Writes `home/config.toml` and passes it to `--config`.
    pub fn config(self, text: &str) -> Setup {
        self.home.write("config.toml", text);
        self.args(["--config", "config.toml"])
    }

    pub fn binary(self, path: &str) -> Setup {
        Setup { binary: path.to_owned(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Setup {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Runs the server under another program, such as `strace` or `prlimit`.
    pub fn prefix(mut self, command: impl IntoIterator<Item = impl AsRef<str>>) -> Setup {
        self.prefix.extend(command.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Listens both plainly and with TLS, with the pair `home/cert.pem` and `home/key.pem`.
    pub fn tls(self) -> Setup {
        let identity = tls::Identity::new(&["localhost", "127.0.0.1"]);
        self.home.write("cert.pem", identity.certificate_pem).write("key.pem", identity.key_pem);
        self.args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"])
            .args(["--listen", "http://127.0.0.1:0"])
            .args(["--listen", "https://127.0.0.1:0"])
    }

    pub fn admin(self) -> Setup {
        self.args(["--admin", "127.0.0.1:0"])
    }

    /// Makes file permissions bind the server even when the tests run as root.
    pub fn unprivileged(self) -> Setup {
        if is_root() { self.args(["--user", "nobody"]) } else { self }
    }

    pub fn command(&self) -> Command {
        let mut words = self.prefix.iter().chain([&self.binary]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(self.defaults.as_flattened()).args(&self.args);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"POOLED_STATIC_") {
                command.env_remove(name);
            }
        }
        command.envs(self.env.iter().cloned()).current_dir(self.home.path());
        command
    }

    /// Runs a command line that ends by itself: a subcommand, or a start that fails.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        run(&mut self.clone().args(args).command())
    }

    /// Starts the server and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Server {
        let process = Process::spawn(&mut self.command());
        process.wait_for_lines("serving /", 1);
        let pid = innermost(process.pid());
        Server { process, pid, home: self.home.clone(), root: self.root.clone() }
    }
}

/// The process itself, or its descendant if it is a wrapper that forks, as `strace` does.
fn innermost(pid: u32) -> u32 {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    let child = children.unwrap_or_default().split_whitespace().next_back().map(str::parse);
    child.map_or(pid, |child| innermost(child.unwrap()))
}

/// A running server. Dropping it kills it, and fails the test if any of its threads panicked.
pub struct Server {
    process: Process,
    pid: u32,
    pub home: Dir,
    pub root: Dir,
}

impl Server {
    /// The server's own process, also under a prefix.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The address on the first start-up line that begins with `prefix`.
    #[track_caller]
    pub fn announced(&self, prefix: &str) -> SocketAddr {
        let line = self.wait_for_line(prefix);
        line[prefix.len()..].split('/').next().unwrap().parse().unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.announced("listening on http://")
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.announced("listening on https://")
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.announced("admin on http://")
    }

    pub fn url(&self, target: &str) -> String {
        format!("http://{}{target}", self.address())
    }

    pub fn tls_url(&self, target: &str) -> String {
        format!("https://{}{target}", self.tls_address())
    }

    pub fn client(&self, protocol: Protocol) -> Client {
        Client::new(if protocol.is_tls() { self.tls_address() } else { self.address() }, protocol)
    }

    /// One GET over a new plain HTTP/1.1 connection.
    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.client(Protocol::Http1).get(target)
    }

    pub fn connect(&self) -> Connection {
        Connection::plain(self.address()).unwrap()
    }

    pub fn connect_tls(&self) -> Connection {
        Connection::tls(self.tls_address(), "localhost", &["http/1.1"]).unwrap()
    }

    #[track_caller]
    pub fn admin_get(&self, target: &str) -> Reply {
        Client::new(self.admin_address(), Protocol::Http1).get(target)
    }

    /// A sample, named with its labels but no prefix: `requests_total{status="200"}`.
    pub fn try_metric(&self, name: &str) -> Option<f64> {
        let start = format!("pooled_static_{name} ");
        let page = self.admin_get("/metrics").text();
        page.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        self.try_metric(name).unwrap_or_else(|| panic!("there is no metric {name}"))
    }

    pub fn stdout(&self) -> String {
        self.process.stdout()
    }

    pub fn stderr(&self) -> String {
        self.process.stderr()
    }

    /// Waits for a line on stderr that contains `text`; an earlier one counts.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        self.wait_for_lines(text, 1)
    }

    /// Waits until `count` lines on stderr contain `text`, and returns the last of them.
    #[track_caller]
    pub fn wait_for_lines(&self, text: &str, count: usize) -> String {
        self.process.wait_for_lines(text, count)
    }

    /// Sends a signal: `"TERM"`, `"HUP"`, `"USR1"`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        assert!(signal(self.pid, name), "the server is gone");
    }

    /// Waits until the server has done all that it can, background work included.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        let all_asleep = || {
            let mut threads = std::fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap();
            threads.all(|thread| {
                let stat = std::fs::read_to_string(thread.unwrap().path().join("stat"));
                stat.is_ok_and(|stat| stat.contains(") S "))
            })
        };
        super::wait_until("the server to go idle", || (0..10).all(|_| all_asleep()));
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Finished {
        self.process.finish()
    }

    /// Shuts the server down gracefully.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.signal("TERM");
        self.wait_for_exit()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Killing only a wrapper would leave the server running.
        if self.pid != self.process.pid() && self.is_running() {
            signal(self.pid, "KILL");
        }
        if !std::thread::panicking() {
            assert!(!self.stderr().contains("panicked at"), "the server panicked");
        }
    }
}
