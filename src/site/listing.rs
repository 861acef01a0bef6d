//! Directory listings, as a page or as JSON.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use askama::Template;
use smallvec::SmallVec;

use crate::cache::key::{Column, View};
use crate::clock::Date;
use crate::http::request::Request;
use crate::http::target;

const COLUMNS: [(Column, &str, &str); 3] = [
    (Column::Name, "name", "Name"),
    (Column::Size, "size", "Size"),
    (Column::Date, "date", "Modified (UTC)"),
];

pub fn view(request: &Request<'_>) -> View {
    let sort = COLUMNS.iter().find(|(_, name, _)| parameter(request, "sort=") == Some(name));
    View {
        json: request.weight_of("application/json") > request.weight_of("text/html"),
        sort: sort.map_or(Column::Name, |&(column, ..)| column),
        descending: parameter(request, "order=") == Some("desc"),
    }
}

pub fn wants_archive(request: &Request<'_>) -> bool {
    parameter(request, "download=") == Some("zip")
}

fn parameter<'a>(request: &Request<'a>, start: &str) -> Option<&'a str> {
    target::split_query(request.target)
        .1
        .split(['?', '&'])
        .find_map(|pair| pair.strip_prefix(start))
}

pub fn media_type(view: View) -> &'static str {
    if view.json { "application/json" } else { "text/html" }
}

/// `path` is the directory's, below the site's base path.
pub fn render(view: View, path: &[u8], mut items: Vec<Item>) -> Vec<u8> {
    items.sort_unstable_by(|a, b| {
        b.is_directory().cmp(&a.is_directory()).then_with(|| compare(view, a, b))
    });
    // All at once, since growing by doubling could take twice what was reserved.
    let mut page = Vec::with_capacity(
        items.iter().map(|it| it.rendered_size(view)).sum::<usize>() + (8 << 10) + 4 * path.len(),
    );
    match view.json {
        true => serde_json::to_writer(&mut page, &items).expect("items are plain data"),
        false => Page::new(view, path, &items).write_into(&mut page).expect("a Vec takes it all"),
    }
    page.shrink_to_fit();
    page
}

fn compare(view: View, a: &Item, b: &Item) -> Ordering {
    let by_column = match view.sort {
        Column::Name => Ordering::Equal,
        Column::Size => a.size.cmp(&b.size),
        Column::Date => a.modified.cmp(&b.modified),
    };
    let ascending = by_column.then_with(|| compare_names(&a.name, &b.name));
    if view.descending { ascending.reverse() } else { ascending }
}

/// Natural order: `f2` is before `f10`. Letter case and leading zeros only break a tie.
pub fn compare_names(a: &[u8], b: &[u8]) -> Ordering {
    fn units(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|unit| {
            if !unit[0].is_ascii_digit() {
                return (unit[0].to_ascii_lowercase(), 0, &unit[..0]);
            }
            let number = &unit[unit.iter().take_while(|&&digit| digit == b'0').count()..];
            (b'0', number.len(), number)
        })
    }
    // Names often begin alike, and that part needs no splitting.
    let common = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let start = a[..common].iter().rposition(|it| !it.is_ascii_digit()).map_or(0, |at| at + 1);
    units(&a[start..]).cmp(units(&b[start..])).then_with(|| a.cmp(b))
}

pub struct Item {
    pub name: SmallVec<[u8; 24]>,
    /// `None` for a directory.
    pub size: Option<u64>,
    /// Seconds since 1970.
    pub modified: u64,
}

impl Item {
    /// The most that it takes on a page. Its name stands twice, and an escape has up to six bytes.
    pub fn rendered_size(&self, view: View) -> usize {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte);
        let markup = if view.json { 104 } else { 68 };
        markup + self.name.iter().map(|byte| if is_plain(byte) { 2 } else { 9 }).sum::<usize>()
    }

    pub fn is_directory(&self) -> bool {
        self.size.is_none()
    }

    fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    fn slash(&self) -> &'static str {
        if self.is_directory() { "/" } else { "" }
    }

    /// Needs no further escaping. Its colons are encoded, so that `my:file` is not read as a scheme.
    fn url(&self) -> impl Display {
        fmt::from_fn(|out| write!(out, "{}{}", target::encode(&self.name), self.slash()))
    }

    fn timestamp(&self) -> String {
        humantime::format_rfc3339_seconds(Date::at(self.modified).system_time()).to_string()
    }

    fn short_time(&self) -> impl Display {
        let timestamp = self.timestamp();
        fmt::from_fn(move |out| write!(out, "{} {}", &timestamp[..10], &timestamp[11..16]))
    }

    /// Two cells, so that the numbers line up and so do the units.
    fn short_size(&self) -> impl Display {
        fmt::from_fn(|out| {
            let Some(size) = self.size else { return out.write_str("<td>") };
            match bytesize::ByteSize(size).display().iec().to_string().split_once(' ') {
                Some((number, unit)) => write!(out, "{number}<td>{unit}"),
                None => Err(fmt::Error),
            }
        })
    }
}

impl serde::Serialize for Item {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut object = serializer.serialize_struct("Item", 5)?;
        object.serialize_field("name", &self.text())?;
        object.serialize_field("url", &format_args!("./{}", self.url()))?;
        object.serialize_field("type", if self.is_directory() { "directory" } else { "file" })?;
        object.serialize_field("size", &self.size.unwrap_or(0))?;
        object.serialize_field("modified", &self.timestamp())?;
        object.end()
    }
}

#[derive(Template)]
#[template(path = "listing.html", config = "src/site/askama.toml")]
struct Page<'a> {
    title: String,
    /// Each ancestor's relative link and name, from the root down.
    crumbs: Vec<(String, String)>,
    name: String,
    headings: [Heading; 3],
    items: &'a [Item],
}

struct Heading {
    label: &'static str,
    column: &'static str,
    next_order: &'static str,
    aria_sort: &'static str,
}

impl<'a> Page<'a> {
    fn new(view: View, path: &[u8], items: &'a [Item]) -> Self {
        let title = String::from_utf8_lossy(path).into_owned();
        let mut names: Vec<_> = title.split_inclusive('/').map(str::to_owned).collect();
        let name = names.pop().unwrap_or_default();
        let crumbs =
            (1..=names.len()).rev().map(|levels| "../".repeat(levels)).zip(names).collect();
        let headings = COLUMNS.map(|(sort, column, label)| {
            let (aria_sort, next_order) = match (sort == view.sort, view.descending) {
                (true, false) => ("ascending", "desc"),
                (true, true) => ("descending", "asc"),
                (false, _) => ("none", "asc"),
            };
            Heading { label, column, next_order, aria_sort }
        });
        Self { title, crumbs, name, headings, items }
    }
}
