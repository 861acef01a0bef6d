//! One redirect or rewrite, from the config file or from `_redirects`. What it captures can change neither the host of
//! the target nor the framing of the response.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::document::expect_keys;
use super::parse;
use super::pattern::{Pattern, Syntax};
use super::table::{Key, Origin, Parsed, Table, Value};
use crate::error::Error;
use crate::http::{StatusCode, target};

const FROM: Key<String> = Key::new("from", |value| Ok(value.text.clone()));
const TO: Key<String> = Key::new("to", FROM.parse);
const STATUS: Key<Effect> = Key { default: Some("301"), ..Key::new("status", effect) };
const FORCE: Key<bool> = Key::new("force", parse::switch);

/// The target is a URL already; only what no URL may hold is encoded.
const IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');

/// Each may be as long as a request's target.
const MAX_CAPTURES: usize = 16;

/// What a rule does with its target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Sends the client there.
    Redirect(StatusCode),
    /// Serves it in place of the path.
    Rewrite,
    /// Shows it as the error page.
    Refuse(StatusCode),
}

impl Effect {
    pub(super) fn of_status(text: &str) -> Parsed<Self> {
        match text.parse::<StatusCode>().map(|status| (status.as_u16(), status)) {
            Ok((200, _)) => Ok(Self::Rewrite),
            Ok((301..=303 | 307 | 308, status)) => Ok(Self::Redirect(status)),
            Ok((400..=599, status)) => Ok(Self::Refuse(status)),
            _ => Err("use 301, 302, 303, 307 or 308; 200 to rewrite; or an error's status".into()),
        }
    }
}

/// What a rule may ask of a request beside its path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    /// Whether the client used HTTPS.
    pub is_https: bool,
    /// Without its port.
    pub host: &'a [u8],
    /// Still encoded, and without its `?`.
    pub query: &'a str,
}

/// One rule.
#[derive(Clone, Debug)]
pub struct Redirect {
    pub(super) from: Pattern,
    /// Whether it is for HTTPS, and for which host.
    pub(super) server: Option<(bool, String)>,
    /// The parameters that the query must have. One without a value is captured, after the path's captures.
    pub(super) query: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub(super) to: Vec<Piece>,
    /// What it does.
    pub effect: Effect,
    /// Whether it holds even where there is a file.
    pub is_forced: bool,
    pub(super) origin: Origin,
}

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(String),
    /// Its index, from 0.
    Capture(usize),
}

impl Redirect {
    /// From a `[[redirect]]` table. What is likely a mistake goes to `doubts`.
    pub(super) fn new(table: &Table, doubts: &mut Vec<Error>) -> Result<Self, Error> {
        expect_keys(table, "[[redirect]]", [FROM.name, TO.name, STATUS.name, FORCE.name])?;
        let rule = table.alone();
        let (from_text, to_text, effect) = (rule.get(&FROM)?, rule.get(&TO)?, rule.get(&STATUS)?);
        let invalid = |key: &Key<String>, text: &str, hint| {
            rule.origin(key).error(format!("invalid value {text:?} for {}", key.name)).hint(hint)
        };
        let (from, wildcards) = Pattern::parse(&from_text, Syntax::Toml)
            .map_err(|hint| invalid(&FROM, &from_text, hint))?;
        let numbered = |rest: &str| match rest.as_bytes() {
            [b'$', digit @ b'1'..=b'9', ..] => Ok(Some((usize::from(digit - b'1'), 2))),
            [b'$', ..] => {
                Err("after $ comes a wildcard's number, 1 to 9; write %24 for a dollar".into())
            }
            _ => Ok(None),
        };
        let to = pieces(&to_text, effect, numbered).map_err(|hint| invalid(&TO, &to_text, hint))?;
        for piece in &to {
            match piece {
                Piece::Capture(index) if *index >= wildcards.len() => {
                    let what =
                        format!("uses ${}, but from has {} of *", index + 1, wildcards.len());
                    return Err(rule.error(&TO, what).hint("$1 stands for the first * in from"));
                }
                Piece::Text(text) if wildcards.is_empty() && *text == from_text => {
                    let error = rule.error(&TO, "is the same as from");
                    return Err(error.hint("a browser would loop; remove the rule"));
                }
                _ => {}
            }
        }
        if to_text.contains(":splat") {
            doubts.push(rule.error(&TO, "holds :splat, which is plain text here").hint("write $1"));
        }
        let is_forced = rule.optional(&FORCE)?.unwrap_or(matches!(effect, Effect::Redirect(_)));
        let origin = table.origin.clone();
        Ok(Self { from, server: None, query: Vec::new(), to, effect, is_forced, origin })
    }

