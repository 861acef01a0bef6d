//! One site: its directories and its rules. Every path in it is in the form that requests are
//! matched in, and every root was a readable directory when it was built.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::certificate::Certificate;
use super::choices::{Dotfiles, EtagMode, LogTarget, Symlinks};
use super::document::expect_keys;
use super::networks::AddressRule;
use super::realms::{self, Realm};
use super::redirect::Redirect;
use super::settings::{self, Scope};
use super::table::{Key, Layers, Table};
use super::{files, header_syntax, headers, parse};
use crate::error::Error;

/// The tables that a `[[site]]` takes over from the top level.
pub(super) const INHERITED_TABLES: [&str; 2] = ["headers", "media-types"];
/// The tables that hold only for the site in which they stand.
pub(super) const OWN_TABLES: [&str; 5] = ["access", "auth", "mount", "redirect", "error-pages"];

const PREFIX: Key<String> = Key::new("prefix", parse::url_prefix);

/// What is served for a set of host names.
#[derive(Debug)]
pub struct Site {
    /// As configured, in lower case; empty for the top-level site.
    pub hosts: Vec<String>,
    /// Its own certificate, or the top-level one.
    pub certificate: Option<Certificate>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
    /// Where its requests are logged.
    pub access_log: Option<LogTarget>,
    /// Its own, which holds beside the server's.
    pub address_rule: Option<AddressRule>,
    /// The URL path below which the site stands: empty, or such as `/app`.
    pub base_path: String,
    /// Longest prefix first. The last is the site's root, with an empty prefix.
    pub mounts: Vec<Mount>,
    /// How large files get their ETag.
    pub etag: EtagMode,
    /// Whether to send compressed responses.
    pub compress: bool,
    /// Whether to offer dictionaries and send deltas.
    pub deltas: bool,
    /// Whether the root's index file answers for missing pages.
    pub spa: bool,
    /// Whether `/about` finds `about.html`.
    pub clean_urls: bool,
    /// Which other origins may read the files.
    pub cors: Cors,
    /// Names and values for every response. An empty value removes the header.
    pub headers: Vec<(String, String)>,
    /// Longest prefix first; at most 64.
    pub realms: Vec<Realm>,
    /// A status from 400 to 599, and the path in the site of its page.
    pub error_pages: Vec<(u16, String)>,
    /// Media types by extension, which is in lower case and has no dot.
    pub media_types: HashMap<String, String>,
    header_rules: headers::Rules,
    /// The distinct names that `headers` and the rules set.
    header_names: Vec<String>,
    redirects: Vec<Redirect>,
}

/// A directory, served under a URL prefix.
#[derive(Debug)]
pub struct Mount {
    /// Whole segments: empty, or such as `/downloads`.
    pub prefix: String,
    /// The directory.
    pub root: PathBuf,
    /// The names to try for a directory, in order.
    pub index: Vec<String>,
    /// Whether names that start with a dot are served.
    pub dotfiles: Dotfiles,
    /// Which links are followed.
    pub symlinks: Symlinks,
    /// Whether a directory without an index file is listed.
    pub listing: bool,
    /// Earlier releases of the root.
    pub delta_bases: Vec<PathBuf>,
}

/// Which other origins may read a site's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cors {
    /// None.
    Off,
    /// All.
    Any,
    /// These, written as a browser sends them.
    Origins(Vec<String>),
}

impl Site {
    /// The headers that `immutable` and `[[headers]]` give `path`, which is decoded, normalised
    /// and below the base path. A later one wins, and an empty value removes the header.
    pub fn header_rules(&self, path: &[u8]) -> Vec<(&str, &str)> {
        self.header_rules.matching(path)
    }

