//! Every setting, declared once. A declaration yields the flag, the variable, the TOML key, the
//! default, and the entries in `--help`, the completions and the man page.

use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::address::{self, Address, Role};
use super::choices::{Dotfiles, EtagMode, LogFormat, LogLevel, LogTarget, Symlinks};
use super::header_syntax::{self, Header};
use super::table::{Arity, Key};
use super::{acme_syntax as acme, hidden, parse};

/// What the command line and the file need to know of a setting, whatever its type.
pub(super) struct Setting {
    pub name: &'static str,
    pub heading: &'static str,
    pub scope: Scope,
    pub arity: Arity,
    /// Stands for the value in `--help`. Its lower-case alternatives are offered as completions.
    pub placeholder: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

/// The innermost place where a setting may stand. Each may also stand in those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    /// A flag or a variable.
    Process,
    /// The top level of the file.
    Server,
    /// A `[[site]]`.
    Site,
    /// A `[[mount]]`.
    Mount,
}

/// The names of the settings that may stand in `scope`.
pub(super) fn names(scope: Scope) -> impl Iterator<Item = &'static str> {
    ALL.iter().filter(move |setting| setting.scope >= scope).map(|setting| setting.name)
}

macro_rules! settings {
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
    ($($heading:literal {$(
        $(#[doc = $help:literal])+
        $key:ident: $type:ty = $scope:ident $arity:ident($name:literal, $placeholder:literal)
            $(or $default:literal)?, $parse:expr;
    )+})+) => {
        $($(pub(super) const $key: Key<$type> = Key {
            name: $name,
            arity: Arity::$arity,
            default: settings!(@default $($default)?),
            parse: $parse,
        };)+)+

        pub(super) const ALL: &[Setting] = &[$($(Setting {
            name: $name,
            heading: $heading,
            scope: Scope::$scope,
            arity: $key.arity,
            placeholder: $placeholder,
            default: $key.default,
            help: concat!($($help),+),
        },)+)+];
    };
}

settings! {
    "Basics" {
        /// The directory to serve, which may also stand alone
        ROOT: PathBuf = Mount One("root", "DIR") or ".", parse::path;
        /// Where to listen: HOST:PORT, [IPV6]:PORT, :PORT for all interfaces, or unix:PATH. With a
        /// certificate it speaks HTTPS; the prefix http:// or https:// decides for one address
        LISTEN: (Option<Role>, Address) = Server List("listen", "ADDR") or "127.0.0.1:8080",
            address::public;
        /// Replaces the port of each --listen address; 0 picks a free one
        PORT: u16 = Server One("port", "N"), parse::port;
        /// A TOML file of these settings, and of sites, mounts, redirects and passwords
        CONFIG: PathBuf = Process One("config", "FILE"), parse::path;
    }
    "Files" {
        /// The file that answers for a directory; the first that exists is used
        INDEX: String = Mount List("index", "NAME") or "index.html", parse::file_name;
        /// List a directory that has no index file
        LISTING: bool = Mount Switch("listing", "on|off") or "off", parse::switch;
        /// Whether to serve names that start with a dot; /.well-known is always served
        DOTFILES: Dotfiles = Mount One("dotfiles", "deny|allow") or "deny", parse::dotfiles;
        /// Which symbolic links to follow: those that end inside the root, all, or none
        SYMLINKS: Symlinks = Mount One("symlinks", "inside|any|deny") or "inside", parse::symlinks;
        /// Answer 404 for matching paths, and leave them out of listings, such as '*.map'
        HIDE: globset::Glob = Site Many("hide", "GLOB"), hidden::glob;
        /// Answer a request for a missing page with the root's index file
        SPA: bool = Mount Switch("spa", "on|off") or "off", parse::switch;
        /// Serve about.html at /about
        CLEAN_URLS: bool = Site Switch("clean-urls", "on|off") or "off", parse::switch;
        /// Follow the root's _redirects and _headers, as Netlify does; turns on --clean-urls
        RULES_FILES: bool = Site Switch("rules-files", "on|off") or "off", parse::switch;
        /// Serve the site below this URL path, such as /app
        BASE_PATH: String = Site One("base-path", "PREFIX") or "/", parse::url_prefix;
    }
    "Responses" {
        /// Send brotli, zstd or gzip to clients that accept it
        COMPRESS: bool = Site One("compress", "on|off") or "on", parse::switch;
        /// Send returning visitors only what has changed in a file that browsers may keep
        DELTAS: bool = Site One("deltas", "on|off") or "on", parse::switch;
        /// An earlier release, laid out like the root, to make deltas from after a restart
        DELTA_BASE: PathBuf = Mount Many("delta-base", "DIR"), parse::path;
        /// Add a header to every response, written as 'Name: value'
        HEADER: Header = Site Many("header", "HEADER"), header_syntax::line;
        /// Let browsers keep matching files for a year, such as '/assets/**'
        IMMUTABLE: globset::Glob = Site Many("immutable", "GLOB"), parse::glob;
        /// Let pages from this origin read the files; '*' allows every origin
        CORS: String = Site List("cors", "ORIGIN"), parse::origin;
        /// With portable, replicas agree on the ETag of a file over 1 MiB if its mtime agrees
        ETAG: EtagMode = Site One("etag", "strict|portable") or "strict", parse::etag;
    }
    "Automatic HTTPS" {
        /// Get and renew a certificate for this name, accepting the terms of service of Let's Encrypt
        /// or of --acme-directory. Without --listen, it takes ports 443 and 80
        ACME: acme::Wanted = Site List("acme", "DOMAIN"), acme::wanted;
        /// Where the authority may write about the account
        ACME_EMAIL: String = Server One("acme-email", "ADDRESS"), acme::email;
        /// The authority's directory
        ACME_DIRECTORY: String = Server One("acme-directory", "URL")
            or "https://acme-v02.api.letsencrypt.org/directory", acme::directory;
        /// The root certificates, in PEM, of a private authority's own HTTPS
        ACME_CA_FILE: PathBuf = Server One("acme-ca-file", "FILE"), parse::path;
        /// The key ID for external account binding
        ACME_EAB_KID: String = Server One("acme-eab-kid", "ID"), |value| Ok(value.text.clone());
        /// Its HMAC key, in Base64
        ACME_EAB_KEY: Vec<u8> = Server One("acme-eab-key", "KEY"), acme::binding_key;
        /// Where the account and the certificates are kept; by default in systemd's
        /// STATE_DIRECTORY, or else in ~/.local/state/pooled-static
        STATE_DIR: PathBuf = Server One("state-dir", "DIR"), parse::path;
    }
    "HTTPS" {
        /// The certificate chain, in PEM; read again whenever it changes
        TLS_CERT: PathBuf = Site One("tls-cert", "FILE"), parse::path;
        /// The certificate's private key, in PEM
        TLS_KEY: PathBuf = Site One("tls-key", "FILE"), parse::path;
        /// Make up a certificate at start, for development
        TLS_SELF_SIGNED: bool = Server Switch("tls-self-signed", "on|off") or "off", parse::switch;
        /// Speak HTTP/3 too, on the UDP port of each HTTPS listener
        HTTP3: bool = Server One("http3", "on|off") or "on", parse::switch;
        /// Redirect plain HTTP on this address to HTTPS, except for ACME challenges
        REDIRECT_HTTP: Option<Address> = Server One("redirect-http", "ADDR") or "off",
            address::plain;
        /// The HTTPS port for those redirects to name, if clients reach it at neither 443 nor the
        /// port that it is bound to
        PUBLIC_PORT: u16 = Server One("public-port", "N"), parse::port;
        /// Send Strict-Transport-Security, such as 365d or '2y includeSubDomains preload'
        HSTS: Option<String> = Site One("hsts", "TIME") or "off", parse::hsts;
    }
    "Who may ask" {
        /// Ask for this name and password; the variable keeps it out of the process list
        AUTH: String = Process Many("auth", "USER:PASSWORD"), |value| Ok(value.text.clone());
        /// Serve only this address or network; others get 403
        ALLOW: IpNet = Site List("allow", "CIDR"), parse::network;
        /// Answer this address or network with 403, even if it is allowed
        DENY: IpNet = Site List("deny", "CIDR"), parse::network;
        /// Requests a second from one address, after a burst of 200; past that, 429
        LIMIT_REQUESTS: Option<usize> = Server One("limit-requests", "N") or "off", parse::request_rate;
        /// Believe the forwarded fields of this address or network, such as 10.0.0.0/8
        TRUSTED_PROXIES: IpNet = Server List("trusted-proxies", "CIDR"), parse::network;
        /// Expect the PROXY protocol, version 1 or 2, from the trusted proxies
        PROXY_PROTOCOL: bool = Server Switch("proxy-protocol", "on|off") or "off", parse::switch;
    }
    "Pool and cache" {
        /// Threads that do the file work: cpu is one a core, io is two a core, and auto is 32, or
        /// two a core if that is more
        WORKERS: usize = Server One("workers", "N|cpu|io|auto") or "auto", parse::workers;
        /// Tasks that may wait for a worker; past that, new requests get 503
        QUEUE: usize = Server One("queue", "N") or "65536", parse::queue;
        /// Event loops over the one pool; auto is one a core
        LOOPS: usize = Server One("loops", "N|auto") or "1", parse::loops;
        /// Memory for hot files; 0 turns the cache off, and auto is 128MiB, or a quarter of a low
        /// memory limit
        CACHE_SIZE: Option<u64> = Server One("cache-size", "SIZE|auto") or "auto", parse::cache_size;
    }
    "Limits" {
        /// How long a client may take over a request head
        HEADER_TIMEOUT: Duration = Server One("header-timeout", "TIME") or "15s", parse::timeout;
        /// How long a connection may stay idle between requests
        IDLE_TIMEOUT: Duration = Server One("idle-timeout", "TIME") or "75s", parse::timeout;
        /// How long a client may go without accepting any of a response
        SEND_TIMEOUT: Duration = Server One("send-timeout", "TIME") or "60s", parse::timeout;
        /// How long storage may take before the answer is 504
        DISK_TIMEOUT: Duration = Server One("disk-timeout", "TIME") or "30s", parse::timeout;
        /// Open connections; auto is what the descriptor limit allows
        MAX_CONNECTIONS: Option<usize> = Server One("max-connections", "N|auto") or "auto",
            |value| parse::connections(value, "auto");
        /// Open connections from one address
        MAX_CONNECTIONS_PER_IP: Option<usize> = Server One("max-connections-per-ip", "N") or "off",
            |value| parse::connections(value, "off");
        /// Bytes a second to one connection
        LIMIT_RATE: Option<u64> = Server One("limit-rate", "SIZE") or "off", parse::rate;
    }
    "Operations" {
        /// Log each request to this file, or with - to standard output
        ACCESS_LOG: Option<LogTarget> = Site One("access-log", "FILE") or "off",
            parse::log_target;
        /// The form of an access log line
        LOG_FORMAT: LogFormat = Server One("log-format", "combined|json") or "combined",
            parse::log_format;
        /// The least severe event to report on standard error
        LOG_LEVEL: LogLevel = Server One("log-level", "error|warn|info|debug") or "info",
            parse::log_level;
        /// Serve /healthz, /readyz, /metrics and a status page on this private address
        ADMIN: Option<Address> = Server One("admin", "ADDR") or "off", address::plain;
        /// Become this user, or UID:GID, once the sockets are bound
        USER: String = Server One("user", "NAME"), parse::user;
        /// The permissions of Unix sockets, such as 660; by default the umask decides
        SOCKET_MODE: u32 = Server One("socket-mode", "MODE"), parse::mode;
        /// After SIGTERM, keep serving this long while /readyz fails
        SHUTDOWN_DELAY: Duration = Server One("shutdown-delay", "TIME") or "0s", parse::delay;
        /// How long responses under way may take to finish at shutdown
        DRAIN_TIMEOUT: Duration = Server One("drain-timeout", "TIME") or "30s", parse::delay;
    }
}
