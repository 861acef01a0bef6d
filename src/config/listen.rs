//! The set of listeners. No two of them claim the same port of one interface.

use super::address::{Address, Role};
use super::settings::{ADMIN, LISTEN, PORT, REDIRECT_HTTP};
use super::table::{Key, Layers};
use crate::error::Error;

/// A socket to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// Where it listens.
    pub address: Address,
    /// What it answers.
    pub role: Role,
}

/// Every listener: the public ones, the redirecting one, the admin one.
pub(super) fn listeners(
    top: &Layers,
    has_certificate: bool,
    has_acme: bool,
) -> Result<Vec<Listener>, Error> {
    let faces_internet = has_acme && !top.sets(&LISTEN);
    let usual_role = if has_certificate { Role::Tls } else { Role::Plain };
    let new_port = top.optional(&PORT)?;
    let mut listeners = Vec::new();
    for (role, mut address) in top.list(&Key {
        default: if faces_internet { Some(":443") } else { LISTEN.default },
        ..LISTEN
    })? {
        if let Address::Host { port, .. } | Address::AllInterfaces { port } = &mut address {
            *port = new_port.unwrap_or(*port);
        }
        let listener = Listener { address, role: role.unwrap_or(usual_role) };
        add(&mut listeners, listener, |what| top.error(&LISTEN, what))?;
    }
    if listeners.is_empty() {
        return Err(top.error(&LISTEN, "names no address").hint("give one such as 127.0.0.1:8080"));
    }

    let needs_certificate = "set acme, or tls-cert and tls-key, or tls-self-signed for development";
    let has_tls = listeners.iter().any(|listener| listener.role == Role::Tls);
    if has_tls && !has_certificate {
        let what = "has an https:// address, but there is no certificate";
        return Err(top.error(&LISTEN, what).hint(needs_certificate));
    }
    if !has_tls && top.get(&REDIRECT_HTTP)?.is_some() {
        let hint =
            if has_certificate { "listen on an https:// address" } else { needs_certificate };
        return Err(top.error(&REDIRECT_HTTP, "has no HTTPS listener to redirect to").hint(hint));
    }

    let redirect = Key {
        default: if faces_internet { Some(":80") } else { REDIRECT_HTTP.default },
        ..REDIRECT_HTTP
    };
    for (key, role) in [(&redirect, Role::RedirectHttp), (&ADMIN, Role::Admin)] {
        if let Some(address) = top.get(key)? {
            add(&mut listeners, Listener { address, role }, |what| top.error(key, what))?;
        }
    }
    Ok(listeners)
}

fn add(
    listeners: &mut Vec<Listener>,
    new: Listener,
    blame: impl Fn(String) -> Error,
) -> Result<(), Error> {
    let mut taken = listeners.iter().map(|listener| &listener.address);
    if let Some(old) = taken.find(|old| old.covers(&new.address) || new.address.covers(old)) {
        let what = format!("{} clashes with the public listener on {old}", new.address);
        return Err(blame(what).hint("give each listener a port of its own"));
    }
    listeners.push(new);
    Ok(())
}
