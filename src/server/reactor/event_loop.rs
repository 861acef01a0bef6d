//! The event loop. It never touches the file system, and no connection gets more than a bounded share of a turn.
//!
//! A turn takes events, new connections and completions; reads the ready sockets; learns of changed files; answers;
//! and posts the tasks that the answers need, as one batch.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::acceptor::{Acceptor, Backlog};
use super::admission::{Admission, Listener};
use super::coalescing::{Coalescing, PAUSE};
use super::connections::{Connections, Slot};
use super::datagrams::Datagrams;
use super::mailbox::{MAILBOX, Mailbox, Message};
use super::timers::{Timer, Timers};
use crate::clock::Moment;
use crate::observe::events;
use crate::server::conn::{
    Connection, Next, QuicConfig, Scratch, TcpConnection, TlsConfig, UdpSocket,
};
use crate::server::request::{LoopContext, Service, Shared};
use crate::sys::{self, time::TimerFd};

// A connection's token is its slot, so these count down from the top.
const COMPLETIONS: Token = Token(MAILBOX.0 - 1);
const CHANGES: Token = Token(MAILBOX.0 - 2);
const MOUNTS: Token = Token(MAILBOX.0 - 3);
const TIMER: Token = Token(MAILBOX.0 - 4);
const FIRST_LISTENER: usize = usize::MAX / 2;
const FIRST_UDP_SOCKET: usize = usize::MAX / 4 * 3;

pub(super) const ACCEPTS_PER_TURN: usize = 64;
/// Each can take a millisecond, which established connections then wait.
const HANDSHAKES_PER_TURN: usize = 4;
/// The most that one read takes, and so the most that a connection holds beyond an unfinished head.
const READ_SIZE: usize = 16 << 10;
/// How much is read from the ready sockets before they are answered.
const READ_AHEAD: usize = 256 << 10;

/// What the loops share beyond their requests.
pub struct Reactors {
    pub shared: Arc<Shared>,
    pub admission: Admission,
    /// By loop.
    pub mailboxes: Vec<Mailbox>,
    pub tls: Option<TlsConfig>,
    pub quic: Option<Arc<QuicConfig>>,
}

/// Every loop has them all.
#[derive(Clone)]
pub struct Sockets {
    pub listeners: Vec<Listener>,
    pub udp: Vec<Arc<UdpSocket>>,
}

impl Reactors {
    pub fn tell_all(&self, message: impl Fn() -> Message) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(message()));
    }
}

