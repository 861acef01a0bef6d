//! One site: its directories and its rules. Every path in it is in the form that requests are
//! matched in, and every root was a readable directory when it was built.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::auth::Login;
use super::certificate::Certificate;
use super::choices::{Dotfiles, EtagMode, LogTarget, Symlinks};
use super::document::expect_keys;
use super::header_syntax::Header;
use super::hidden::Hidden;
use super::networks::AddressRule;
use super::pattern::Pattern;
use super::realms::{self, Realm};
use super::redirect::Redirect;
use super::redirects::Redirects;
use super::settings::{self, Scope};
use super::table::{Key, Layers, Table};
use super::{files, header_syntax, headers, parse};
use crate::error::Error;

/// The tables that a `[[site]]` takes over from the top level.
pub(super) const INHERITED_TABLES: [&str; 2] = ["headers", "media-types"];
/// The tables that hold only for the site in which they stand.
pub(super) const OWN_TABLES: [&str; 5] = ["access", "auth", "mount", "redirect", "error-pages"];

/// The files in a root that `rules-files` reads.
pub const RULES_FILES: [&str; 2] = ["_redirects", "_headers"];

/// The length of each. Tens of thousands of rules fit.
pub const MAX_RULES_FILE: u64 = 4 << 20;

const PREFIX: Key<String> = Key::new("prefix", parse::url_prefix);

/// What is served for a set of host names.
#[derive(Clone, Debug)]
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
    /// Whether the root's [`RULES_FILES`] hold.
    pub rules_files: bool,
    /// What clients are not to know of.
    pub hidden: Hidden,
    /// Whether `/about` finds `about.html`.
    pub clean_urls: bool,
    /// Which other origins may read the files.
    pub cors: Cors,
    /// Names and values for every response. An empty value removes the header.
    pub headers: Vec<(String, String)>,
    /// Those that `_headers` gives every path, and so also responses that are no file.
    pub headers_for_errors: Vec<(String, String)>,
    /// Longest prefix first; at most 64.
    pub realms: Vec<Realm>,
    /// A status from 400 to 599, and the path in the site of its page.
    pub error_pages: Vec<(u16, String)>,
    /// Media types by extension, which is in lower case and has no dot.
    pub media_types: HashMap<String, String>,
    /// Redirects and rewrites.
    pub redirects: Redirects,
    /// What is allowed, but cannot be what was meant.
    pub doubts: Vec<Error>,
    header_rules: headers::Rules,
    /// The distinct names that `headers` and the rules set.
    header_names: Vec<String>,
}

/// A directory, served under a URL prefix.
#[derive(Clone, Debug)]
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
    /// The directory whose index file answers for missing pages, as a URL path.
    pub shell: Option<String>,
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
    /// The directory that is served at the top.
    pub fn root(&self) -> &Path {
        &self.mounts.last().expect("a site has a root").root
    }

    /// The indexes of the header rules for `path`, which is decoded, normalised and below the base path.
    pub fn header_rules(&self, path: &[u8]) -> Vec<usize> {
        self.header_rules.matching(path)
    }

    /// What those rules set. A later header wins, and an empty value removes it.
    pub fn headers_of(&self, rules: Vec<usize>) -> impl Iterator<Item = (&str, &str)> {
        rules.into_iter().flat_map(|rule| self.header_rules.set_by(rule))
    }

    /// Whether some files are for no client at all.
    pub fn withholds_files(&self) -> bool {
        !self.hidden.is_empty() || self.redirects.has_forced_refusal()
    }

    /// Whether anything is guarded or hidden, and so must be known by every path that leads to it.
    pub fn has_guards(&self) -> bool {
        !self.realms.is_empty() || self.withholds_files()
    }

    /// Whether any configured header has this name.
    pub fn may_set_header(&self, name: &str) -> bool {
        self.header_names.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    pub(super) fn add_header_rules(&mut self, rules: Vec<(Pattern, Vec<Header>)>) {
        rules.into_iter().for_each(|(pattern, headers)| self.header_rules.push(pattern, headers));
        self.header_names = header_names(&self.headers, &self.header_rules);
    }

    /// Builds the site whose settings are `layers`, and whose [`OWN_TABLES`] stand in `own`.
    pub(super) fn new(
        hosts: Vec<String>,
        certificate: Option<Certificate>,
        layers: &Layers,
        own: &Table,
        login: Option<Login>,
    ) -> Result<Self, Error> {
        let cors = match layers.list(&settings::CORS)? {
            origins if origins.is_empty() => Cors::Off,
            origins if origins.iter().any(|origin| origin == "*") => Cors::Any,
            origins => Cors::Origins(origins),
        };
        let (headers, header_rules) = (headers::merged(layers)?, headers::Rules::new(layers)?);
        let rules_files = layers.get(&settings::RULES_FILES)?;
        let hidden = layers.list(&settings::HIDE)?.into_iter().map(|glob| glob.glob().to_owned());
        let own_files = RULES_FILES.iter().filter(|_| rules_files).map(|name| format!("/{name}"));
        let (mut redirects, mut doubts) = (Redirects::default(), Vec::new());
        for table in own.tables("redirect")? {
            redirects.extend([Redirect::new(table, &mut doubts)?]);
        }
        doubts.extend(redirects.loops(0));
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
            rules_files,
            hidden: Hidden::new(hidden.chain(own_files))?,
            // The sites that have those files count on it.
            clean_urls: layers.get(&settings::CLEAN_URLS)?
                || rules_files && !layers.sets(&settings::CLEAN_URLS),
            cors,
            header_names: header_names(&headers, &header_rules),
            headers,
            headers_for_errors: Vec::new(),
            error_pages: error_pages(own)?,
            media_types: media_types(layers)?,
            header_rules,
            redirects,
            doubts,
            mounts: mounts(layers, own)?,
            realms: realms::realms(own, login)?,
        })
    }
}

fn header_names(headers: &[Header], rules: &headers::Rules) -> Vec<String> {
    let names = headers.iter().map(|(name, _)| name.as_str()).chain(rules.names());
    Vec::from_iter(names.map(str::to_owned).collect::<HashSet<_>>())
}

impl Mount {
    fn new(prefix: String, layers: &Layers) -> Result<Self, Error> {
        let is_own_app = layers.0.last().is_some_and(|own| own.alone().sets(&settings::SPA));
        let shell = format!("{}/", if is_own_app { &prefix } else { "" });
        let mount = Self {
            shell: layers.get(&settings::SPA)?.then_some(shell),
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
    let mut pages = Vec::<(u16, String)>::new();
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
