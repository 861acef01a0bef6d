//! Who may log in, and their htpasswd files. Every hash that is accepted here is one that bcrypt
//! can check in bounded time. No message repeats a hash or a password.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::table::{Key, Layers, Origin, Parsed, Value};
use super::{files, parse};
use crate::error::Error;

pub(super) const HTPASSWD: Key<PathBuf> = Key::new("htpasswd", parse::path);
pub(super) const REALM: Key<String> =
    Key { default: Some("Restricted"), ..Key::new("realm", realm_name) };

/// What `htpasswd -C` allows. Each step doubles the time for which a login holds a worker.
const COSTS: RangeInclusive<u32> = 4..=17;

/// A set of users.
#[derive(Debug)]
pub struct Login {
    /// What the browser shows; safe inside a quoted string.
    pub name: String,
    /// The bcrypt hash of each user. With no users, nobody gets in.
    pub users: HashMap<String, String>,
    /// Where they were read from.
    pub file: PathBuf,
}

impl Login {
    /// From an `[[auth]]` table.
    pub(super) fn new(auth: &Layers) -> Result<Self, Error> {
        let (name, file) = (auth.get(&REALM)?, auth.get(&HTPASSWD)?);
        let text = files::read_text(&file, "htpasswd file", &auth.origin(&HTPASSWD))?;
        Ok(Self { name, users: users(&text, &file.as_path().into())?, file })
    }
}

fn realm_name(value: &Value) -> Parsed<String> {
    if value.text.contains(|c: char| c.is_control() || matches!(c, '"' | '\\')) {
        return Err("use a name without double quotes, backslashes or control characters".into());
    }
    Ok(value.text.clone())
}

/// Reads lines of `name:hash`, which may go on with `:comment` or ` # comment`.
fn users(text: &str, path: &Arc<Path>) -> Result<HashMap<String, String>, Error> {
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
        if users.insert(name.to_owned(), hash.to_owned()).is_some() {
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
