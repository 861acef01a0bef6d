//! Tells the service manager how the server is doing (sd_notify(3)).

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use sd_notify::NotifyState;

/// The `sd-notify` crate's own function takes a name that starts with `@` for a path, not for an abstract socket.
pub fn notify(states: &[NotifyState<'_>]) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    address
        .and_then(|address| UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address))
        .ok();
}
