//! The guarded parts of a site. `[[auth]]` and `[[access]]` become one list, so one mechanism guards every way to a file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::auth::{HTPASSWD, Login, REALM};
use super::document::expect_keys;
use super::networks::AddressRule;
use super::parse;
use super::settings::{ALLOW, DENY};
use super::table::{Key, Layers, Table};
use crate::error::Error;
use crate::http::fields::strip_prefix_ignoring_case;
use crate::http::target::below;

const PREFIX: Key<String> = Key { default: Some("/"), ..Key::new("prefix", parse::url_prefix) };

/// The server keeps a set of one site's realms in a `u64`.
const MAX_REALMS: usize = 64;

/// A part of a site that not everybody may read.
#[derive(Clone, Debug)]
pub struct Realm {
    /// The URL path that it guards, by whole segments: empty, or such as `/private`.
    pub prefix: String,
    /// That of the nearest `[[auth]]`.
    pub login: Option<Arc<Login>>,
    /// Those of every `[[access]]` at or above it.
    pub address_rules: Vec<Arc<AddressRule>>,
    /// Whether a rules file made it. Such a realm ignores letter case, and holds beside the operator's, not in its place.
    pub is_of_rules_file: bool,
}

impl Realm {
    /// What `path` adds to the prefix, which need not be whole segments.
    #[inline]
    pub fn strip_from<'p>(&self, path: &'p [u8]) -> Option<&'p [u8]> {
        match self.is_of_rules_file {
            true => strip_prefix_ignoring_case(path, &self.prefix),
            false => path.strip_prefix(self.prefix.as_bytes()),
        }
    }
}

/// Longest prefix first. `login` is for the whole site.
pub(super) fn realms(site: &Table, login: Option<Login>) -> Result<Vec<Realm>, Error> {
    let mut logins = by_prefix(site, "auth", [HTPASSWD.name, REALM.name], Login::new)?;
    if login.and_then(|login| logins.insert(String::new(), Arc::new(login))).is_some() {
        let error = site.origin.error("--auth and an [[auth]] both guard the whole site");
        return Err(error.hint("keep one of the two"));
    }
    let rules = by_prefix(site, "access", [ALLOW.name, DENY.name], |access| {
        let empty = || access.origin(&ALLOW).error("this [[access]] has no allow and no deny");
        AddressRule::new(access)?.ok_or_else(empty)
    })?;
    let mut realms = Vec::new();
    add(&mut realms, &logins, &rules, false).ok_or_else(|| {
        let what = format!("a site has over {MAX_REALMS} [[auth]] and [[access]] prefixes");
        site.origin.error(what).hint("guard a common parent, or split the site")
    })?;
    Ok(realms)
}

/// `closed` are prefixes that nobody may read.
pub(super) fn add_of_rules_files(
    realms: &mut Vec<Realm>,
    logins: BTreeMap<String, Login>,
    closed: Vec<String>,
    root: &Path,
) -> Result<(), Error> {
    let nobody = Arc::new(AddressRule::nobody());
    let logins = logins.into_iter().map(|(prefix, it)| (prefix, Arc::new(it))).collect();
    let rules = closed.iter().map(|it| (it.to_ascii_lowercase(), Arc::clone(&nobody))).collect();
    add(realms, &logins, &rules, true).ok_or_else(|| {
        let what = format!(
            "with the rules files in {}, over {MAX_REALMS} paths are guarded",
            root.display()
        );
        Error::new(what).hint("guard a common parent")
    })
}

/// `None` if they would be too many.
fn add(
    realms: &mut Vec<Realm>,
    logins: &BTreeMap<String, Arc<Login>>,
    rules: &BTreeMap<String, Arc<AddressRule>>,
    is_of_rules_file: bool,
) -> Option<()> {
    let prefixes = BTreeSet::from_iter(logins.keys().chain(rules.keys()));
    (realms.len() + prefixes.len() <= MAX_REALMS).then_some(())?;
    realms.extend(prefixes.into_iter().map(|prefix| Realm {
        prefix: prefix.clone(),
        login: covering(logins, prefix).next_back(),
        address_rules: covering(rules, prefix).collect(),
        is_of_rules_file,
    }));
    realms.sort_by_key(|realm| Reverse(realm.prefix.len()));
    Some(())
}

/// Outermost first.
fn covering<T>(
    guards: &BTreeMap<String, Arc<T>>,
    path: &str,
) -> impl DoubleEndedIterator<Item = Arc<T>> {
    guards
        .iter()
        .filter(move |(prefix, _)| below(path.as_bytes(), prefix).is_some())
        .map(|(_, it)| Arc::clone(it))
}

fn by_prefix<T>(
    site: &Table,
    name: &str,
    keys: [&'static str; 2],
    build: impl Fn(&Layers) -> Result<T, Error>,
) -> Result<BTreeMap<String, Arc<T>>, Error> {
    let mut guards = BTreeMap::new();
    for table in site.tables(name)? {
        expect_keys(table, &format!("[[{name}]]"), [PREFIX.name].into_iter().chain(keys))?;
        let prefix = table.alone().get(&PREFIX)?;
        if guards.contains_key(&prefix) {
            let error =
                table.alone().error(&PREFIX, format!("{prefix}/ is in two [[{name}]] tables"));
            return Err(error.hint("keep one, and put all that they say in it"));
        }
        guards.insert(prefix, Arc::new(build(&table.alone())?));
    }
    Ok(guards)
}
