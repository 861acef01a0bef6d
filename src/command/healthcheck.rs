//! `pooled-static healthcheck`: asks a running server's admin listener, for images that have no curl.

use std::io::{self, Read, Write};
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};

use crate::config::{Address, Config, Role};
use crate::error::Error;
use crate::server;

const PATIENCE: Duration = Duration::from_secs(3);

pub fn check(config: &Config) -> Result<Vec<u8>, Error> {
    let admin =
        config.listeners.iter().find(|listener| listener.role == Role::Admin).ok_or_else(|| {
            Error::new("there is no admin listener to ask")
                .hint("give the server's own --admin ADDR or --config FILE")
        })?;
    let unhealthy =
        |why: String| Error::new(format!("the server at {} is not healthy: {why}", admin.address));
    match ask(&admin.address) {
        Ok(reply) if reply.starts_with("HTTP/1.1 200 ") => Ok(b"ok\n".to_vec()),
        Ok(reply) => {
            Err(unhealthy(format!("it answered {:?}", reply.lines().next().unwrap_or_default())))
        }
        Err(error) => Err(unhealthy(error.to_string())),
    }
}

fn ask(address: &Address) -> io::Result<String> {
    let mut attempts = server::resolve(address)?.into_iter().map(|address| connect(&address));
    let first = attempts.next().unwrap_or(Err(io::ErrorKind::AddrNotAvailable.into()));
    let mut socket = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    io::read_to_string(socket.take(4096))
}

fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect_timeout(address, PATIENCE)?;
    Ok(socket)
}
