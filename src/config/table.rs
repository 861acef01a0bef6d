//! Raw values as each source gave them, and their typed look-up in order of precedence.
//!
//! A value remembers where it was written. A look-up also parses the values that it overrides, so
//! a mistake in the file does not hide behind a flag.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use crate::error::Error;

/// A parsed value, or a hint that says what a right one looks like.
pub(super) type Parsed<T> = Result<T, String>;

/// Where something was written.
#[derive(Clone, Debug, Default)]
pub(super) enum Origin {
    #[default]
    Flag,
    Variable,
    File {
        path: Arc<Path>,
        line: usize,
    },
}

impl Origin {
    /// An error that starts with the file and the line, if there are any.
    pub fn error(&self, what: impl Display) -> Error {
        match self {
            Self::File { path, line } => Error::new(format!("{}:{line}: {what}", path.display())),
            Self::Flag | Self::Variable => Error::new(what),
        }
    }

    /// A setting's name as it is written here.
    pub fn spell(&self, name: &str) -> String {
        match self {
            Self::Flag => format!("--{name}"),
            Self::Variable => variable(name),
            Self::File { .. } => name.to_owned(),
        }
    }

    /// What a relative path written here is relative to; empty for the working directory.
    pub fn directory(&self) -> &Path {
        match self {
            Self::File { path, .. } => path.parent().unwrap_or(path),
            Self::Flag | Self::Variable => Path::new(""),
        }
    }
}

/// The environment variable of the setting called `name`.
pub(super) fn variable(name: &str) -> String {
    format!("POOLED_STATIC_{}", name.to_ascii_uppercase().replace('-', "_"))
}

/// One value, not yet understood.
#[derive(Clone, Debug)]
pub(super) struct Value {
    /// Without surrounding white space.
    pub text: String,
    /// As given, for a path, which need not be UTF-8.
    pub exact: OsString,
    pub origin: Origin,
}

impl Value {
    pub fn new(exact: impl Into<OsString>, origin: Origin) -> Self {
        let exact = exact.into();
        Self { text: exact.to_string_lossy().trim().to_owned(), exact, origin }
    }

    /// Whether this is `word`, in any letter case.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    /// Parses this as a value of the key called `name`.
    pub fn parse<T>(&self, name: &str, parse: impl Fn(&Self) -> Parsed<T>) -> Result<T, Error> {
        parse(self).map_err(|hint| {
            let what = format!("invalid value {:?} for {}", self.text, self.origin.spell(name));
            self.origin.error(what).hint(hint)
        })
    }

    fn split_at_commas(&self) -> Vec<Self> {
        if !self.text.is_empty() && !self.text.contains(',') {
            return vec![self.clone()];
        }
        let parts = self.text.split(',').map(str::trim).filter(|part| !part.is_empty());
        parts.map(|part| Self::new(part, self.origin.clone())).collect()
    }
}

/// How many values a key takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arity {
    One,
    /// One, which the flag alone sets to `on`.
    Switch,
    /// Any number, each of which may contain commas.
    Many,
    /// Any number; commas separate them too.
    List,
}

impl Arity {
    pub fn repeats(self) -> bool {
        matches!(self, Self::Many | Self::List)
    }
}

/// A name, and how to understand what is written under it.
pub(super) struct Key<T> {
    pub name: &'static str,
    pub arity: Arity,
    pub default: Option<&'static str>,
    pub parse: fn(&Value) -> Parsed<T>,
}

impl<T> Key<T> {
    /// A key with one value and no default.
    pub const fn new(name: &'static str, parse: fn(&Value) -> Parsed<T>) -> Self {
        Self { name, arity: Arity::One, default: None, parse }
    }

    fn parse_default(&self) -> Result<Option<T>, Error> {
        let value = self.default.map(|text| Value::new(text, Origin::default()));
        value.map(|value| value.parse(self.name, self.parse)).transpose()
    }
}

/// What stands under a name. A lone value or table is a list of one.
#[derive(Clone, Debug)]
pub(super) enum Content {
    Values(Vec<Value>),
    Tables(Vec<Table>),
}

/// A name and what stands under it.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub name: String,
    pub origin: Origin,
    pub content: Content,
}

