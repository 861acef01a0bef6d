//! Builds a [`Config`] from its sources. Flags override variables, which override the top level of
//! the file; together they are the defaults of each `[[site]]`.
//!
//! A rule that would silently hold for nothing is an error, and the working directory is served
//! only when there is no `[[site]]`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::acme::{self, Authority};
use super::acme_syntax::Wanted;
use super::auth::Login;
use super::certificate::{Certificate, certificate};
use super::document::{self, expect_keys};
use super::hosts::{self, Hosts};
use super::networks::{AddressRule, Networks};
use super::server::{Config, Timeouts};
use super::settings::{self, ROOT, Scope, TLS_SELF_SIGNED};
use super::site::{INHERITED_TABLES, OWN_TABLES, Site};
use super::table::{Arity, Key, Layers, Table};
use super::{files, listen, parse};
use crate::error::Error;

const HOSTS: Key<String> = Key { arity: Arity::List, ..Key::new("hosts", hosts::pattern) };
const DEFAULT: Key<bool> = Key { default: Some("off"), ..Key::new("default", parse::switch) };

/// The flags and variables that the process started with, which may name a config file.
#[derive(Clone, Debug)]
pub struct Sources {
    pub(super) flags: Table,
    pub(super) variables: Table,
}

impl Sources {
    /// Reads the config and htpasswd files anew, validates everything, and checks that each root
    /// is a readable directory.
    pub fn load(&self) -> Result<Config, Error> {
        let file = self.file()?;
        let top = Layers(vec![&file, &self.variables, &self.flags]);

        let certificate = certificate(&top)?;
        let tls_self_signed = top.get(&TLS_SELF_SIGNED)?;
        if tls_self_signed && certificate.is_some() {
            let error = top.error(&TLS_SELF_SIGNED, "contradicts tls-cert and tls-key");
            return Err(error.hint("keep one of the two"));
        }
        let (sites, hosts) = sites(&top, &file, certificate.as_ref())?;
        let authority = Authority::new(&top)?;
        let acme_names = acme_names(&top, &file, &authority)?;
        let state_dir = acme::state_dir(&top, !acme_names.is_empty())?;
        let mut roots = sites.iter().flat_map(|site| &site.mounts).map(|mount| &mount.root);
        if let Some(root) =
            roots.find(|root| state_dir.as_ref().is_some_and(|it| root.starts_with(it)))
        {
            let error =
                top.error(&settings::STATE_DIR, format!("holds the root {}", root.display()));
            return Err(error.hint("nothing in it is served, so give it a directory of its own"));
        }
        let has_certificate = tls_self_signed
            || !acme_names.is_empty()
            || sites.iter().any(|s| s.certificate.is_some());
        let trusted_proxies = Networks::new(top.list(&settings::TRUSTED_PROXIES)?);
        let proxy_protocol = top.get(&settings::PROXY_PROTOCOL)?;
        if proxy_protocol && trusted_proxies.is_empty() {
            let error = top.error(&settings::PROXY_PROTOCOL, "is taken from nobody");
            return Err(error.hint("name the proxy's address in trusted-proxies"));
        }

        Ok(Config {
            listeners: listen::listeners(&top, has_certificate, !acme_names.is_empty())?,
            // Datagrams would bypass the proxy.
            http3: top.get(&settings::HTTP3)? && !proxy_protocol,
            workers: top.get(&settings::WORKERS)?,
            queue: top.get(&settings::QUEUE)?,
            loops: top.get(&settings::LOOPS)?,
            cache_size: top.get(&settings::CACHE_SIZE)?,
            timeouts: Timeouts {
                header: top.get(&settings::HEADER_TIMEOUT)?,
                idle: top.get(&settings::IDLE_TIMEOUT)?,
                send: top.get(&settings::SEND_TIMEOUT)?,
                disk: top.get(&settings::DISK_TIMEOUT)?,
                drain: top.get(&settings::DRAIN_TIMEOUT)?,
                shutdown_delay: top.get(&settings::SHUTDOWN_DELAY)?,
            },
            max_connections: top.get(&settings::MAX_CONNECTIONS)?,
            max_connections_per_ip: top.get(&settings::MAX_CONNECTIONS_PER_IP)?,
            limit_rate: top.get(&settings::LIMIT_RATE)?,
            access_log: top.get(&settings::ACCESS_LOG)?,
            log_format: top.get(&settings::LOG_FORMAT)?,
            log_level: top.get(&settings::LOG_LEVEL)?,
            trusted_proxies,
            proxy_protocol,
            address_rule: AddressRule::new(&top)?,
            limit_requests: top.get(&settings::LIMIT_REQUESTS)?,
            public_port: top.optional(&settings::PUBLIC_PORT)?,
            socket_mode: top.optional(&settings::SOCKET_MODE)?,
            acme_names,
            authority,
            state_dir,
            user: top.optional(&settings::USER)?,
            tls_self_signed,
            certificate,
            sites,
            file: Layers(vec![&self.variables, &self.flags]).optional(&settings::CONFIG)?,
            hosts,
        })
    }

