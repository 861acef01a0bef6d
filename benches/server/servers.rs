//! How each server is configured and started: one event loop, tuned for speed.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use crate::Result;
use crate::fixtures::HOME;
use crate::machine::{self, Machine, Role};
use crate::support::is_root;
use crate::workload::{Cache, Feature, Setup};

pub const OURS: &str = "ours";
const IMMUTABLE: &str = "public, max-age=31536000, immutable";

#[derive(Clone, Copy)]
pub struct Server {
    pub name: &'static str,
    program: &'static str,
    /// They are followed by the configuration file.
    arguments: &'static [&'static str],
    configure: fn(&Launch) -> String,
    /// Whether `configure` knows how to give this setup.
    pub offers: fn(&Setup) -> bool,
}

const NGINX: &[&str] = &["-p", ".", "-e", "stderr", "-c"];

#[rustfmt::skip]
pub const SERVERS: [Server; 6] = [
    Server { name: OURS, program: "pooled-static", arguments: &["--config"], configure: ours, offers: |_| true },
    Server { name: "nginx", program: "nginx", arguments: NGINX, configure: |launch| nginx(launch, "off"), offers: |_| true },
    Server { name: "nginx-aio", program: "nginx", arguments: NGINX, configure: |launch| nginx(launch, "threads"), offers: |it| it.feature != Feature::App },
    Server { name: "h2o", program: "h2o", arguments: &["-c"], configure: h2o, offers: |it| basics(it) && !it.quic },
    Server { name: "lighttpd", program: "lighttpd", arguments: &["-D", "-f"], configure: lighttpd, offers: |it| basics(it) && !it.quic && it.feature != Feature::App },
    Server { name: "caddy", program: "caddy", arguments: &["run", "--adapter", "caddyfile", "--config"], configure: caddy, offers: basics },
];

/// The servers that `names` asks for, or with no names all that can be found.
pub fn installed(names: &[String]) -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    for server in SERVERS {
        let named = names.iter().any(|name| name == server.name);
        match server.path() {
            Ok(_) if named || names.is_empty() => servers.push(server),
            Err(error) if named || server.name == OURS => return Err(error),
            Err(error) if names.is_empty() => eprintln!("leaving out {}: {error}", server.name),
            _ => {}
        }
    }
    Ok(servers)
}

impl Server {
    fn path(&self) -> Result<PathBuf> {
        if self.name != OURS {
            let path = machine::find(self.program);
            return Ok(path.ok_or_else(|| format!("{} is not on PATH", self.program))?);
        }
        let built = env!("CARGO_BIN_EXE_pooled-static");
        let path = env::var_os("POOLED_STATIC_BINARY").unwrap_or(built.into());
        Ok(fs::canonicalize(&path).map_err(|error| format!("{}: {error}", path.display()))?)
    }

    pub fn version(&self) -> String {
        let flag =
            if self.program == "nginx" || self.program == "lighttpd" { "-v" } else { "--version" };
        format!("{} {}", self.program, machine::version(self.path().unwrap_or_default(), flag))
    }

    /// Returns once the server accepts connections. `flags` go to ours alone.
    pub fn start(
        &self,
        setup: Setup,
        address: Ipv4Addr,
        root: &Path,
        machine: &Machine,
        flags: &str,
    ) -> Result<Running> {
        let directory = TempDir::with_prefix_in("run-", HOME)?;
        let port = TcpListener::bind((address, 0))?.local_addr()?.port();
        let (config, log) = (directory.path().join("config"), directory.path().join("output"));
        let launch = Launch {
            setup,
            address,
            port,
            root: root.display().to_string(),
            scratch: directory.path().display().to_string(),
            descriptors: machine.descriptors,
        };
        fs::write(&config, (self.configure)(&launch))?;

        let for_quic = setup.quic.then(|| machine::find(&format!("{}-h3", self.program))).flatten();
        let mut command = machine.command(Role::Server, for_quic.map_or_else(|| self.path(), Ok)?);
        command.args(self.arguments).arg(config).current_dir(&directory);
        command.args(when(self.name == OURS, flags).split_whitespace());
        let is_setting = |name: &str| name.starts_with("POOLED_STATIC_");
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| !is_setting(&name.to_string_lossy())));
        command.envs(["XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, directory.path())));
        let output = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);

        let started = Instant::now();
        let mut running =
            Running { process: command.spawn()?, port, started, _directory: directory };
        while TcpStream::connect((address, port)).is_err() {
            if running.process.try_wait()?.is_some() || started.elapsed().as_secs() >= 10 {
                return Err(format!("it did not start: {}", fs::read_to_string(log)?.trim()).into());
            }
            thread::sleep(Duration::from_micros(200));
        }
        Ok(running)
    }
}

