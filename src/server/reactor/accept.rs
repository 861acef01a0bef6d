//! The loop's step that takes new TCP connections, and makes room for them when the server is full.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::acceptor::{Acceptor, Backlog};
use super::admission::{self, CountedAs, Incoming};
use super::event_loop::{ACCEPTS_PER_TURN, EventLoop};
use super::mailbox::Message;
use super::timers::Timer;
use crate::observe::events::{self, Topic};
use crate::server::conn::{Connection, TcpConnection};
use crate::server::request::Service;
use crate::sys;

/// How soon to try accepting again when there was no room. No event will say so.
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

impl EventLoop {
    pub(super) fn accept(&mut self) {
        for index in 0..self.acceptors.len() {
            if matches!(self.acceptors[index], Some(Acceptor { backlog: Backlog::Ready, .. })) {
                let backlog = self.accept_from(index, ACCEPTS_PER_TURN);
                self.acceptors[index].iter_mut().for_each(|it| it.backlog = backlog);
                if backlog == Backlog::NoRoom {
                    self.timers.set(Timer::Accept, self.context.now + ACCEPT_RETRY);
                }
            }
        }
    }

    pub(super) fn accept_from(&mut self, index: usize, limit: usize) -> Backlog {
        let (now, own_loop) = (self.context.now, self.context.loop_index);
        for _ in 0..limit {
            let Some(Acceptor { listener, .. }) = &self.acceptors[index] else { break };
            let (admission, service) = (&self.reactors.admission, listener.service);
            let is_full = admission.is_full(service, self.context.config())
                || service != Service::Admin && self.connections.are_at_budget();
            let evicted = is_full.then(|| self.connections.longest_idle(service, now));
            if evicted == Some(None) {
                if !sys::socket::has_backlog(&listener.socket) {
                    return Backlog::Empty;
                }
                let message =
                    "connections are waiting, since all places are busy; see --max-connections";
                events::warn_sparingly(Topic::Accept, format_args!("{message}"));
                // Only an explicit limit is a reason to keep stalled clients.
                if service != Service::Admin && self.context.config().max_connections.is_none() {
                    self.context.shared.workers.note_shortage();
                }
                return Backlog::NoRoom;
            }
            // Once the server is stopping, another loop may have ended.
            let may_hand_over = !self.context.shared.is_stopping.load(Ordering::Relaxed);
            match admission.accept(listener, own_loop, may_hand_over, self.context.config()) {
                Ok(Some((chosen, incoming))) => {
                    match chosen == own_loop {
                        true => self.adopt(incoming),
                        false => self.reactors.mailboxes[chosen].send(Message::Adopt(incoming)),
                    }
                    evicted.flatten().into_iter().for_each(|slot| self.close(slot));
                    self.acceptors[index].iter_mut().for_each(|it| it.on_accepted(now));
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Backlog::Empty,
                Err(error) if admission::was_the_connections_own(&error) => {}
                // The kernel reports a lack of descriptors before it looks for a connection.
                Err(_) if !sys::socket::has_backlog(&listener.socket) => return Backlog::Empty,
                Err(error) => {
                    events::warn_sparingly(
                        Topic::Accept,
                        format_args!("cannot accept a connection: {error}"),
                    );
                    // Open files can use up the descriptors before connections reach their limit.
                    let lacks_descriptor = error.raw_os_error() == Some(libc::EMFILE);
                    match self.connections.longest_idle(service, now).filter(|_| lacks_descriptor) {
                        Some(slot) => self.close(slot),
                        None => {
                            if lacks_descriptor {
                                self.context.shared.workers.note_shortage();
                            }
                            return Backlog::NoRoom;
                        }
                    }
                }
            }
        }
        Backlog::Ready
    }

    pub(super) fn adopt(&mut self, Incoming { socket, client, counted_as }: Incoming) {
        self.context.counters().connections.add((client.service != Service::Admin).into());
        let mut connection = TcpConnection::new(Arc::new(socket), client, self.context.now);
        let config = self.context.config();
        if config.proxy_protocol && counted_as == CountedAs::Public && config.trusts(client.address)
        {
            connection.expect_proxy_header();
        }
        self.connections.insert(Connection::Tcp(connection), counted_as);
    }
}
