//! The clients: wrk and h2load for load, and one of our own for single requests.
//!
//! Each fails on a reply that the case does not expect. Ours sees the exact status, h2load its
//! class, and wrk whether it is an error.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};

use crate::Result;
use crate::machine::{self, Machine, Role};
use crate::servers::Running;
use crate::support::tls;
use crate::workload::Case;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/server/paths.lua");
/// Seconds after which a tool is ended. h2load waits for ever on a server that leaves a handshake unanswered.
const OVERTIME: u32 = 40;
/// The exit code with which timeout(1) says that it did so.
const TIMED_OUT: i32 = 124;

pub struct Client<'a> {
    pub case: Case,
    pub headers: Vec<String>,
    pub server: &'a Running,
    pub machine: &'a Machine,
}

/// What a load got, and what it cost the server.
#[derive(Default)]
pub struct Tally {
    pub replies: f64,
    pub bytes: f64,
    pub elapsed: Duration,
    pub server_cpu: Duration,
    /// Only wrk reports it.
    pub p99: Duration,
}

/// How long h2load runs.
pub enum Span {
    /// Seconds to open the connections, which are not counted, and seconds after them.
    Timed {
        ramp: u32,
        seconds: u32,
    },
    OneRequestEach,
}

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// A reply whose body is yet to be read.
pub struct Reply {
    head: String,
    rest: BufReader<Box<dyn Stream>>,
}

impl Reply {
    pub fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }

    pub fn read_body(&mut self) -> Result<u64> {
        let length = self.header("content-length").ok_or("a reply has no length")?.parse()?;
        let read = io::copy(&mut self.rest.by_ref().take(length), &mut io::sink())?;
        if read == length { Ok(read) } else { Err("a reply was cut short".into()) }
    }
}