/// A server's one process, which ends when this is dropped.
pub struct Running {
    process: Child,
    pub port: u16,
    pub started: Instant,
    _directory: TempDir,
}

impl Running {
    /// The CPU time of its threads, none of which ends during a run.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let times = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += times.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanoseconds))
    }

    /// A size from its status file, in MiB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = format!("{}/status", self.process.id());
        machine::proc_mib(status, field).map_err(|_| "it died".into())
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.process.id()))?.count())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

struct Launch {
    setup: Setup,
    address: Ipv4Addr,
    port: u16,
    root: String,
    scratch: String,
    descriptors: usize,
}

fn basics(setup: &Setup) -> bool {
    use Feature::{AccessLog, App, Compression, Listing};
    setup.cache != Cache::Off
        && matches!(setup.feature, Feature::None | Compression | AccessLog | Listing | App)
}

fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

fn ours(Launch { setup, address, port, root, scratch, .. }: &Launch) -> String {
    let tls = format!("tls-cert = '{HOME}/cert.pem'\ntls-key = '{HOME}/key.pem'");
    let cache = match setup.cache {
        Cache::On => "",
        Cache::Small => "cache-size = '8MiB'",
        Cache::Off => "cache-size = '0'",
    };
    let rules_and_site = |n| {
        format!(
            "[[headers]]\nmatch = '/section-{n}/**'\nset = {{ X-Section = '{n}' }}
             [[redirect]]\nfrom = '/old-{n}/*'\nto = '/section-{n}/$1'
             [[site]]\nhosts = ['site-{n}.example', '*.site-{n}.example']\nroot = '{root}'\n"
        )
    };
    let feature = match setup.feature {
        Feature::None | Feature::Compression => String::new(),
        Feature::AccessLog => format!("access-log = '{scratch}/access.log'"),
        Feature::Listing => "listing = true".into(),
        Feature::Redirect => "[[redirect]]\nfrom = '/old'\nto = '/1k.html'".into(),
        Feature::Spa => "spa = true".into(),
        Feature::Auth => format!("[[auth]]\nprefix = '/'\nhtpasswd = '{HOME}/htpasswd'"),
        Feature::ManyRules => (0..100).map(rules_and_site).collect(),
        Feature::RulesFiles => "rules-files = true".into(),
        Feature::AddressRules => {
            let networks = (0..10_000).map(|n| format!("'10.{}.{}.0/25',", n / 256, n % 256));
            format!("limit-requests = 1000000\ndeny = [{}]", String::from_iter(networks))
        }
        Feature::Admin => "admin = '127.0.0.1:0'".into(),
        Feature::App => "immutable = '/assets/**'".into(),
    };
    let tls = when(setup.tls, &tls);
    format!("root = '{root}'\nlisten = '{address}:{port}'\n{tls}\n{cache}\n{feature}\n")
}

fn nginx(Launch { setup, address, port, root, .. }: &Launch, aio: &str) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    // Started by root, some peers would become nobody, who may not be able to read the files.
    let user = when(is_root(), "user root;");
    let sendfile = if setup.tiny_files { "off" } else { "on" };
    let cache = if setup.cache == Cache::Off { "off" } else { "max=3000 inactive=60s" };
    // Newer versions prefer `http2 on`, which those before 1.25.1 do not know.
    let protocols = when(setup.tls, "ssl http2");
    let quic = format!("listen {address}:{port} quic; quic_gso on;");
    let quic = when(setup.quic, &quic);
    let feature = match setup.feature {
        Feature::None
        | Feature::ManyRules
        | Feature::RulesFiles
        | Feature::AddressRules
        | Feature::Admin => "",
        Feature::Compression => "gzip on; gzip_types text/css text/javascript text/plain;",
        Feature::AccessLog => "access_log access.log combined buffer=64k flush=1s;",
        Feature::Listing => "autoindex on;",
        Feature::Redirect => "absolute_redirect off; location = /old { return 301 /1k.html; }",
        Feature::App => {
            "gzip_static on; ssl_buffer_size 4k; open_file_cache off; expires -1;
             location /assets/ { expires 1y; }"
        }
        Feature::Spa => "location / { try_files $uri /index.html; }",
        // Not every build knows bcrypt, and those that do would hash for each request.
        Feature::Auth => &format!("auth_basic bench; auth_basic_user_file '{HOME}/plain-passwd';"),
    };
    format!(
        "daemon off; master_process off; pid pid; error_log stderr; {user}
         events {{ worker_connections 16384; multi_accept on; }}
         http {{
           types {{ text/html html; text/css css; text/javascript js; text/plain txt; image/png png; }}
           default_type application/octet-stream;
           {temporary} access_log off; log_not_found off;
           sendfile {sendfile}; aio {aio}; keepalive_requests 1000000000;
           open_file_cache {cache}; open_file_cache_errors on;
           server {{
             listen {address}:{port} backlog=4096 {protocols}; root '{root}'; {quic} {feature}
             ssl_certificate '{HOME}/cert.pem'; ssl_certificate_key '{HOME}/key.pem';
             ssl_protocols TLSv1.2 TLSv1.3;
           }}
         }}"
    )
}

