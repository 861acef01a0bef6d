//! Who may log in, and their htpasswd files. Every hash that is accepted here is one that bcrypt
//! can check in bounded time. No message repeats a hash or a password.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

use super::settings::AUTH;
use super::table::{Key, Layers, Origin, Parsed, Value};
use super::{files, parse};
use crate::error::Error;

pub(super) const HTPASSWD: Key<PathBuf> = Key::new("htpasswd", parse::path);
pub(super) const REALM: Key<String> =
    Key { default: Some(DEFAULT_REALM), ..Key::new("realm", realm_name) };
const DEFAULT_REALM: &str = "Restricted";

/// What `htpasswd -C` allows. Each step doubles the time for which a login holds a worker.
const COSTS: RangeInclusive<u32> = 4..=17;

/// A set of users.
#[derive(Debug)]
pub struct Login {
    /// What the browser shows; safe inside a quoted string.
    pub name: String,
    /// With no users, nobody gets in.
    pub users: HashMap<String, PasswordHash>,
    /// The htpasswd file, if they are from one.
    pub file: Option<PathBuf>,
}

/// What a password is checked against.
#[derive(Debug, PartialEq)]
pub enum PasswordHash {
    /// From an htpasswd file.
    Bcrypt(String),
    /// Of a password that was given as it is. Comparing hashes takes a time that tells nothing about it.
    Sha256(Vec<u8>),
}

impl PasswordHash {
    fn sha256(password: &[u8]) -> Self {
        Self::Sha256(digest(&SHA256, password).as_ref().to_vec())
    }

    /// Slow by design, so it belongs on a worker.
    pub fn verify(&self, password: &[u8]) -> bool {
        match self {
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::Sha256(_) => *self == Self::sha256(password),
        }
    }
}

impl Login {
    /// From an `[[auth]]` table.
    pub(super) fn new(auth: &Layers) -> Result<Self, Error> {
        let (name, file) = (auth.get(&REALM)?, auth.get(&HTPASSWD)?);
        let text = files::read_text(&file, "htpasswd file", &auth.origin(&HTPASSWD))?;
        Ok(Self { name, users: users(&text, &file.as_path().into())?, file: Some(file) })
    }

    /// From the `auth` flags or variable among `given`, if there are any.
    pub(super) fn of_flags(given: &Layers) -> Result<Option<Self>, Error> {
        let words = given.list(&AUTH)?;
        let mut pairs = HashMap::new();
        for word in &words {
            let is_whole =
                |(name, password): &(&str, &str)| !name.is_empty() && !password.is_empty();
            let Some((name, password)) = word.split_once(':').filter(is_whole) else {
                return Err(given
                    .error(&AUTH, "lacks a name or a password")
                    .hint("write USER:PASSWORD"));
            };
            if pairs.insert(name, password).is_some() {
                return Err(given.error(&AUTH, format!("names {name:?} twice")).hint("keep one"));
            }
        }
        Ok((!pairs.is_empty()).then(|| Self::of_passwords(pairs.into_iter())))
    }

    pub(super) fn of_passwords<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let user =
            |(name, it): (&str, &str)| (name.to_owned(), PasswordHash::sha256(it.as_bytes()));
        Self { name: DEFAULT_REALM.to_owned(), users: pairs.map(user).collect(), file: None }
    }
}

fn realm_name(value: &Value) -> Parsed<String> {
    if value.text.contains(|c: char| c.is_control() || matches!(c, '"' | '\\')) {
        return Err("use a name without double quotes, backslashes or control characters".into());
    }
    Ok(value.text.clone())
}

/// Reads lines of `name:hash`, which may go on with `:comment` or ` # comment`.
fn users(text: &str, path: &Arc<Path>) -> Result<HashMap<String, PasswordHash>, Error> {
    let mut users = HashMap::new();
    for (text, line) in text.lines().map(str::trim).zip(1..) {
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let origin = Origin::File { path: path.clone(), line };
        let remake = |name: &str| format!("set it with: htpasswd -B {} {name}", path.display());
        let Some((name, rest)) = text.split_once(':').filter(|(name, _)| !name.is_empty()) else {
            return Err(origin.error("expected name:bcrypt-hash").hint(remake("NAME")));
        };
        let name = name.trim_end();
        let hash = rest.trim_start().split([':', ' ', '\t']).next().unwrap_or_default();
        if let Some(fault) = fault_in(hash) {
            return Err(origin
                .error(format!("the password of {name:?} {fault}"))
                .hint(remake(name)));
        }
        if users.insert(name.to_owned(), PasswordHash::Bcrypt(hash.to_owned())).is_some() {
            let error = origin.error(format!("the user {name:?} is listed twice"));
            return Err(error.hint("remove the line with the old password"));
        }
    }
    Ok(users)
}

fn fault_in(hash: &str) -> Option<String> {
    let fault = match hash.parse::<bcrypt::HashParts>().map(|parts| parts.get_cost()) {
        Ok(cost) if COSTS.contains(&cost) => return None,
        Ok(cost) => {
            &format!("has bcrypt cost {cost}, outside {} to {}", COSTS.start(), COSTS.end())
        }
        Err(_) if hash.starts_with("$2") => "is a damaged bcrypt hash",
        Err(_) if hash.starts_with("$apr1$") => "is hashed with MD5, and only bcrypt is supported",
        Err(_) if hash.starts_with("{SHA}") => "is hashed with SHA-1, and only bcrypt is supported",
        Err(_) => "is not a bcrypt hash, and only bcrypt is supported",
    };
    Some(fault.to_owned())
}
