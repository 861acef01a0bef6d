//! Netlify's `_headers`: a line with a path, and below it a line for each header. No message repeats a value, which may
//! be a password.

use std::collections::BTreeMap;

use super::auth::Login;
use super::header_syntax::{self, Header};
use super::pattern::{Pattern, Syntax};
use super::table::{Origin, Parsed};
use crate::error::Error;
use crate::http::target;

#[derive(Default)]
pub(super) struct HeadersFile {
    /// Each pattern is in lower case.
    pub rules: Vec<(Pattern, Vec<Header>)>,
    /// Those for `/*`.
    pub for_every_path: Vec<Header>,
    /// By prefix.
    pub logins: BTreeMap<String, Login>,
    /// One for each line that is not followed as it is written.
    pub problems: Vec<Error>,
}

impl HeadersFile {
    pub fn parse<'a>(lines: impl Iterator<Item = (Origin, &'a str)>) -> Self {
        let (mut file, mut lines) = (Self::default(), lines.peekable());
        while let Some((origin, first)) = lines.peek().cloned() {
            // Headers before any path count as under an empty one, so that a password there guards everything.
            let path = lines.next_if(|_| is_path(first)).map_or("", |_| first);
            let path = without_comment(path);
            let mut headers = Vec::new();
            while let Some((origin, line)) = lines.next_if(|(_, line)| !is_path(line)) {
                let outcome = match line.split_at_checked("Basic-Auth".len()) {
                    Some((name, rest)) if name.eq_ignore_ascii_case("Basic-Auth") => {
                        file.guard(path, rest.trim_start().trim_start_matches(':'))
                    }
                    _ => add_header(&mut headers, line),
                };
                file.problems.extend(outcome.err().map(|problem| origin.error(problem)));
            }
            match Pattern::parse(&path.to_ascii_lowercase(), Syntax::Netlify) {
                Ok((pattern, _)) => {
                    file.for_every_path.extend(headers.iter().filter(|_| path == "/*").cloned());
                    file.rules.push((pattern, headers));
                }
                Err(cause) => file.problems.push(origin.error(format!("skipped: {cause}"))),
            }
        }
        file
    }

    /// `credentials` are words of the form `name:password`.
    fn guard(&mut self, path: &str, credentials: &str) -> Parsed<()> {
        let prefix = Pattern::lenient_prefix(path).to_ascii_lowercase();
        let pair = |word| {
            str::split_once(word, ':').filter(|(name, it)| !name.is_empty() && !it.is_empty())
        };
        let pairs = Vec::from_iter(without_comment(credentials).split_whitespace().map(pair));
        let login = Login::of_passwords(pairs.iter().flatten().copied());
        let is_repeated = self.logins.get(&prefix).is_some_and(|it| it.users != login.users);
        self.logins
            .entry(prefix.clone())
            .and_modify(|it| it.users.retain(|name, hash| login.users.get(name) == Some(hash)))
            .or_insert(login);
        let written = path.trim_end_matches('*').trim_end_matches('/');
        if is_repeated {
            Err(format!("{prefix}/ has Basic-Auth twice, so only users who are in both get in"))
        } else if pairs.is_empty() || pairs.contains(&None) {
            Err(format!("write each user as name:password; no others get into {prefix}/"))
        } else if written.contains(['*', ':']) || path.ends_with('*') && !path.ends_with("/*") {
            Err(format!("Basic-Auth guards whole directories, here all of {prefix}/"))
        } else {
            Ok(())
        }
    }
}

fn without_comment(text: &str) -> &str {
    let comment =
        text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
    text[..comment.map_or(text.len(), |(at, _)| at)].trim_end()
}

/// Netlify wants a slash first. A path that lacks one must still end the block above it.
fn is_path(line: &str) -> bool {
    let name = line.split([':', ' ', '\t']).next().unwrap_or_default();
    name.contains(['/', '*']) || target::split_absolute(line).is_some()
}

/// The values of one name are joined.
fn add_header(headers: &mut Vec<Header>, line: &str) -> Parsed<()> {
    let header = header_syntax::split(line).and_then(|(name, value)| match name {
        _ if name.eq_ignore_ascii_case("Alt-Svc") => Err("the server writes Alt-Svc itself".into()),
        _ => header_syntax::settable(&name, &value),
    });
    let (name, value) = header.map_err(|cause| format!("skipped: {cause}"))?;
    match headers.iter_mut().find(|(earlier, _)| earlier.eq_ignore_ascii_case(&name)) {
        Some((_, earlier)) => *earlier += &format!(", {value}"),
        None => headers.push((name, value)),
    }
    Ok(())
}
