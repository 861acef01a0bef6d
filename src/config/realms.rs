//! The guarded parts of a site. `[[auth]]` and `[[access]]` become one list, so one mechanism guards every way to a file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::auth::{HTPASSWD, Login, REALM};
use super::document::expect_keys;
use super::networks::AddressRule;
use super::parse;
use super::settings::{ALLOW, DENY};
use super::table::{Key, Layers, Table};
use crate::error::Error;
use crate::http::target::below;

const PREFIX: Key<String> = Key { default: Some("/"), ..Key::new("prefix", parse::url_prefix) };

/// The server keeps a set of one site's realms in a `u64`.
const MAX_REALMS: usize = 64;

/// A part of a site that not everybody may read.
#[derive(Debug)]
pub struct Realm {
    /// The URL path that it guards, by whole segments: empty, or such as `/private`.
    pub prefix: String,
    /// That of the nearest `[[auth]]`.
    pub login: Option<Arc<Login>>,
    /// Those of every `[[access]]` at or above it.
    pub address_rules: Vec<Arc<AddressRule>>,
}

/// Longest prefix first.
pub(super) fn realms(site: &Table) -> Result<Vec<Realm>, Error> {
    let logins = by_prefix(site, "auth", [HTPASSWD.name, REALM.name], Login::new)?;
    let rules = by_prefix(site, "access", [ALLOW.name, DENY.name], |access| {
        let empty = || access.origin(&ALLOW).error("this [[access]] has no allow and no deny");
        AddressRule::new(access)?.ok_or_else(empty)
    })?;
    let prefixes = BTreeSet::from_iter(logins.keys().chain(rules.keys()));
    if prefixes.len() > MAX_REALMS {
        let error = site
            .origin
            .error(format!("a site has over {MAX_REALMS} [[auth]] and [[access]] prefixes"));
        return Err(error.hint("guard a common parent, or split the site"));
    }
    let realm = |prefix: &String| Realm {
        prefix: prefix.clone(),
        login: covering(&logins, prefix).next_back(),
        address_rules: covering(&rules, prefix).collect(),
    };
    let mut realms = Vec::from_iter(prefixes.into_iter().map(realm));
    realms.sort_by_key(|realm| Reverse(realm.prefix.len()));
    Ok(realms)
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
