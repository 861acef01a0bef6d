//! Child processes whose output is collected, whose waits are bounded, and which die when dropped.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, RwLock};
use std::time::Duration;

use super::{PATIENCE, wait_for};

/// Read-locked while a child starts, since it has a copy of every descriptor until it executes.
pub(super) static SPAWNING: RwLock<()> = RwLock::new(());

pub struct Process {
    child: Child,
    stdout: Arc<Output>,
    stderr: Arc<Output>,
}

/// What a process that has ended left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).finish()
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Process {
        Process::spawn_with_own_input_and_output(
            command.stdin(Stdio::null()).stdout(Stdio::piped()),
        )
    }

    #[track_caller]
    pub fn spawn_with_own_input_and_output(command: &mut Command) -> Process {
        command.stderr(Stdio::piped());
        let spawned = SPAWNING.read().map(|_held| command.spawn()).unwrap();
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
        };
        let stdout =
            child.stdout.take().map_or_else(|| Output::collect(std::io::empty()), Output::collect);
        let stderr = Output::collect(child.stderr.take().unwrap());
        Process { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until `count` lines on stderr contain `text`, and returns the last of them.
    #[track_caller]
    pub fn wait_for_lines(&self, text: &str, count: usize) -> String {
        let nth = |all: &str| {
            all.lines().filter(|line| line.contains(text)).nth(count - 1).map(str::to_owned)
        };
        let all = self.stderr.wait(PATIENCE, |all| nth(all).is_some());
        match nth(&all) {
            Some(line) => line,
            None => panic!("expected {count} lines with {text:?} on stderr, which has:\n{all}"),
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the process to end by itself. Real clients get longer than a single reply does.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let stdout = self.stdout.wait(4 * PATIENCE, |_| false);
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        Finished { status, stdout, stderr: self.stderr.wait(PATIENCE, |_| false) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("stderr of process {}:\n{}", self.pid(), self.stderr());
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(&self) -> &Finished {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Finished {
        let Finished { stdout, stderr, .. } = self;
        assert!(stdout.contains(text) || stderr.contains(text), "no {text:?} in\n{stdout}{stderr}");
        self
    }
}

/// Sends a signal, named as `kill` names it, and tells whether the process was there.
pub(super) fn signal(pid: u32, name: &str) -> bool {
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -s "$0" "$1""#, name, &pid.to_string()]);
    let _spawning = SPAWNING.read().unwrap();
    kill.output().is_ok_and(|output| output.status.success())
}

/// One output stream, read on a thread of its own so that the process never blocks on it.
#[derive(Default)]
struct Output {
    collected: Mutex<Collected>,
    changed: Condvar,
}

#[derive(Default)]
struct Collected {
    text: String,
    ended: bool,
}

impl Output {
    fn collect(stream: impl Read + Send + 'static) -> Arc<Output> {
        let output = Arc::new(Output::default());
        let shared = output.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line) + "\n";
                shared.collected.lock().unwrap().text.push_str(&line);
                shared.changed.notify_all();
            }
            shared.collected.lock().unwrap().ended = true;
            shared.changed.notify_all();
        });
        output
    }

    fn text(&self) -> String {
        self.collected.lock().unwrap().text.clone()
    }

    /// The text, once it is `enough`, the stream has ended or the time is up.
    fn wait(&self, limit: Duration, enough: impl Fn(&str) -> bool) -> String {
        let collected = self.collected.lock().unwrap();
        let waiting = |collected: &mut Collected| !collected.ended && !enough(&collected.text);
        self.changed.wait_timeout_while(collected, limit, waiting).unwrap().0.text.clone()
    }
}
