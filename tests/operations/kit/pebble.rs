//! Pebble, an ACME server for tests, on loopback. It checks challenges at `localhost`, and rejects a third of good nonces.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::json;

use crate::support::{Connection, Dir, Process, Server, Setup, tls, wait_for, wait_until};

pub const BINDING_KEY: &str = "c2VjcmV0LW9mLXRoZS10ZXN0cy1vd24tYXV0aG9yaXR5";

pub struct Pebble {
    /// Where it looks for each kind of challenge.
    pub tls: SocketAddr,
    pub http: SocketAddr,
    address: SocketAddr,
    home: Dir,
    process: Option<Process>,
}

/// Below the ports that the kernel hands out, so that it stays free.
pub fn fixed_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let port =
        || 20_000 + std::process::id() as u16 % 100 * 100 + NEXT.fetch_add(1, Ordering::Relaxed);
    wait_for("a free port", || {
        TcpListener::bind(("127.0.0.1", port())).and_then(|it| it.local_addr()).ok()
    })
}

impl Pebble {
    /// Not started yet.
    pub fn new() -> Pebble {
        let ([tls, http, address], home) = ([(); 3].map(|()| fixed_address()), Dir::temporary());
        let identity = tls::Identity::new(&["127.0.0.1"]);
        home.write("cert.pem", identity.certificate_pem).write("key.pem", identity.key_pem);
        Pebble { tls, http, address, home, process: None }
    }

    pub fn start(self) -> Pebble {
        self.start_with(90 * 86_400, false)
    }

    pub fn start_with(mut self, lifetime_seconds: u64, needs_binding: bool) -> Pebble {
        let config = json!({ "pebble": {
            "listenAddress": self.address, "certificate": "cert.pem", "privateKey": "key.pem",
            "httpPort": self.http.port(), "tlsPort": self.tls.port(),
            "certificateValidityPeriod": lifetime_seconds, "retryAfter": { "authz": 1, "order": 1 },
            "domainBlocklist": ["blocked.test"],
            "externalAccountBindingRequired": needs_binding, "externalAccountMACKeys": { "one": BINDING_KEY },
        }});
        self.home.write("config.json", config.to_string());
        let mut command = Command::new("pebble");
        command.args(["-config", "config.json"]).current_dir(self.home.path());
        command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "33"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        self.process = Some(Process::spawn(&mut command));
        wait_until("Pebble to listen", || TcpStream::connect(self.address).is_ok());
        self
    }

    /// A server that wants a certificate for `localhost`, and listens where `listen` says.
    pub fn client(&self, listen: SocketAddr) -> Setup {
        let directory = format!("https://{}/dir", self.address);
        let setup = Setup::new().file("a", "a").args([
            "--acme",
            "localhost",
            "--acme-directory",
            &directory,
        ]);
        let setup = setup.args(["--acme-ca-file", &self.home.arg("cert.pem")]);
        let state = setup.home.arg("xdg");
        setup
            .env("XDG_STATE_HOME", &state)
            .args(["--listen", &format!("localhost:{}", listen.port())])
    }

    /// Its directory in a state directory.
    pub fn state_name(&self) -> String {
        format!("acme/127.0.0.1_{}_dir", self.address.port())
    }

    pub fn orders(&self) -> usize {
        self.log().matches("Added order").count()
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().stdout()
    }
}

pub fn certificate_of(server: &Server) -> Vec<u8> {
    let connect = || {
        Connection::tls(server.announced("listening on https://"), "localhost", &["http/1.1"]).ok()
    };
    wait_for("a certificate", connect).certificate().to_vec()
}
