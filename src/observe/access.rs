//! Formats access log lines. The loop gathers them in a buffer, and the log's thread writes them.

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::sink::Sink;
use crate::clock::Date;
use crate::config::LogFormat;
use crate::http::StatusCode;
use crate::http::request::{Field, Request};
use crate::site::auth;
use crate::site::response::Response;

/// Lines go to their writers once there are this many bytes of them.
pub const BATCH: usize = 64 << 10;

pub struct Facts<'a> {
    /// `None` if it could not be parsed.
    pub request: Option<&'a Request<'a>>,
    pub response: &'a Response,
    pub client: Option<IpAddr>,
    pub is_cache_miss: bool,
}

/// A line that lacks only what is known once the response has ended.
pub struct Line {
    text: Vec<u8>,
    /// The offset at which the missing part is inserted.
    gap: usize,
    format: LogFormat,
    sink: Arc<Sink>,
}

impl Line {
    pub fn set_status(&mut self, status: StatusCode) {
        let after = match self.format {
            LogFormat::Combined => " ",
            LogFormat::Json => ",\"bytes\":",
        };
        let end = self.gap - after.len();
        self.text[end - 3..end].copy_from_slice(status.as_str().as_bytes());
    }

    pub fn heap_size(&self) -> usize {
        self.text.capacity()
    }
}

#[derive(Default)]
pub struct AccessLog {
    /// Finished lines, for each log that has any.
    buffers: Vec<(Arc<Sink>, Vec<u8>)>,
    /// Their length together.
    pub buffered: usize,
    /// A finished line's allocation, for the next.
    spare: Vec<u8>,
    /// The latest client as text, since formatting an address costs as much as the rest of the line.
    client: (Option<IpAddr>, String),
}

impl AccessLog {
    pub fn begin(
        &mut self,
        sink: &Arc<Sink>,
        format: LogFormat,
        facts: &Facts<'_>,
        now: &Date,
    ) -> Line {
        if facts.client != self.client.0 || self.client.1.is_empty() {
            self.client =
                (facts.client, facts.client.map_or("-".to_owned(), |address| address.to_string()));
        }
        let mut text = std::mem::take(&mut self.spare);
        let gap = match format {
            LogFormat::Combined => combined(&mut text, facts, &self.client.1, now),
            LogFormat::Json => json(&mut text, facts, &self.client.1, now),
        };
        Line { text, gap, format, sink: Arc::clone(sink) }
    }

    pub fn flush(&mut self) {
        self.buffers.drain(..).for_each(|(sink, lines)| sink.add(&lines));
        self.buffered = 0;
    }

    pub fn finish(
        &mut self,
        Line { mut text, gap, format, sink }: Line,
        body_bytes: u64,
        duration: Duration,
    ) {
        let at =
            self.buffers.iter().position(|(it, _)| Arc::ptr_eq(it, &sink)).unwrap_or_else(|| {
                self.buffers.push((
                    sink,
                    Vec::with_capacity(if self.buffers.is_empty() { BATCH + 1024 } else { 0 }),
                ));
                self.buffers.len() - 1
            });
        let buffer = &mut self.buffers[at].1;
        let before = buffer.len();
        buffer.extend_from_slice(&text[..gap]);
        buffer.extend_from_slice(itoa::Buffer::new().format(body_bytes).as_bytes());
        if let LogFormat::Json = format {
            write!(
                buffer,
                ",\"duration_ms\":{}.{:03}",
                duration.as_millis(),
                duration.as_micros() % 1000
            )
            .ok();
        }
        buffer.extend_from_slice(&text[gap..]);
        self.buffered += buffer.len() - before;
        text.clear();
        self.spare = text;
    }
}

fn user(facts: &Facts<'_>) -> Option<String> {
    auth::name_and_password(auth::credentials(facts.request?)?)
        .map(|(name, _)| name)
        .filter(|name| !name.is_empty())
}

fn combined(text: &mut Vec<u8>, facts: &Facts<'_>, client: &str, now: &Date) -> usize {
    let add = |text: &mut Vec<u8>, parts: &[&[u8]]| {
        parts.iter().for_each(|part| text.extend_from_slice(part))
    };
    add(text, &[client.as_bytes(), b" - "]);
    match user(facts) {
        // The field has no quotes, so a space would end it.
        Some(name) => escape(text, name.as_bytes(), b' '),
        None => text.push(b'-'),
    }
    let date = &now.text;
    add(
        text,
        &[
            b" [",
            &date[5..7],
            b"/",
            &date[8..11],
            b"/",
            &date[12..16],
            b":",
            &date[17..25],
            b" +0000] \"",
        ],
    );
    match facts.request {
        Some(request) => {
            add(text, &[request.method.as_bytes(), b" "]);
            escape(text, request.target.as_bytes(), b'"');
            add(text, &[b" ", request.version.name().as_bytes()]);
        }
        None => text.push(b'-'),
    }
    add(text, &[b"\" ", facts.response.status.as_str().as_bytes(), b" "]);
    let gap = text.len();
    for field in [Field::Referer, Field::UserAgent] {
        text.extend_from_slice(b" \"");
        escape(text, facts.request.and_then(|request| request.get(field)).unwrap_or(b"-"), b'"');
        text.push(b'"');
    }
    text.push(b'\n');
    gap
}

/// As nginx does, so that the same tools read it.
fn escape(text: &mut Vec<u8>, value: &[u8], terminator: u8) {
    let is_special = |byte: u8| {
        !(b' '..=b'~').contains(&byte) | (byte == b'"') | (byte == b'\\') | (byte == terminator)
    };
    // No early exit, which lets the compiler test many bytes at once.
    if !value.iter().fold(false, |any, &byte| any | is_special(byte)) {
        return text.extend_from_slice(value);
    }
    for &byte in value {
        if is_special(byte) { drop(write!(text, "\\x{byte:02X}")) } else { text.push(byte) }
    }
}

fn json(text: &mut Vec<u8>, facts: &Facts<'_>, client: &str, now: &Date) -> usize {
    let request = facts.request;
    let field = |field| request.and_then(|request| request.get(field));
    let mut fields = facts.response.all_lines().flat_map(|lines| lines.iter());
    let user = user(facts);
    write!(text, "{{\"time\":\"{}\"", humantime::format_rfc3339_seconds(now.system_time())).ok();
    for (name, value) in [
        ("client", Some(client.as_bytes())),
        ("user", user.as_deref().map(str::as_bytes)),
        ("host", request.map(|request| request.host)),
        ("method", request.map(|request| request.method.as_bytes())),
        ("target", request.map(|request| request.target.as_bytes())),
        ("protocol", request.map(|request| request.version.name().as_bytes())),
        ("referer", field(Field::Referer)),
        ("user_agent", field(Field::UserAgent)),
        (
            "encoding",
            Some(
                fields
                    .find(|(name, _)| name == b"Content-Encoding")
                    .map_or(b"identity", |(_, value)| value),
            ),
        ),
        ("cache", Some(if facts.is_cache_miss { b"miss" } else { b"hit" })),
    ] {
        write!(text, ",\"{name}\":").ok();
        serde_json::to_writer(&mut *text, &value.map(String::from_utf8_lossy)).ok();
    }
    write!(text, ",\"status\":{},\"bytes\":", facts.response.status.as_str()).ok();
    let gap = text.len();
    text.extend_from_slice(b"}\n");
    gap
}