impl Entry {
    /// The entry's only value.
    pub fn value(&self) -> Result<&Value, Error> {
        match self.values()? {
            [value] => Ok(value),
            _ => Err(self.misshapen("takes one value", "write it without the square brackets")),
        }
    }

    fn values(&self) -> Result<&[Value], Error> {
        match &self.content {
            Content::Values(values) => Ok(values),
            Content::Tables(_) => {
                Err(self.misshapen("is not a table", format!("write {} = \"...\"", self.name)))
            }
        }
    }

    fn parse<T>(&self, key: &Key<T>) -> Result<Vec<T>, Error> {
        let values = match key.arity {
            Arity::One | Arity::Switch => vec![self.value()?.clone()],
            Arity::Many => self.values()?.to_vec(),
            Arity::List => self.values()?.iter().flat_map(Value::split_at_commas).collect(),
        };
        values.iter().map(|value| value.parse(key.name, key.parse)).collect()
    }

    fn misshapen(&self, what: &str, hint: impl Display) -> Error {
        self.origin.error(format!("{} {what}", self.name)).hint(hint)
    }
}

/// The flags, the variables, or one table of the file, in the order written.
#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    pub origin: Origin,
    pub entries: Vec<Entry>,
}

impl Table {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    /// The tables under `name`.
    pub fn tables(&self, name: &str) -> Result<&[Table], Error> {
        let Some(entry) = self.entry(name) else { return Ok(&[]) };
        match &entry.content {
            Content::Tables(tables) => Ok(tables),
            Content::Values(values) if values.is_empty() => Ok(&[]),
            Content::Values(_) => {
                Err(entry
                    .misshapen("must be a table", format!("write {name} = {{ key = \"value\" }}")))
            }
        }
    }

    /// The entries of the table under `name`, whose keys are the user's to choose.
    pub fn map(&self, name: &str) -> Result<impl Iterator<Item = &Entry>, Error> {
        Ok(self.tables(name)?.iter().flat_map(|table| &table.entries))
    }

    /// This table alone, to look values up in.
    pub fn alone(&self) -> Layers<'_> {
        Layers(vec![self])
    }
}

/// Tables of which each overrides those before it.
pub(super) struct Layers<'a>(pub Vec<&'a Table>);

impl<'a> Layers<'a> {
    /// These layers, overridden by `table`.
    pub fn under(&self, table: &'a Table) -> Self {
        Self(self.0.iter().copied().chain([table]).collect())
    }

    /// The values of each layer that sets `key`, weakest first.
    pub fn each<T>(&self, key: &Key<T>) -> Result<Vec<Vec<T>>, Error> {
        self.0.iter().filter_map(|table| table.entry(key.name)).map(|e| e.parse(key)).collect()
    }

    /// The values of the strongest layer that sets `key`, or else its default.
    pub fn list<T>(&self, key: &Key<T>) -> Result<Vec<T>, Error> {
        match self.each(key)?.pop() {
            Some(values) => Ok(values),
            None => Ok(Vec::from_iter(key.parse_default()?)),
        }
    }

    /// The value of a key that need not be set.
    pub fn optional<T>(&self, key: &Key<T>) -> Result<Option<T>, Error> {
        Ok(self.list(key)?.pop())
    }

    /// The value of a key that is set or has a default.
    pub fn get<T>(&self, key: &Key<T>) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| {
            let hint = format!("add a line such as {} = \"...\"", key.name);
            self.origin(key).error(format!("this table has no {}", key.name)).hint(hint)
        })
    }

    /// Whether any layer sets `key`.
    pub fn sets<T>(&self, key: &Key<T>) -> bool {
        self.0.iter().any(|table| table.entry(key.name).is_some())
    }

    /// Where `key` was set, or else where the strongest layer starts.
    pub fn origin<T>(&self, key: &Key<T>) -> Origin {
        let set = self.0.iter().rev().find_map(|table| Some(&table.entry(key.name)?.origin));
        set.or(self.0.last().map(|table| &table.origin)).cloned().unwrap_or_default()
    }

    /// An error that starts with where and how `key` was written, and goes on with `what`.
    pub fn error<T>(&self, key: &Key<T>, what: impl Display) -> Error {
        let origin = self.origin(key);
        origin.error(format!("{} {what}", origin.spell(key.name)))
    }
}
