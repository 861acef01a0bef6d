//! The priority that a client gives a response (RFC 9218), in a `priority` field or a PRIORITY_UPDATE frame.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priority {
    /// From 0, which is sent first, to [`Self::LOWEST_URGENCY`] (§4.1).
    pub urgency: u8,
    /// Whether the client can use a part of the response, so that it may take turns with others (§4.2).
    pub is_incremental: bool,
}

impl Priority {
    pub const LOWEST_URGENCY: u8 = 7;
    /// What a signal means by the parameters that it leaves out (§4).
    pub const DEFAULT: Self = Self { urgency: 3, is_incremental: false };
    /// Requests with no signal take turns, since a proxy may be mixing those of many users (§10, §13.1).
    pub const UNSIGNALLED: Self = Self { is_incremental: true, ..Self::DEFAULT };

    /// `None` if the value is no dictionary (RFC 8941 §4.2.2), and so is to be ignored.
    pub fn parse(value: &[u8]) -> Option<Self> {
        Self::DEFAULT.amended_by(value)
    }

    /// Reads a further line of the same field.
    pub fn amended_by(mut self, value: &[u8]) -> Option<Self> {
        let mut rest = value.trim_ascii();
        while !rest.is_empty() {
            let key = key(&mut rest)?;
            let item = if skip(&mut rest, b'=') { member(&mut rest)? } else { Item::Boolean(true) };
            parameters(&mut rest)?;
            // The last of a key's values counts, and one of the wrong type or range is as good as none (§4).
            match (key, item) {
                (b"u", Item::Integer(urgency))
                    if (0..=Self::LOWEST_URGENCY.into()).contains(&urgency) =>
                {
                    self.urgency = urgency as u8
                }
                (b"u", _) => self.urgency = Self::DEFAULT.urgency,
                (b"i", item) => self.is_incremental = item == Item::Boolean(true),
                _ => {}
            }
            if !rest.is_empty() {
                rest = rest.trim_ascii_start().strip_prefix(b",")?.trim_ascii_start();
                rest.first()?;
            }
        }
        Some(self)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Integer(i64),
    Boolean(bool),
    Other,
}

/// RFC 8941 §4.2.3.3.
fn key<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let key = take_while(
        rest,
        |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.' | b'*'),
    );
    matches!(key.first()?, b'a'..=b'z' | b'*').then_some(key)
}

/// An item or an inner list, without its parameters (RFC 8941 §4.2.1.1).
fn member(rest: &mut &[u8]) -> Option<Item> {
    if !skip(rest, b'(') {
        return bare_item(rest);
    }
    loop {
        take_while(rest, |byte| byte == b' ');
        if skip(rest, b')') {
            return Some(Item::Other);
        }
        bare_item(rest)?;
        parameters(rest)?;
        rest.first().filter(|byte| matches!(byte, b' ' | b')'))?;
    }
}

/// RFC 8941 §4.2.3.2.
fn parameters(rest: &mut &[u8]) -> Option<()> {
    while skip(rest, b';') {
        take_while(rest, |byte| byte == b' ');
        key(rest)?;
        if skip(rest, b'=') {
            bare_item(rest)?;
        }
    }
    Some(())
}

/// RFC 8941 §4.2.3.1. Of the types that no priority parameter has, this only finds the end.
fn bare_item(rest: &mut &[u8]) -> Option<Item> {
    if skip(rest, b'"') {
        while !skip(rest, b'"') {
            skip(rest, b'\\');
            rest.split_off_first()?;
        }
        return Some(Item::Other);
    }
    match take_while(rest, |byte| byte.is_ascii_graphic() && !b",;()\"".contains(&byte)) {
        b"?0" => Some(Item::Boolean(false)),
        b"?1" => Some(Item::Boolean(true)),
        &[digit @ b'0'..=b'9'] => Some(Item::Integer((digit - b'0').into())),
        number @ [b'-' | b'0'..=b'9', ..] => {
            let number = str::from_utf8(number).ok()?;
            number.parse().map(Item::Integer).or(number.parse::<f64>().map(|_| Item::Other)).ok()
        }
        [b'a'..=b'z' | b'A'..=b'Z' | b'*', ..] | [b':', .., b':'] => Some(Item::Other),
        _ => None,
    }
}

fn skip(rest: &mut &[u8], byte: u8) -> bool {
    rest.strip_prefix(&[byte]).map(|after| *rest = after).is_some()
}

fn take_while<'a>(rest: &mut &'a [u8], accepts: impl Fn(u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|&&byte| accepts(byte)).count());
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(value: &str) -> Option<(u8, bool)> {
        Priority::parse(value.as_bytes()).map(|it| (it.urgency, it.is_incremental))
    }

    #[test]
    fn parameters_that_are_left_out_have_their_defaults() {
        assert_eq!(parsed(""), Some((3, false)));
        assert_eq!(parsed("u=0"), Some((0, false)));
        assert_eq!(parsed("i"), Some((3, true)));
        assert_eq!(parsed("u=7, i"), Some((7, true)));
        assert_eq!(parsed("i=?1,u=05"), Some((5, true)));
        assert_eq!(parsed("u=1, i, u=2, i=?0"), Some((2, false)));
    }

    #[test]
    fn unknown_members_and_unfit_values_are_ignored() {
        for value in ["u=8, i", "u=-1, i", "u=1.0, i", "u, i", "u=a, i", "u=(1), i", "u=1, u=9, i"]
        {
            assert_eq!(parsed(value), Some((3, true)), "{value}");
        }
        for value in ["u=1, i=1", r#"u=1, x="\", u=2, i""#, "x=(a;b=1 :YQ==:);u=2, u=1;i"] {
            assert_eq!(parsed(value), Some((1, false)), "{value}");
        }
    }

    #[test]
    fn value_that_is_no_dictionary_is_no_signal() {
        for value in ["u=", "u=1,", ",i", "U=1", "u=1 i", "u = 1", "i=?2", "x=\"a", "x=(a", "u=1x"]
        {
            assert_eq!(parsed(value), None, "{value}");
        }
    }
}