    /// Whether any configured header has this name.
    pub fn may_set_header(&self, name: &str) -> bool {
        self.header_names.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    /// The status and `Location` of the first redirect that matches `path`, which is as for
    /// [`header_rules`](Self::header_rules). The base path and the query are not added.
    pub fn redirect(&self, path: &[u8]) -> Option<(u16, String)> {
        self.redirects.iter().find_map(|redirect| redirect.apply(path))
    }

    /// Builds the site whose settings are `layers`, and whose [`OWN_TABLES`] stand in `own`.
    pub(super) fn new(
        hosts: Vec<String>,
        certificate: Option<Certificate>,
        layers: &Layers,
        own: &Table,
    ) -> Result<Self, Error> {
        let cors = match layers.list(&settings::CORS)? {
            origins if origins.is_empty() => Cors::Off,
            origins if origins.iter().any(|origin| origin == "*") => Cors::Any,
            origins => Cors::Origins(origins),
        };
        let (headers, header_rules) = (headers::merged(layers)?, headers::Rules::new(layers)?);
        let names = headers.iter().map(|(name, _)| name.as_str()).chain(header_rules.names());
        let header_names = Vec::from_iter(names.map(str::to_owned).collect::<HashSet<_>>());
        let is_top_level = layers.0.first().is_some_and(|&file| std::ptr::eq(file, own));
        Ok(Self {
            access_log: layers.get(&settings::ACCESS_LOG)?,
            address_rule: if is_top_level { None } else { AddressRule::new(&own.alone())? },
            hosts,
            certificate,
            hsts: layers.get(&settings::HSTS)?,
            base_path: layers.get(&settings::BASE_PATH)?,
            etag: layers.get(&settings::ETAG)?,
            compress: layers.get(&settings::COMPRESS)?,
            deltas: layers.get(&settings::DELTAS)?,
            spa: layers.get(&settings::SPA)?,
            clean_urls: layers.get(&settings::CLEAN_URLS)?,
            cors,
            headers,
            error_pages: error_pages(own)?,
            media_types: media_types(layers)?,
            header_rules,
            header_names,
            redirects: own
                .tables("redirect")?
                .iter()
                .map(Redirect::new)
                .collect::<Result<_, _>>()?,
            mounts: mounts(layers, own)?,
            realms: realms::realms(own)?,
        })
    }
}

impl Mount {
    fn new(prefix: String, layers: &Layers) -> Result<Self, Error> {
        let mount = Self {
            prefix,
            root: layers.get(&settings::ROOT)?,
            index: layers.list(&settings::INDEX)?,
            dotfiles: layers.get(&settings::DOTFILES)?,
            symlinks: layers.get(&settings::SYMLINKS)?,
            listing: layers.get(&settings::LISTING)?,
            delta_bases: layers.list(&settings::DELTA_BASE)?,
        };
        files::check_directory(&mount.root, "root directory", &layers.origin(&settings::ROOT))?;
        for base in &mount.delta_bases {
            files::check_directory(base, "earlier release", &layers.origin(&settings::DELTA_BASE))?;
        }
        Ok(mount)
    }
}

fn mounts(site: &Layers, own: &Table) -> Result<Vec<Mount>, Error> {
    let mut mounts = vec![Mount::new(String::new(), site)?];
    for table in own.tables("mount")? {
        expect_keys(table, "[[mount]]", settings::names(Scope::Mount).chain([PREFIX.name]))?;
        let prefix = table.alone().get(&PREFIX)?;
        table.alone().get(&Key { default: None, ..settings::ROOT })?;
        if let Some(taken) = mounts.iter().find(|mount| mount.prefix == prefix) {
            let what = format!("{prefix}/ already serves {}", taken.root.display());
            return Err(table.alone().error(&PREFIX, what).hint("give each mount its own prefix"));
        }
        mounts.push(Mount::new(prefix, &site.under(table))?);
    }
    mounts.sort_by_key(|mount| Reverse(mount.prefix.len()));
    Ok(mounts)
}

fn error_pages(own: &Table) -> Result<Vec<(u16, String)>, Error> {
    let mut pages = vec![(404, "/404.html".to_owned())];
    for entry in own.map("error-pages")? {
        let Ok(status @ 400..=599) = entry.name.parse() else {
            let error =
                entry.origin.error(format!("unknown key {:?} in [error-pages]", entry.name));
            return Err(error.hint("use a status from 400 to 599, as in 404 = \"/missing.html\""));
        };
        let page = entry.value()?.parse(&entry.name, |value| {
            let page = Some(parse::url_prefix(value)?).filter(|page| !page.is_empty());
            page.ok_or_else(|| "name a file in the site, such as /missing.html".into())
        })?;
        pages.retain(|(other, _)| *other != status);
        pages.push((status, page));
    }
    Ok(pages)
}

fn media_types(site: &Layers) -> Result<HashMap<String, String>, Error> {
    let mut types = HashMap::new();
    for layer in &site.0 {
        for entry in layer.map("media-types")? {
            let extension = entry.name.trim_start_matches(['*', '.']).to_ascii_lowercase();
            if extension.is_empty() || extension.contains(['.', '/', ' ']) {
                let error = entry.origin.error(format!("{:?} is not an extension", entry.name));
                return Err(error.hint("use what follows the last dot, as in gpx = \"text/xml\""));
            }
            types.insert(extension, entry.value()?.parse(&entry.name, header_syntax::media_type)?);
        }
    }
    Ok(types)
}
