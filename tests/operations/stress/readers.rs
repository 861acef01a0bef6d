//! The ways in which clients fetch a file, and the judgement of what they get.

use std::io::{self, Read};
use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;

use super::versions::{Observed, Window};
use super::writers::Subject;
use crate::support::{Client, Download, KIB, Reply, Request, is_cut};

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    Fast,
    /// Pauses after the head, and again before the last bytes.
    Slow,
}

pub enum Outcome {
    /// A right body, and of which of the [`FORMS`].
    Complete(&'static str),
    Cut,
    Refused,
}

pub const FORMS: [&str; 6] = ["plain", "range", "multipart", "gzip", "br", "zstd"];

pub struct Violation {
    pub rule: &'static str,
    pub details: String,
}

pub fn fetch(
    client: &mut Client,
    subject: &Subject,
    pace: Pace,
    random: &mut Rng,
) -> Result<Outcome, Violation> {
    let request = request(subject, random);
    let (download, window) = subject.history.during(|| client.open(&request));
    subject.downloads.fetch_add(1, Ordering::Relaxed);
    match download.and_then(|download| receive(download, pace, random)) {
        Ok(reply) => judge(subject, &reply, &window)
            .map_err(|rule| Violation { rule, details: format!("{reply:?}\n  {window:?}") }),
        Err(error) if is_cut(&error) && subject.writer.writes_in_place() => Ok(Outcome::Cut),
        Err(error) => {
            Err(Violation { rule: "a needless failure", details: format!("{request:?}: {error}") })
        }
    }
}

fn request(subject: &Subject, random: &mut Rng) -> Request {
    let request = Request::get(&subject.target);
    let length = subject.history.current().len();
    let [first, second] =
        [0..=length / 2, length / 2 + 200..=length + 200].map(|it| random.usize(it));
    match random.choice(FORMS).unwrap() {
        "plain" => request,
        "range" if random.bool() => request.header("Range", &format!("bytes={first}-")),
        "range" => request.header("Range", &format!("bytes={first}-{second}")),
        "multipart" => request.header("Range", &format!("bytes=0-{first},{second}-")),
        coding => request.header("Accept-Encoding", coding),
    }
}

fn receive(mut download: Download, pace: Pace, random: &mut Rng) -> io::Result<Reply> {
    let mut body = vec![];
    if let Pace::Slow = pace {
        let length: usize = download.head.required("content-length").parse().unwrap();
        for count in [0, length.saturating_sub(random.usize(..100 * KIB))] {
            (&mut download).take(count as u64).read_to_end(&mut body)?;
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
        }
    }
    download.head.body = body;
    download.finish()
}

fn judge(subject: &Subject, reply: &Reply, window: &Window) -> Result<Outcome, &'static str> {
    match reply.status {
        200 | 206 | 416 => {}
        503 if subject.writer.writes_in_place() && window.saw_a_write() => {
            return Ok(Outcome::Refused);
        }
        404 => return Err("404 for a file that is always there"),
        _ => return Err("an error for a file that was not changing"),
    }
    let (form, observed) = observe(reply).ok_or("a malformed partial response")?;
    let Some(version) = window.version_that_is(&observed) else {
        let is_stale = subject.history.ever_was(&observed);
        return Err(if is_stale { "a version of another time" } else { "no version at all" });
    };
    if reply.status == 416 {
        return Ok(Outcome::Refused);
    }
    let (tag, coding) = (reply.required("etag"), reply.header("content-encoding"));
    let is_binding = tag.starts_with('"') && window.tags_are_exact();
    if is_binding && !subject.history.agrees_with_tag(tag, coding, &version, &observed) {
        return Err("two bodies with one strong tag");
    }
    Ok(Outcome::Complete(form))
}

fn observe(reply: &Reply) -> Option<(&'static str, Observed)> {
    if reply.status == 200 {
        let form = FORMS
            .into_iter()
            .find(|it| *it == reply.header("content-encoding").unwrap_or("plain"))?;
        let body = reply.decoded();
        return Some((form, Observed { length: body.len(), parts: vec![(0, body)] }));
    }
    if let Some(field) = reply.header("content-range") {
        if let Some(length) = field.strip_prefix("bytes */") {
            return Some(("range", Observed { length: length.parse().ok()?, parts: vec![] }));
        }
        let (start, count, length) = content_range(field)?;
        let parts = vec![(start, reply.body.clone())];
        return (count == reply.body.len()).then_some(("range", Observed { length, parts }));
    }
    let (mut rest, mut parts, mut lengths) = (&reply.body[..], vec![], vec![]);
    while let Some(end) = memchr::memmem::find(rest, b"\r\n\r\n") {
        let head = str::from_utf8(&rest[..end]).ok()?.to_lowercase();
        let field = head.lines().find_map(|line| line.strip_prefix("content-range: "))?;
        let (start, count, length) = content_range(field)?;
        let (part, after) = rest[end + 4..].split_at_checked(count)?;
        parts.push((start, part.to_vec()));
        lengths.push(length);
        rest = after.starts_with(b"\r\n--").then_some(after)?;
    }
    lengths.dedup();
    let &[length] = &lengths[..] else { return None };
    Some(("multipart", Observed { length, parts }))
}

/// The start and length of the part, and the length of the file.
fn content_range(field: &str) -> Option<(usize, usize, usize)> {
    let mut numbers = field.strip_prefix("bytes ")?.split(['-', '/']).map(|it| it.parse().ok());
    let (first, last): (usize, usize) = (numbers.next()??, numbers.next()??);
    Some((first, last + 1 - first, numbers.next()??))
}
