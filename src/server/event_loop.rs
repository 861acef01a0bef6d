//! The event loop. It never touches the file system, and no connection gets more than a bounded share of a turn.
//!
//! A turn takes events, new connections and completions; reads the ready sockets; learns of changed files; answers;
//! and posts the tasks that the answers need, as one batch.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::accept;
use super::connection::{Connection, Next, Scratch};
use super::connections::Connections;
use super::control::ExitGuard;
use super::context::LoopContext;
use super::acceptor::Acceptor;
use super::transport::READ_SIZE;
use super::listen::{Listener, Service};
use super::shared::{Message, Shared};
use super::tempo::Tempo;
use crate::clock::Moment;
use crate::observe::events::{self, Topic};
use crate::sys::Timer;

// A connection's token is its slot, so these count down from the top.
pub const MAILBOX: Token = Token(usize::MAX);
const COMPLETIONS: Token = Token(usize::MAX - 1);
const CHANGES: Token = Token(usize::MAX - 2);
const MOUNTS: Token = Token(usize::MAX - 3);
const TIMER: Token = Token(usize::MAX - 4);
const FIRST_LISTENER: usize = usize::MAX / 2;

const ACCEPTS_PER_TURN: usize = 64;
/// Each can take a millisecond, which established connections then wait.
const HANDSHAKES_PER_TURN: usize = 4;
/// How much is read from the ready sockets before they are answered.
const READ_AHEAD: usize = 256 << 10;
/// How soon to try accepting again when there was no room. No event will say so.
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