impl Client<'_> {
    /// Makes one HTTP/1.1 request on a new connection, which lasts as long as the reply.
    pub fn ask(&self, method: &str, path: &str, status: u16) -> Result<Reply> {
        let socket = TcpStream::connect(("127.0.0.1", self.server.port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        let mut stream: Box<dyn Stream> = if self.case.setup.tls {
            let config = tls::client_config(&["http/1.1"]);
            let session = ClientConnection::new(config, "localhost".try_into()?)?;
            Box::new(StreamOwned::new(session, socket))
        } else {
            Box::new(socket)
        };
        let headers: String = self.headers.iter().map(|header| format!("{header}\r\n")).collect();
        let request = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n");
        stream.write_all(request.as_bytes())?;

        let (mut head, mut rest) = (String::new(), BufReader::new(stream));
        while rest.read_line(&mut head)? > "\r\n".len() {}
        if !head.starts_with(&format!("HTTP/1.1 {status}")) {
            let got = head.lines().next().unwrap_or("no reply");
            return Err(format!("{path} got {got} in place of {status}").into());
        }
        Ok(Reply { head, rest })
    }

    /// Goes round the paths in the file `list`, with the tool that speaks the case's protocol.
    pub fn load(&self, list: &Path, seconds: u32) -> Result<Tally> {
        if self.case.http2 {
            self.h2load(list, Span::Timed { ramp: 0, seconds })
        } else {
            self.wrk(list, seconds)
        }
    }

    fn wrk(&self, list: &Path, seconds: u32) -> Result<Tally> {
        let mut command = self.command("wrk", seconds);
        command.args([
            &format!("-d{seconds}s"),
            "--timeout",
            "30s",
            "-s",
            SCRIPT,
            &self.url(),
            "--",
        ]);
        command.arg(list).arg(self.case.load().1.to_string());
        let before = self.server.cpu_time()?;
        let output = command.output()?;
        let server_cpu = self.server.cpu_time()?.saturating_sub(before);

        let text = String::from_utf8_lossy(&output.stdout);
        let totals = numbers(text.lines().last().unwrap_or_default());
        let [replies, refused, broken, bytes, elapsed_us, p99_us] = totals[..] else {
            return Err(format!("wrk failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        };
        let wrong = if self.case.status < 400 { refused } else { replies - refused };
        faultless(wrong, broken)?;
        let [elapsed, p99] = [elapsed_us, p99_us].map(|us| Duration::from_micros(us as u64));
        Ok(Tally { replies, bytes, elapsed, server_cpu, p99 })
    }

    pub fn h2load(&self, list: &Path, span: Span) -> Result<Tally> {
        let (connections, depth) = self.case.load();
        let planned = match span {
            Span::Timed { ramp, seconds } => ramp + seconds,
            Span::OneRequestEach => 0,
        };
        let is_quic = self.case.setup.quic;
        let has_own_build = is_quic && machine::find("h2load-h3").is_some();
        let mut command = self.command(if has_own_build { "h2load-h3" } else { "h2load" }, planned);
        command.args(is_quic.then_some("--alpn-list=h3"));
        command.args([&format!("-m{depth}"), "-B", &self.url(), "-i"]).arg(list);
        // Left to choose, servers settle on key exchanges of very different cost.
        command.arg("--groups=X25519");
        command.args((!self.case.http2).then_some("--h1"));
        match span {
            Span::Timed { ramp, seconds } => {
                command.args([format!("--warm-up-time={ramp}"), format!("-D{seconds}")])
            }
            Span::OneRequestEach => command.args([&format!("-n{connections}"), "-T30"]),
        };

        // The lines with which h2load announces its phases mark the span to be measured.
        let sample = || self.server.cpu_time().map(|cpu| (Instant::now(), cpu));
        let (mut first, mut last, mut text) = (sample(), None, String::new());
        let mut open = Ok(connections);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        for line in child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines()) {
            let line = line?;
            if line.starts_with("Main benchmark duration is started") {
                first = sample();
                if matches!(span, Span::Timed { ramp: 1.., .. }) {
                    open = self.server.descriptors();
                }
            } else if line.starts_with("Main benchmark duration is over") {
                last = Some(sample());
            }
            text += &(line + "\n");
        }
        if child.wait()?.code() == Some(TIMED_OUT) {
            return Err(format!("h2load was still waiting {OVERTIME} s after its time").into());
        }
        let (first, last, open) = (first?, last.unwrap_or_else(sample)?, open?);

        let line = |start| text.lines().find_map(|line| line.strip_prefix(start));
        let totals = |start| numbers(line(start).unwrap_or_default());
        let (requests, classes, traffic) =
            (totals("requests:"), totals("status codes:"), totals("traffic:"));
        let (&[_, _, _, replies, failed, ..], &[_, _, _, _], &[bytes, ..]) =
            (&requests[..], &classes[..], &traffic[..])
        else {
            return Err(format!("h2load failed: {text}").into());
        };
        let expected = classes[usize::from(self.case.status / 100 - 2)];
        faultless(classes.iter().sum::<f64>() - expected, failed)?;
        let protocol = if is_quic { "h3" } else { "h2" };
        if self.case.http2 && line("Application protocol: ") != Some(protocol) {
            return Err(format!("it did not speak {protocol}").into());
        }
        if open < connections {
            return Err(format!("it held at most {open} of {connections} connections").into());
        }
        let (elapsed, server_cpu) = (last.0 - first.0, last.1.saturating_sub(first.1));
        Ok(Tally { replies, bytes, elapsed, server_cpu, ..Tally::default() })
    }

    /// The flags that both tools share.
    fn command(&self, tool: &str, planned_seconds: u32) -> Command {
        let mut command = self.machine.command(Role::Client, "timeout");
        // Newer builds of h2load hold back the lines that mark its phases.
        command.args([
            "--foreground",
            &(planned_seconds + OVERTIME).to_string(),
            "stdbuf",
            "-oL",
            tool,
        ]);
        command.args(["-t1", &format!("-c{}", self.case.load().0)]);
        command.args(self.headers.iter().flat_map(|header| ["-H", header]));
        command
    }

    fn url(&self) -> String {
        let scheme = if self.case.setup.tls { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.server.port)
    }
}

fn faultless(wrong: f64, failed: f64) -> Result<()> {
    if wrong + failed > 0.0 {
        return Err(
            format!("{wrong} replies had the wrong status, {failed} requests failed").into()
        );
    }
    Ok(())
}

/// The words of a line that are numbers, bare or in brackets.
fn numbers(line: &str) -> Vec<f64> {
    line.split_whitespace().filter_map(|word| word.trim_matches(['(', ')']).parse().ok()).collect()
}