/// Starts a loop on its own thread, and returns once it is set up. `guard` is dropped when it ends.
pub fn spawn(
    index: usize,
    poll: Poll,
    reactors: &Arc<Reactors>,
    sockets: Sockets,
    guard: impl Send + 'static,
) -> io::Result<()> {
    let (reactors, (report, outcome)) = (Arc::clone(reactors), mpsc::channel());
    sys::process::spawn(format!("loop-{index}"), move || {
        let _guard = guard;
        match EventLoop::new(index, poll, reactors, sockets) {
            Err(error) => drop(report.send(Err(error))),
            Ok(event_loop) => {
                report.send(Ok(())).ok();
                event_loop.run().unwrap_or_else(|error| {
                    events::error(format_args!("the event loop failed: {error}"))
                });
            }
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

pub(super) struct EventLoop {
    poll: Poll,
    pub reactors: Arc<Reactors>,
    pub context: LoopContext,
    pub connections: Connections,
    /// `None` once closed.
    pub acceptors: Vec<Option<Acceptor>>,
    /// `None` without HTTP/3, and once a drain has ended its last connection.
    datagrams: Option<Datagrams>,
    pub timers: Timers,
    timer_fd: TimerFd,
    timer_fd_set_for: Moment,
    coalescing: Coalescing,
    is_aborted: bool,
    /// The workers' count of shortages when room was last made, and when that may next be done.
    pub reclaimed: (u64, Moment),
    /// What the ready sockets have sent, and whose each stretch is.
    input: Box<[u8]>,
    readers: Vec<(usize, Range<usize>)>,
    scratch: Scratch,
}

impl EventLoop {
    fn new(
        index: usize,
        poll: Poll,
        reactors: Arc<Reactors>,
        Sockets { listeners, udp }: Sockets,
    ) -> io::Result<Self> {
        // Only the admin listener shows the tasks' times.
        let times_tasks = listeners.iter().any(|listener| listener.service == Service::Admin);
        let mut context = LoopContext::new(index, Arc::clone(&reactors.shared), times_tasks)?;
        let (timer_fd, registry, workers) =
            (TimerFd::new()?, poll.registry(), &reactors.shared.workers);
        let register = |fd: BorrowedFd<'_>, token, interest| {
            registry.register(&mut SourceFd(&fd.as_raw_fd()), token, interest)
        };
        registry.register(
            &mut context.frontend.pending.completions,
            COMPLETIONS,
            Interest::READABLE,
        )?;
        register(timer_fd.as_fd(), TIMER, Interest::READABLE)?;
        for (token, listener) in (FIRST_LISTENER..).zip(&listeners) {
            register(listener.socket.as_fd(), Token(token), Interest::READABLE)?;
        }
        // Every loop catches up before it answers, so only one need keep the kernel's queue short.
        if index == 0 {
            workers
                .watcher()
                .events()
                .map(|fd| register(fd, CHANGES, Interest::READABLE))
                .transpose()?;
            workers.scheduler.watch_mounts(|table| register(table, MOUNTS, Interest::PRIORITY));
            for (token, udp) in (FIRST_UDP_SOCKET..).zip(&udp) {
                register(udp.socket.as_fd(), Token(token), Interest::READABLE)?;
            }
        }
        let mut connections = Connections::default();
        connections.set_budget(&context.settings.budget, context.config().loops);
        Ok(Self {
            poll,
            datagrams: reactors.quic.clone().map(|config| Datagrams::new(config, udp, &context)),
            context,
            connections,
            acceptors: listeners.into_iter().map(Acceptor::new).map(Some).collect(),
            timers: Timers::default(),
            timer_fd,
            timer_fd_set_for: Moment::NEVER,
            coalescing: Coalescing::default(),
            is_aborted: false,
            reclaimed: Default::default(),
            input: vec![0; READ_AHEAD].into(),
            readers: Vec::new(),
            scratch: Scratch::new(reactors.tls.clone()),
            reactors,
        })
    }

    fn run(mut self) -> io::Result<()> {
        let (mut events, mut timeout) = (Events::with_capacity(1024), None);
        while !self.has_finished() {
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            self.context.begin_turn(Moment::now());
            self.handle_events(&events);
            self.handle_timers();
            self.accept();
            self.receive_datagrams();
            self.serve();
            self.reclaim();
            timeout = self.end_turn()?;
        }
        self.connections.all().into_iter().for_each(|slot| self.close(slot));
        self.context.flush_log();
        Ok(())
    }

    fn has_finished(&self) -> bool {
        let served = &self.context.shared.connections[self.context.loop_index];
        self.is_aborted
            || self.context.draining_since.is_some()
                && self.datagrams.is_none()
                && served.load(Ordering::Relaxed) == 0
    }

    fn handle_events(&mut self, events: &Events) {
        let (mut has_mail, mut has_completions) = (false, false);
        for event in events {
            match event.token() {
                Token(slot @ ..FIRST_LISTENER) => self.connections.handle_event(slot, event),
                MAILBOX => has_mail = true,
                COMPLETIONS => has_completions = true,
                CHANGES => self.context.shared.workers.watcher().catch_up(),
                MOUNTS => self.context.shared.workers.scheduler.mounts_changed(),
                TIMER => self.timer_fd_set_for = Moment::NEVER,
                Token(udp @ FIRST_UDP_SOCKET..) => {
                    self.datagrams.iter_mut().for_each(|it| it.on_readable(udp - FIRST_UDP_SOCKET))
                }
                Token(listener) => self.acceptors[listener - FIRST_LISTENER]
                    .iter_mut()
                    .for_each(|it| it.backlog = Backlog::Ready),
            }
        }
        // Only now may slots be freed and reused: the events named them as they were.
        if has_mail {
            let messages = self.reactors.mailboxes[self.context.loop_index].take();
            messages.into_iter().for_each(|message| self.handle_message(message));
        }
        if has_completions {
            self.context.frontend.collect(self.context.now, |slot| self.connections.wake(slot));
        }
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Adopt(incoming) => self.adopt(incoming),
            Message::Datagrams(socket, received) => {
                if let Some(datagrams) = &mut self.datagrams {
                    datagrams.deliver(socket, received, &mut self.connections, self.context.now);
                }
            }
            Message::Reload => {
                self.context.reload();
                self.datagrams.iter().for_each(|it| it.reload(self.context.config()));
                self.connections
                    .set_budget(&self.context.settings.budget, self.context.config().loops);
            }
            Message::Drain => {
                // What is in the backlog has been promised an answer.
                for index in 0..self.acceptors.len() {
                    self.accept_from(index, 64 * ACCEPTS_PER_TURN);
                    if let Some(Acceptor { listener, .. }) =
                        self.acceptors[index].take_if(|it| it.listener.service != Service::Admin)
                    {
                        self.poll
                            .registry()
                            .deregister(&mut SourceFd(&listener.socket.as_raw_fd()))
                            .ok();
                    }
                }
                self.context.draining_since = Some(self.context.now);
                self.connections.all().into_iter().for_each(|slot| self.connections.wake(slot));
            }
            Message::Abort => self.is_aborted = true,
        }
    }

    fn handle_timers(&mut self) {
        while let Some(timer) = self.timers.pop_expired(self.context.now) {
            match timer {
                Timer::Accept => {
                    let paused = self
                        .acceptors
                        .iter_mut()
                        .flatten()
                        .filter(|it| it.backlog == Backlog::NoRoom);
                    paused.for_each(|it| it.backlog = Backlog::Ready);
                }
                Timer::Connection(slot) => {
                    self.connections[slot].connection.as_tcp().map(TcpConnection::on_timeout);
                    self.connections.wake(slot);
                }
                // Every turn ends with these.
                Timer::Context | Timer::Memory => {}
            }
        }
    }

    fn receive_datagrams(&mut self) {
        let Some(datagrams) = &mut self.datagrams else { return };
        datagrams.receive(&mut self.connections, &self.reactors.mailboxes, self.context.now);
        for _ in 0..HANDSHAKES_PER_TURN {
            let accept = |it: &mut Datagrams| {
                it.accept(&mut self.connections, &self.reactors.admission, &self.context)
            };
            if let Some(evicted) = self.datagrams.as_mut().and_then(accept) {
                self.close(evicted);
            }
        }
    }

    /// Gives each ready connection its turn.
    fn serve(&mut self) {
        let (ready, mut handshakes, mut filled) = (self.connections.take_ready(), 0, 0);
        for &slot in &ready {
            let (connection, start) = (&mut self.connections[slot].connection, filled);
            if let Connection::Tcp(connection) = connection
                && connection.can_read()
            {
                handshakes += usize::from(connection.is_handshaking());
                if handshakes > HANDSHAKES_PER_TURN && connection.is_handshaking() {
                    self.connections.defer(slot);
                    continue;
                }
                self.coalescing.count(connection.transport.active_at);
                match connection.transport.receive(&mut self.input[start..start + READ_SIZE]) {
                    Ok(count) => filled += count,
                    Err(_) => connection.is_broken = true,
                }
            }
            self.readers.push((slot, start..filled));
            if filled + READ_SIZE > READ_AHEAD {
                self.answer_readers(std::mem::take(&mut filled));
            }
        }
        self.answer_readers(filled);
        self.connections.recycle(ready);
    }

    fn answer_readers(&mut self, received: usize) {
        // A change that came before any of these requests is in the kernel's queue by now.
        if self.datagrams.as_mut().is_some_and(Datagrams::take_received) || received > 0 {
            self.context.shared.workers.watcher().catch_up();
        }
        // After the completions, so that no file is newer than the date that goes out with it.
        self.context.date.refresh();
        for index in 0..self.readers.len() {
            let (slot, mut received) = self.readers[index].clone();
            self.context.is_short_of_memory = self.connections.are_short_of_memory();
            let Slot { connection, is_queued, counted_as, .. } = &mut self.connections[slot];
            *is_queued = false;
            if let Connection::Tcp(tcp) = connection
                && tcp.take_proxy_header(&self.input, &mut received)
            {
                match self.reactors.admission.count_address(tcp.client, self.context.config()) {
                    Some(counted) => *counted_as = counted,
                    None => tcp.is_broken = true,
                }
            }
            match connection.take_turn(
                &self.input[received],
                slot,
                &mut self.context,
                &mut self.scratch,
            ) {
                next @ (Next::Until(_) | Next::Again)
                    if self.connections.register(slot, self.poll.registry()).is_ok() =>
                {
                    match next {
                        Next::Until(moment) => self.timers.set(Timer::Connection(slot), moment),
                        _ => self.connections.wake(slot),
                    }
                    self.connections.account(slot);
                }
                _ => self.close(slot),
            }
        }
        self.readers.clear();
    }

    pub(super) fn close(&mut self, slot: usize) {
        let Slot { connection, counted_as, .. } =
            self.connections.remove(slot, self.poll.registry());
        let client = connection.client();
        self.timers.set(Timer::Connection(slot), Moment::NEVER);
        connection.close(&mut self.context);
        self.reactors.admission.release(self.context.loop_index, client, counted_as);
    }

    /// Returns the timeout for the next poll: none, or zero if there is work left.
    fn end_turn(&mut self) -> io::Result<Option<Duration>> {
        self.timers.set(Timer::Context, self.context.handle_timeout());
        self.context.post_tasks();
        let due = self.timers.next_deadline();
        let should_pause = self.coalescing.end_turn(self.context.now);
        let may_accept = self.acceptors.iter().flatten().any(|it| it.backlog == Backlog::Ready);
        let (is_draining, index) = (self.context.draining_since.is_some(), self.context.loop_index);
        if self.datagrams.take_if(|it| is_draining && it.is_unused(index)).map(drop).is_some() {
            // The first loop reads for the others, and so is the last to let go.
            self.reactors.mailboxes[0].wake();
        }
        let has_datagrams = self.datagrams.as_ref().is_some_and(Datagrams::has_work);
        if due <= self.context.now || may_accept || has_datagrams || self.connections.has_ready() {
            return Ok(Some(Duration::ZERO));
        } else if due < self.timer_fd_set_for {
            self.timer_fd.set(due - Moment::now())?;
            self.timer_fd_set_for = due;
        }
        if should_pause {
            std::thread::sleep(PAUSE);
        }
        Ok(None)
    }
}