/// Starts a loop on its own thread, and returns once it is set up.
pub fn spawn(
    index: usize,
    poll: Poll,
    shared: &Arc<Shared>,
    listeners: &[Listener],
    exit_guard: ExitGuard,
) -> io::Result<()> {
    let (shared, listeners, (report, outcome)) =
        (Arc::clone(shared), listeners.to_vec(), mpsc::channel());
    std::thread::Builder::new().name(format!("loop-{index}")).spawn(move || {
        let _exit_guard = exit_guard;
        match EventLoop::new(index, poll, shared, listeners) {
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

struct EventLoop {
    poll: Poll,
    context: LoopContext,
    connections: Connections,
    /// `None` once closed.
    acceptors: Vec<Option<Acceptor>>,
    tempo: Tempo,
    timer: Timer,
    timer_rings_at: Moment,
    is_aborted: bool,
    /// What the ready sockets have sent, and whose each stretch is.
    input: Vec<u8>,
    readers: Vec<(usize, Range<usize>)>,
    scratch: Scratch,
}

impl EventLoop {
    fn new(
        index: usize,
        poll: Poll,
        shared: Arc<Shared>,
        listeners: Vec<Listener>,
    ) -> io::Result<Self> {
        // Only the admin listener shows the tasks' times.
        let times_tasks = listeners.iter().any(|listener| listener.service == Service::Admin);
        let (mut context, timer, registry) =
            (LoopContext::new(index, shared, times_tasks)?, Timer::new()?, poll.registry());
        registry.register(&mut context.frontend.pending.completions, COMPLETIONS, Interest::READABLE)?;
        let storage = &context.shared.storage;
        let others = [
            (Some(timer.as_fd()), TIMER, Interest::READABLE),
            // Every loop catches up before it answers, so only one need keep the kernel's queue short.
            (storage.watcher.events().filter(|_| index == 0), CHANGES, Interest::READABLE),
            (storage.mount_events().filter(|_| index == 0), MOUNTS, Interest::PRIORITY),
        ];
        let sockets = (FIRST_LISTENER..)
            .zip(&listeners)
            .map(|(token, it)| (Some(it.socket.as_fd()), Token(token), Interest::READABLE));
        for (fd, token, interest) in others.into_iter().chain(sockets) {
            fd.map(|fd| registry.register(&mut SourceFd(&fd.as_raw_fd()), token, interest))
                .transpose()?;
        }
        let acceptors =
            listeners.into_iter().map(|listener| Some(Acceptor::new(listener))).collect();
        let connections = Connections::new(context.shared.descriptor_limit);
        let (input, readers, scratch) = Default::default();
        Ok(Self {
            poll,
            tempo: Tempo::new(context.shared.storage.cores),
            context,
            connections,
            acceptors,
            timer,
            timer_rings_at: Moment::NEVER,
            is_aborted: false,
            input,
            readers,
            scratch,
        })
    }

    fn run(mut self) -> io::Result<()> {
        let (mut events, mut timeout) = (Events::with_capacity(1024), None);
        while !self.has_finished() {
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            self.context.begin_turn();
            self.take_events(&events);
            self.accept();
            self.connections.wake_the_due(self.context.now);
            self.serve();
            timeout = self.end_turn()?;
        }
        self.connections
            .drain()
            .for_each(|connection| connection.close(self.poll.registry(), &mut self.context));
        self.context.flush_log();
        Ok(())
    }

    fn has_finished(&self) -> bool {
        self.is_aborted
            || self.context.draining_since.is_some()
                && self.context.shared.admission.served_by(self.context.loop_index) == 0
    }

    fn take_events(&mut self, events: &Events) {
        let (mut has_mail, mut has_completions) = (false, false);
        for event in events {
            match event.token() {
                Token(slot @ ..FIRST_LISTENER) => self.connections.note(slot, event),
                MAILBOX => has_mail = true,
                COMPLETIONS => has_completions = true,
                CHANGES => self.context.shared.storage.watcher.catch_up(),
                MOUNTS => self.context.shared.storage.mounts_changed(),
                TIMER => self.timer_rings_at = Moment::NEVER,
                Token(listener) => self.acceptors[listener - FIRST_LISTENER]
                    .iter_mut()
                    .for_each(|it| it.due = self.context.now),
            }
        }
        // Only now may slots be freed and reused: the events named them as they were.
        if has_mail {
            self.context.shared.mailboxes[self.context.loop_index]
                .take()
                .into_iter()
                .for_each(|message| self.obey(message));
        }
        if has_completions {
            let LoopContext { frontend, settings, now, .. } = &mut self.context;
            frontend.collect(&settings.config, *now, |slot| self.connections.wake(slot));
        }
    }

    fn obey(&mut self, message: Message) {
        match message {
            Message::Adopt(arrival) => self.adopt(Connection::new(arrival, self.context.now)),
            Message::Reload => self.context.settings = self.context.shared.settings(),
            Message::Drain => {
                // What is in the backlog has been promised an answer.
                for index in 0..self.acceptors.len() {
                    self.accept_from(index, 64 * ACCEPTS_PER_TURN);
                    if let Some(acceptor) =
                        self.acceptors[index].take_if(|it| it.listener.service != Service::Admin)
                    {
                        self.poll
                            .registry()
                            .deregister(&mut SourceFd(&acceptor.listener.socket.as_raw_fd()))
                            .ok();
                    }
                }
                self.context.draining_since = Some(self.context.now);
                self.connections.wake_all();
            }
            Message::Abort => self.is_aborted = true,
        }
    }

    fn accept(&mut self) {
        for index in 0..self.acceptors.len() {
            if self.acceptors[index].as_ref().is_some_and(|acceptor| acceptor.due <= self.context.now)
            {
                let due = self.accept_from(index, ACCEPTS_PER_TURN);
                self.acceptors[index].iter_mut().for_each(|acceptor| acceptor.due = due);
            }
        }
    }

    /// Returns when to accept from this listener again.
    fn accept_from(&mut self, index: usize, limit: usize) -> Moment {
        let (now, own_loop) = (self.context.now, self.context.loop_index);
        for _ in 0..limit {
            let (Some(Acceptor { listener, .. }), shared) =
                (&self.acceptors[index], &self.context.shared)
            else {
                break;
            };
            let is_full = shared.admission.is_full(listener.service, self.context.config());
            let evicted = is_full.then(|| self.connections.longest_idle(listener.service, now));
            if evicted == Some(None) {
                let message =
                    "connections are waiting, since all places are busy; see --max-connections";
                events::warn_sparingly(Topic::Accept, format_args!("{message}"));
                return now + ACCEPT_RETRY;
            }
            // Once the server is stopping, another loop may have ended.
            let may_hand_over = !shared.is_stopping.load(Ordering::Relaxed);
            match shared.admission.accept(listener, own_loop, may_hand_over, self.context.config()) {
                Ok(Some((chosen, arrival))) => {
                    match chosen == own_loop {
                        true => self.adopt(Connection::new(arrival, now)),
                        false => shared.mailboxes[chosen].send(Message::Adopt(arrival)),
                    }
                    evicted.flatten().into_iter().for_each(|slot| self.close(slot));
                    self.acceptors[index].iter_mut().for_each(|acceptor| acceptor.count(now));
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Moment::NEVER,
                Err(error) if accept::was_the_connections_own(&error) => {}
                Err(error) => {
                    events::warn_sparingly(
                        Topic::Accept,
                        format_args!("cannot accept a connection: {error}"),
                    );
                    // Open files can use up the descriptors before connections reach their limit.
                    let lacks_descriptor = error.raw_os_error() == Some(libc::EMFILE);
                    match self
                        .connections
                        .longest_idle(listener.service, now)
                        .filter(|_| lacks_descriptor)
                    {
                        Some(slot) => self.close(slot),
                        None => return now + ACCEPT_RETRY,
                    }
                }
            }
        }
        now
    }

    fn adopt(&mut self, connection: Connection) {
        self.context.counters().connections.add((connection.client.service != Service::Admin).into());
        self.connections.insert(connection);
    }

    /// Gives each ready connection its turn.
    fn serve(&mut self) {
        let (ready, mut handshakes) = (self.connections.take_ready(), 0);
        for &slot in &ready {
            let connection = &mut self.connections[slot];
            let start = self.input.len();
            if connection.can_read() {
                handshakes += usize::from(connection.is_handshaking());
                if handshakes > HANDSHAKES_PER_TURN && connection.is_handshaking() {
                    self.connections.defer(slot);
                    continue;
                }
                self.tempo.count(connection.transport.active_at);
                connection.is_broken |= connection.transport.receive(&mut self.input).is_err();
            }
            self.readers.push((slot, start..self.input.len()));
            if self.input.len() + READ_SIZE > READ_AHEAD {
                self.answer_readers();
            }
        }
        self.answer_readers();
        self.connections.recycle(ready);
    }

    fn answer_readers(&mut self) {
        // A change that came before any of these requests is in the kernel's queue by now.
        if !self.input.is_empty() {
            self.context.shared.storage.watcher.catch_up();
        }
        // After the completions, so that no file is newer than the date that goes out with it.
        self.context.date.refresh();
        for index in 0..self.readers.len() {
            let (slot, received) = self.readers[index].clone();
            let connection = &mut self.connections[slot];
            connection.is_queued = false;
            match connection.take_turn(
                &self.input[received],
                slot,
                &mut self.context,
                &mut self.scratch,
            ) {
                Next::Until(moment) if connection.register(self.poll.registry(), slot).is_ok() => {
                    self.connections.wake_at(slot, moment);
                }
                Next::Again if connection.register(self.poll.registry(), slot).is_ok() => {
                    self.connections.wake(slot)
                }
                _ => self.close(slot),
            }
        }
        self.readers.clear();
        self.input.clear();
    }

    fn close(&mut self, slot: usize) {
        self.connections.remove(slot).close(self.poll.registry(), &mut self.context);
    }

    /// Returns the timeout for the next poll: none, or zero if there is work left.
    fn end_turn(&mut self) -> io::Result<Option<Duration>> {
        let accept_due = self.acceptors.iter().flatten().map(|acceptor| acceptor.due);
        let due = accept_due.fold(self.context.tend().min(self.connections.due()), Moment::min);
        let (has_posted, is_idle) = (self.context.post_tasks(), due > self.context.now);
        if is_idle && due < self.timer_rings_at {
            self.timer.ring_after(due - Moment::now())?;
            self.timer_rings_at = due;
        }
        self.tempo.between_turns(self.context.now, has_posted, is_idle);
        Ok((!is_idle).then_some(Duration::ZERO))
    }
}