    /// The config file's top level; empty if there is no file.
    fn file(&self) -> Result<Table, Error> {
        let given = Layers(vec![&self.variables, &self.flags]);
        let Some(path) = given.optional(&settings::CONFIG)? else { return Ok(Table::default()) };
        let text = files::read_text(&path, "config file", &given.origin(&settings::CONFIG))?;
        let file = document::parse(&text, &path)?;
        // A file that was cut short must not turn into serving the working directory.
        if file.entries.is_empty() && !given.sets(&ROOT) {
            let error = Error::new(format!("the config file {} is empty", path.display()));
            return Err(error.hint("set at least the root, as in root = \"www\""));
        }
        expect_keys(&file, "the top level", keys(Scope::Server).chain(["site"]))?;
        Ok(file)
    }
}

fn acme_names(
    top: &Layers,
    file: &Table,
    authority: &Authority,
) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    acme::add_names(&mut names, top, &[], authority)?;
    for table in file.tables("site")? {
        acme::add_names(&mut names, &top.under(table), &table.alone().list(&HOSTS)?, authority)?;
    }
    if names.is_empty()
        && top.list(&settings::ACME)?.iter().any(|it| matches!(it, Wanted::Hosts(true)))
    {
        return Err(top
            .error(&settings::ACME, "names no host")
            .hint("give the name, such as example.com"));
    }
    Ok(names)
}

fn keys(scope: Scope) -> impl Iterator<Item = &'static str> {
    settings::names(scope).chain(INHERITED_TABLES).chain(OWN_TABLES)
}

/// The top-level site, if anything leads to it, then each `[[site]]`.
fn sites(
    top: &Layers,
    file: &Table,
    top_certificate: Option<&Certificate>,
) -> Result<(Vec<Arc<Site>>, Hosts), Error> {
    let tables = file.tables("site")?;
    for table in tables {
        expect_keys(table, "[[site]]", keys(Scope::Site).chain([HOSTS.name, DEFAULT.name]))?;
    }

    // In the file, `auth` names tables.
    let login = || Login::of_flags(&Layers(top.0[1..].to_vec()));
    let mut sites = Vec::new();
    let mut default = marked_default(tables)?;
    if default.is_none() && (tables.is_empty() || top.sets(&ROOT)) {
        sites.push(Arc::new(Site::new(Vec::new(), top_certificate.cloned(), top, file, login()?)?));
        default = Some(0);
    } else if let Some(entry) = OWN_TABLES.iter().find_map(|name| file.entry(name)) {
        let name = &entry.name;
        let table = match name.as_str() {
            "error-pages" => format!("[site.{name}]"),
            _ => format!("[[site.{name}]]"),
        };
        let error = entry.origin.error(format!("the top-level {name} applies to no site"));
        return Err(error.hint(format!("a [[site]] does not inherit it; write {table} below one")));
    }

    let mut hosts = Hosts::new(default);
    for table in tables {
        let own = table.alone();
        let names = own.list(&HOSTS)?;
        if names.is_empty() && default != Some(sites.len()) {
            let error = table.origin.error("this [[site]] has no hosts");
            return Err(error.hint("add hosts = [\"example.com\"], or default = true"));
        }
        if let Some(name) = names.iter().find(|name| !hosts.insert(name, sites.len())) {
            let error = own.error(&HOSTS, format!("names {name}, as an earlier [[site]] does"));
            return Err(error.hint("a host name belongs to one site"));
        }
        check_inherited_root(top, file, table)?;
        let certificate = certificate(&own)?.or_else(|| top_certificate.cloned());
        sites.push(Arc::new(Site::new(names, certificate, &top.under(table), table, login()?)?));
    }
    Ok((sites, hosts))
}

/// The index of the `[[site]]` that says `default = true`.
fn marked_default(tables: &[Table]) -> Result<Option<usize>, Error> {
    let mut marked = None;
    for (index, table) in tables.iter().enumerate() {
        if table.alone().get(&DEFAULT)? && marked.replace(index).is_some() {
            let error = table.alone().error(&DEFAULT, "is set in two [[site]] tables");
            return Err(error.hint("only one site can answer for unknown hosts"));
        }
    }
    Ok(marked)
}

/// A site without a root takes the top-level one, unless that would expose something by accident.
fn check_inherited_root(top: &Layers, file: &Table, site: &Table) -> Result<(), Error> {
    let what = if site.alone().sets(&ROOT) {
        return Ok(());
    } else if !top.sets(&ROOT) {
        "this [[site]] has no root"
    } else if file.entry("auth").is_some() {
        "this [[site]] would serve the top-level root without the top-level [[auth]]"
    } else if file.entry("access").is_some() {
        "this [[site]] would serve the top-level root without the top-level [[access]]"
    } else {
        return Ok(());
    };
    Err(site.origin.error(what).hint("give it a root of its own, as in root = \"sites/example\""))
}
