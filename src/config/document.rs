//! The config file's syntax: TOML becomes a [`Table`] in which everything knows its line, and a
//! key that is not expected is an error that guesses what was meant.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::parse::nearest;
use super::settings::{self, Scope};
use super::table::{Content, Entry, Origin, Table, Value};
use crate::error::Error;

/// Parses `text`, the content of the file at `path`.
pub(super) fn parse(text: &str, path: &Path) -> Result<Table, Error> {
    let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let document = Document { text, path: path.into(), line_ends };
    let top = DeTable::parse(text).map_err(|error| document.syntax_error(&error))?;
    document.table(top.get_ref(), top.span())
}

/// Refuses any key of `table` but the `known` ones. `place` names the table in the message.
pub(super) fn expect_keys(
    table: &Table,
    place: &str,
    known: impl IntoIterator<Item = &'static str>,
) -> Result<(), Error> {
    let known = Vec::from_iter(known);
    let Some(entry) = table.entries.iter().find(|entry| !known.contains(&&*entry.name)) else {
        return Ok(());
    };
    let name = entry.name.as_str();
    let hint = if settings::names(Scope::Server).any(|setting| setting == name) {
        format!("{name} is a top-level setting; move it above the first [table]")
    } else if name == settings::CONFIG.name {
        "one config file cannot load another".to_owned()
    } else if matches!(name, "hosts" | "default") {
        format!("{name} belongs directly under a [[site]] line")
    } else if let Some(meant) = nearest(name, known.iter().copied()) {
        format!("did you mean \"{meant}\"?")
    } else {
        format!("the keys here are: {}", known.join(", "))
    };
    Err(entry.origin.error(format!("unknown key {name:?} in {place}")).hint(hint))
}

struct Document<'a> {
    text: &'a str,
    path: Arc<Path>,
    line_ends: Vec<usize>,
}

impl Document<'_> {
    fn lines_before(&self, span: &Range<usize>) -> usize {
        self.line_ends.partition_point(|end| *end < span.start)
    }

    fn origin(&self, span: Range<usize>) -> Origin {
        Origin::File { path: self.path.clone(), line: self.lines_before(&span) + 1 }
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or_default();
        let line = self.text.lines().nth(self.lines_before(&span)).unwrap_or_default().trim();
        let unquoted = line
            .split_once('=')
            .map(|(key, value)| (key.trim(), value.trim()))
            .filter(|(_, value)| !value.is_empty() && !value.contains(['"', '\'', '[', '{', '#']));
        // What a word processor or a web page puts in place of a space or a quote.
        let pasted = line.chars().find(|c| "\u{a0}\u{200b}\u{202f}“”‘’".contains(*c));
        let hint = match unquoted {
            _ if let Some(pasted) = pasted => {
                format!("the line holds U+{:04X}; type a plain space or quote", u32::from(pasted))
            }
            _ if error.message().contains("duplicate") => {
                "write a key once, with several values as [\"a\", \"b\"]; a table that repeats \
                 has double brackets"
                    .to_owned()
            }
            Some((key, value))
                if value.parse::<bool>().is_err() && value.parse::<u64>().is_err() =>
            {
                format!("text needs quotes: {key} = \"{value}\"")
            }
            _ => format!("expected key = \"value\" or a [table], found: {line:.80}"),
        };
        self.origin(span).error(format!("invalid TOML: {}", error.message())).hint(hint)
    }

    fn table(&self, table: &DeTable, span: Range<usize>) -> Result<Table, Error> {
        let mut written = Vec::from_iter(table);
        written.sort_by_key(|(key, _)| key.span().start);
        let entries = written.into_iter().map(|(key, value)| {
            let content = self.content(value)?;
            Ok(Entry { name: key.get_ref().to_string(), origin: self.origin(key.span()), content })
        });
        Ok(Table { origin: self.origin(span), entries: entries.collect::<Result<_, Error>>()? })
    }

    fn content(&self, value: &Spanned<DeValue>) -> Result<Content, Error> {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array);
        let (mut values, mut tables) = (Vec::new(), Vec::new());
        for item in items {
            let origin = self.origin(item.span());
            let text = match item.get_ref() {
                DeValue::Table(table) if values.is_empty() => {
                    tables.push(self.table(table, item.span())?);
                    continue;
                }
                DeValue::String(text) if tables.is_empty() => text.to_string(),
                DeValue::Integer(number) if tables.is_empty() => number.to_string(),
                other if tables.is_empty() && !other.is_table() && !other.is_array() => {
                    self.text[item.span()].to_owned()
                }
                _ => {
                    let error = origin.error("this list is nested, or mixes values and tables");
                    return Err(error.hint("write a list as [\"a\", \"b\"]"));
                }
            };
            values.push(Value::new(text, origin));
        }
        Ok(if tables.is_empty() { Content::Values(values) } else { Content::Tables(tables) })
    }
}