    /// Whether the request's query goes on to the target.
    pub fn keeps_query(&self) -> bool {
        self.query.is_empty()
    }

    pub(super) fn has_conditions(&self) -> bool {
        self.server.is_some() || !self.query.is_empty()
    }

    pub(super) fn is_forced_refusal(&self) -> bool {
        self.is_forced && matches!(self.effect, Effect::Refuse(_))
    }

    /// The target, if this rule matches.
    pub(super) fn apply(&self, path: &[u8], context: Context<'_>) -> Option<String> {
        let is_for = |(is_https, host): &(bool, String)| {
            *is_https == context.is_https && host.as_bytes().eq_ignore_ascii_case(context.host)
        };
        if !self.server.as_ref().is_none_or(is_for) {
            return None;
        }
        let mut captures = self.from.captures(path)?;
        for (name, wanted) in &self.query {
            match (parameters(context.query).find(|(it, _)| it == name)?.1, wanted) {
                (value, Some(wanted)) if value == *wanted => {}
                // Unlike a path, a query could lead out of the directory that the rule names.
                (value, None) if !value.split(|&byte| byte == b'/').any(|it| it == b"..") => {
                    captures.push(value)
                }
                _ => return None,
            }
        }
        let mut location = String::new();
        for piece in &self.to {
            match piece {
                Piece::Text(text) => location.push_str(text),
                // It may land in a path, a query or a fragment, and this encoding is inert in all.
                Piece::Capture(index) => location.extend(target::encode(&captures[*index])),
            }
        }
        // `//name` would lead to another host.
        let slashes = location.bytes().take_while(|byte| *byte == b'/').count();
        location.drain(..slashes.saturating_sub(1));
        Some(location)
    }
}

/// Names and values, decoded as a form's.
pub(super) fn parameters(query: &str) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + Clone {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect();
    let pairs = query.split_terminator('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(move |(name, value)| (decode(name), decode(value)))
}

/// Splits a target. `reference` says whether a text starts by naming a capture: which one, and in how many bytes.
pub(super) fn pieces(
    text: &str,
    effect: Effect,
    reference: impl Fn(&str) -> Parsed<Option<(usize, usize)>>,
) -> Parsed<Vec<Piece>> {
    let encoded = utf8_percent_encode(text, IN_TARGET).to_string();
    let origin_length = match (target::split_absolute(&encoded), effect) {
        (None, _) if text.starts_with('/') && !text.starts_with("//") => 0,
        (Some((host, rest)), Effect::Redirect(_)) if !host.is_empty() => {
            encoded.find('#').unwrap_or(usize::MAX).min(encoded.len() - rest.len())
        }
        (_, Effect::Redirect(_)) => {
            return Err("use a path such as /news/, or a URL such as https://example.com/".into());
        }
        _ => return Err("only a redirect can lead to another server; this one is no proxy".into()),
    };
    let (mut pieces, mut start, mut at) = (Vec::new(), 0, 0);
    while at < encoded.len() {
        match reference(&encoded[at..])? {
            Some(_) if at < origin_length => {
                return Err("a visitor could choose the host; put a / after it".into());
            }
            Some(_) if pieces.len() == 2 * MAX_CAPTURES => {
                return Err(format!("a target may use captures {MAX_CAPTURES} times"));
            }
            Some((index, length)) => {
                pieces.extend([Piece::Text(encoded[start..at].into()), Piece::Capture(index)]);
                (start, at) = (at + length, at + length);
            }
            None => at += 1,
        }
    }
    pieces.push(Piece::Text(encoded[start..].into()));
    Ok(pieces)
}

fn effect(value: &Value) -> Parsed<Effect> {
    Effect::of_status(&value.text)
}
