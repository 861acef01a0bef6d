//! Which names get certificates by themselves, from whom, and where those are kept.

use std::collections::BTreeSet;
use std::env::var_os;
use std::net::IpAddr;
use std::path::PathBuf;

use super::acme_syntax::Wanted;
use super::files;
use super::settings::{
    ACME, ACME_CA_FILE, ACME_DIRECTORY, ACME_EAB_KEY, ACME_EAB_KID, ACME_EMAIL, STATE_DIR,
};
use super::table::Layers;
use crate::error::Error;

/// Top-level names that are reserved, and so never public (RFC 6761, RFC 6762, RFC 8375).
const PRIVATE_SUFFIXES: [&str; 7] =
    ["localhost", "local", "internal", "test", "example", "invalid", "home.arpa"];

/// A certificate authority, and our account with it.
#[derive(Clone, Debug, PartialEq)]
pub struct Authority {
    /// The URL of its directory.
    pub directory: String,
    /// The account's contact.
    pub email: Option<String>,
    /// The roots to trust for its own HTTPS, in PEM, in place of the public ones.
    pub roots: Option<String>,
    /// The key ID and the HMAC key for external account binding.
    pub binding: Option<(String, Vec<u8>)>,
}

impl Authority {
    pub(super) fn new(top: &Layers) -> Result<Self, Error> {
        let binding = match (top.optional(&ACME_EAB_KID)?, top.optional(&ACME_EAB_KEY)?) {
            (Some(_), None) => return Err(top.error(&ACME_EAB_KID, "needs acme-eab-key too")),
            (None, Some(_)) => return Err(top.error(&ACME_EAB_KEY, "needs acme-eab-kid too")),
            (id, key) => id.zip(key),
        };
        let read =
            |path: PathBuf| match files::read_text(&path, "CA file", &top.origin(&ACME_CA_FILE))? {
                text if text.contains("-----BEGIN CERTIFICATE-----") => Ok(text),
                _ => Err(top.error(&ACME_CA_FILE, "holds no PEM certificate")),
            };
        Ok(Self {
            directory: top.get(&ACME_DIRECTORY)?,
            email: top.optional(&ACME_EMAIL)?,
            roots: top.optional(&ACME_CA_FILE)?.map(read).transpose()?,
            binding,
        })
    }

    /// Whether it is the default one.
    pub fn is_lets_encrypt(&self) -> bool {
        Some(&*self.directory) == ACME_DIRECTORY.default
    }
}

/// Adds the names that these settings ask for. `hosts` are their site's.
pub(super) fn add_names(
    names: &mut BTreeSet<String>,
    layers: &Layers,
    hosts: &[String],
    authority: &Authority,
) -> Result<(), Error> {
    for wanted in layers.list(&ACME)? {
        let wanted = match &wanted {
            Wanted::Hosts(true) => hosts,
            Wanted::Hosts(false) => &[],
            Wanted::Name(name) => std::slice::from_ref(name),
        };
        for name in wanted {
            let is_private = !name.contains('.')
                || PRIVATE_SUFFIXES.iter().any(|it| {
                    name.strip_suffix(it).is_some_and(|it| it.is_empty() || it.ends_with('.'))
                });
            let hint = match name {
                _ if name.starts_with('*') => {
                    "a wildcard needs a DNS challenge; name each host, or use tls-cert"
                }
                _ if name.starts_with('[') || name.parse::<IpAddr>().is_ok() => {
                    "use a name that points at this address"
                }
                _ if name.contains('_') => "a certified name has no underscore",
                _ if is_private && authority.is_lets_encrypt() => {
                    "it is no public name; use tls-self-signed, or a private authority's acme-directory"
                }
                _ => {
                    names.insert(name.clone());
                    continue;
                }
            };
            return Err(layers
                .error(&ACME, format!("cannot get a certificate for {name}"))
                .hint(hint));
        }
    }
    Ok(())
}

/// The one that is set, or else the default if one is needed.
pub(super) fn state_dir(top: &Layers, is_needed: bool) -> Result<Option<PathBuf>, Error> {
    if let given @ Some(_) = top.optional(&STATE_DIR)? {
        return Ok(given);
    } else if !is_needed {
        return Ok(None);
    }
    // systemd may name several.
    let variable =
        |name| std::env::split_paths(&var_os(name)?).next().filter(|path| path.is_absolute());
    let xdg =
        || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let directory =
        variable("STATE_DIRECTORY").or_else(|| Some(xdg()?.join(env!("CARGO_PKG_NAME"))));
    directory.map(Some).ok_or_else(|| {
        top.error(&ACME, "has nowhere to keep its certificates").hint("set state-dir")
    })
}