fn h2o(Launch { setup, address, port, root, scratch, .. }: &Launch) -> String {
    let tls = format!(
        ", ssl: {{certificate-file: '{HOME}/cert.pem', key-file: '{HOME}/key.pem', \
         ocsp-update-interval: 0}}"
    );
    let feature = match setup.feature {
        Feature::Compression => "compress: ON",
        Feature::AccessLog => &format!("access-log: '{scratch}/access.log'"),
        Feature::Listing => "file.dirlisting: ON",
        Feature::App => {
            "file.send-compressed: ON\nhttp2-latency-optimization-min-rtt: 10\n\
             header.setifempty: 'Cache-Control: no-cache'"
        }
        _ => "",
    };
    let assets = format!(
        ", /assets: {{file.dir: '{root}/assets', header.set: 'Cache-Control: {IMMUTABLE}'}}"
    );
    let assets = when(setup.feature == Feature::App, &assets);
    [
        when(is_root(), "user: root"),
        "num-threads: 1\nmax-connections: 16384\nhttp1-request-timeout: 60",
        &format!("listen: {{host: {address}, port: {port}{}}}", when(setup.tls, &tls)),
        &format!("hosts: {{default: {{paths: {{/: {{file.dir: '{root}'}}{assets}}}}}}}"),
        feature,
    ]
    .join("\n")
}

fn lighttpd(Launch { setup, address, port, root, scratch, descriptors }: &Launch) -> String {
    let tls = format!(
        r#"server.modules += ("mod_openssl")
           ssl.engine = "enable"
           ssl.pemfile = "{HOME}/cert.pem"
           ssl.privkey = "{HOME}/key.pem""#
    );
    let feature = match setup.feature {
        Feature::Compression => &format!(
            r#"server.modules += ("mod_deflate")
               deflate.mimetypes = ("text/")
               deflate.cache-dir = "{scratch}""#
        ),
        Feature::AccessLog => &format!(
            r#"server.modules += ("mod_accesslog")
               accesslog.filename = "{scratch}/access.log""#
        ),
        Feature::Listing => r#"dir-listing.activate = "enable""#,
        _ => "",
    };
    let (tls, connections) = (when(setup.tls, &tls), descriptors / 2 - 10);
    format!(
        r#"server.document-root = "{root}"
           server.bind = "{address}"
           server.port = {port}
           server.listen-backlog = 4096
           server.max-fds = {descriptors}
           server.max-connections = {connections}
           server.max-keep-alive-requests = 65535
           server.max-keep-alive-idle = 60
           {tls}
           {feature}
        "#
    )
}

fn caddy(Launch { setup, address, port, root, scratch, .. }: &Launch) -> String {
    let tls = format!("tls `{HOME}/cert.pem` `{HOME}/key.pem`");
    let feature = match setup.feature {
        Feature::Compression => "encode zstd gzip",
        Feature::AccessLog => &format!("log {{\noutput file `{scratch}/access.log`\n}}"),
        Feature::App => {
            &format!("header /assets/* Cache-Control `{IMMUTABLE}`\nheader ?Cache-Control no-cache")
        }
        _ => "",
    };
    let (tls, s) = (when(setup.tls, &tls), when(setup.tls, "s"));
    let options = match setup.feature {
        Feature::Listing => "browse",
        Feature::App => "{\nprecompressed br gzip\n}",
        _ => "",
    };
    let h3 = when(setup.quic, "h3");
    format!(
        "{{
           admin off
           auto_https off
           persist_config off
           ocsp_stapling off
           servers {{
             protocols h1 h2 {h3}
           }}
         }}
         http{s}://:{port} {{
           bind {address}
           root * `{root}`
           file_server {options}
           {tls}
           {feature}
         }}"
    )
}
