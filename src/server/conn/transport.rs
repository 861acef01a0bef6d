//! A connection's socket, with TLS or without: what it is ready for, how fast it may send, and the sends themselves.
//!
//! Readiness is edge-triggered, so it is remembered here until a call proves it spent.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::rate::{Pace, RateLimiter};
use super::tls::Tls;
use crate::cache::content::Memory;
use crate::clock::Moment;
use crate::sys::socket::Stream;

/// The kernel's largest packet is just under 64 KiB. A longer write makes two at the same instant, and where TCP paces,
/// as BBR does, the second waits for a timer that costs more than a second write would. This fits also as TLS records.
pub const MAX_WRITE: usize = 63 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Drained,
    Ready,
    /// Data and the peer's FIN came in one event, so a short read is not the last.
    ReadyToTheEnd,
    Ended,
}

pub struct Transport {
    /// Shared with a worker while it sends a file.
    pub socket: Arc<dyn Stream>,
    pub tls: Option<Box<Tls>>,
    /// When the connection was accepted, or last sent something.
    pub active_at: Moment,
    pub limiter: RateLimiter,
    input: Input,
    pub is_writable: bool,
    /// At least what the kernel holds for the peer: that at the last measurement, and all that was sent since.
    pub queued_at_most: u32,
}

impl Transport {
    /// A request often arrives with the connection, so the first read does not wait for an event.
    pub fn new(socket: Arc<dyn Stream>, now: Moment) -> Self {
        Self {
            socket,
            tls: None,
            active_at: now,
            limiter: RateLimiter::default(),
            input: Input::Ready,
            is_writable: true,
            queued_at_most: 0,
        }
    }

    pub fn on_readable(&mut self, is_read_closed: bool) {
        self.input = match self.input {
            Input::Drained | Input::Ready if is_read_closed => Input::ReadyToTheEnd,
            Input::Drained => Input::Ready,
            input => input,
        };
    }

    pub fn is_lent_to_worker(&self) -> bool {
        Arc::strong_count(&self.socket) > 1
    }

    /// Whether TLS holds bytes that the socket has not taken.
    pub fn has_output(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_output())
    }

    pub fn is_readable(&self) -> bool {
        matches!(self.input, Input::Ready | Input::ReadyToTheEnd)
    }

    /// Whether the peer has stopped sending, though some of what it sent may be unread. It may still be listening.
    pub fn peer_has_finished(&self) -> bool {
        matches!(self.input, Input::ReadyToTheEnd | Input::Ended)
    }

    pub fn input_has_ended(&self) -> bool {
        self.input == Input::Ended
    }

    pub fn end_input(&mut self) {
        self.input = Input::Ended;
    }

    /// Makes one read, and returns its length.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let received = self.socket.receive(buffer);
        match &received {
            Ok(0) => self.input = Input::Ended,
            Ok(count) if *count < buffer.len() && self.input == Input::Ready => {
                self.input = Input::Drained
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.input = Input::Drained;
                return Ok(0);
            }
            _ => {}
        }
        received
    }

    /// Sends all that is gathered in `out`, and removes what went. Returns whether nothing is left, in TLS either.
    /// `more_follows` lets the kernel hold it back for the next send, or for the FIN.
    #[inline]
    pub fn flush(&mut self, out: &mut Vec<u8>, more_follows: bool, pace: Pace) -> io::Result<bool> {
        let mut sent = 0;
        while sent < out.len()
            && let count @ 1.. = self.send(&[IoSlice::new(&out[sent..])], more_follows, pace)?
        {
            sent += count;
        }
        out.drain(..sent);
        Ok(out.is_empty() && self.flush_tls(pace.now)?)
    }

    /// Sends `out`, and then some of `body`. Returns how much of the body went, or `None` if the transport is blocked.
    pub fn send_memory(
        &mut self,
        out: &mut Vec<u8>,
        body: &Memory,
        limit: usize,
        pace: Pace,
    ) -> io::Result<Option<usize>> {
        let length = body.bytes.len().min(limit);
        if let (None, Some((memfd, offset))) = (&self.tls, body.memfd()) {
            let count = if self.flush(out, true, pace)? { length.min(self.quota(pace)) } else { 0 };
            if count == 0 {
                return Ok(None);
            }
            let sent = self.socket.send_file(memfd.as_fd(), offset as u64, count);
            return self.account(sent, pace).map(|sent| (sent > 0).then_some(sent));
        }
        let sent = self.send(&[out, &body.bytes[..length]].map(IoSlice::new), false, pace)?;
        let of_out = out.drain(..sent.min(out.len())).len();
        Ok((sent > 0).then_some(sent - of_out))
    }

    /// How many bytes may be sent now.
    pub fn quota(&self, pace: Pace) -> usize {
        if self.is_writable { self.limiter.quota(pace) } else { 0 }
    }

    /// Notes bytes that have gone, by whichever thread.
    pub fn charge(&mut self, bytes: usize, pace: Pace) {
        if bytes > 0 {
            self.active_at = pace.now;
            self.queued_at_most = self.queued_at_most.saturating_add(bytes as u32);
        }
        self.limiter.charge(bytes, pace);
    }

    /// When a blocked transport should be tried again, short of an event. Fails if the client has taken nothing for too long.
    pub fn retry_at(&self, now: Moment, send_timeout: Duration) -> io::Result<Moment> {
        match self.active_at + send_timeout {
            _ if self.is_writable => Ok(self.limiter.next_quota_at(now)),
            deadline if now < deadline => Ok(deadline),
            _ => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    /// Returns whether TLS has nothing left to write.
    pub fn flush_tls(&mut self, now: Moment) -> io::Result<bool> {
        let Some(tls) = &mut self.tls else { return Ok(true) };
        while tls.has_output() && self.is_writable {
            match tls.write_to(&*self.socket) {
                Ok(_) if tls.is_handshaking() => {}
                Ok(_) => self.active_at = now,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(!tls.has_output())
    }

    /// Returns how much was taken: zero if the transport is blocked.
    #[inline]
    fn send(&mut self, parts: &[IoSlice<'_>], more_follows: bool, pace: Pace) -> io::Result<usize> {
        let quota = if self.flush_tls(pace.now)? { self.quota(pace).min(MAX_WRITE) } else { 0 };
        if quota == 0 {
            return Ok(0);
        }
        let is_too_long = parts.iter().map(|part| part.len()).sum::<usize>() > quota;
        let front = is_too_long.then(|| front_of(parts, quota));
        let sent = match (&mut self.tls, front.as_deref().unwrap_or(parts)) {
            (Some(tls), parts) => tls.encrypt(parts),
            (None, parts) => self.socket.send(parts, more_follows),
        };
        self.account(sent, pace)
    }

    fn account(&mut self, sent: io::Result<usize>, pace: Pace) -> io::Result<usize> {
        match sent {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.is_writable = false;
                Ok(0)
            }
            sent => sent.inspect(|&count| self.charge(count, pace)),
        }
    }
}

fn front_of<'a>(parts: &'a [IoSlice<'_>], length: usize) -> Vec<IoSlice<'a>> {
    let cut = |left: &mut usize, part: &'a IoSlice<'_>| {
        let taken = part.len().min(*left);
        (std::mem::replace(left, *left - taken) > 0).then(|| IoSlice::new(&part[..taken]))
    };
    parts.iter().scan(length, cut).collect()
}
