//! The syntax that header fields share: lists and numbers to read, lines to write.

/// The non-empty members of a comma-separated list (RFC 9110 §5.6.1).
pub fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

pub fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

pub fn strip_prefix_ignoring_case<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

/// One or more digits and nothing else. Saturates, since a huge position is valid and merely out of range.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let append = |number: u64, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| number.saturating_mul(10).saturating_add(u64::from(digit - b'0')))
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// A list member's name and its weight in thousandths (RFC 9110 §12.4.2). A malformed weight is zero.
pub fn weighted(member: &[u8]) -> (&[u8], u16) {
    let Some((name, parameters)) = split_once(member, b';') else { return (member, 1000) };
    let mut parameters = parameters.split(|&byte| byte == b';');
    let weight =
        parameters.find_map(|parameter| strip_prefix_ignoring_case(parameter.trim_ascii(), "q="));
    let parse = |weight| str::from_utf8(weight).ok()?.parse::<f32>().ok();
    let weight = weight.map_or(1.0, |weight| parse(weight).unwrap_or(0.0));
    (name.trim_ascii(), (weight.clamp(0.0, 1.0) * 1000.0).round() as u16)
}

/// Response fields as HTTP/1.1 writes them: `Name: value` and CRLF, again and again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// The value must hold no line break. Parsers and the configuration refuse those; paths are percent-encoded.
    #[inline]
    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) -> &mut Self {
        let value = value.as_ref();
        debug_assert!(!value.contains(&b'\r') && !value.contains(&b'\n'));
        self.0.reserve(name.len() + value.len() + 4);
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b": ");
        self.0.extend_from_slice(value);
        self.0.extend_from_slice(b"\r\n");
        self
    }

    pub fn add_number(&mut self, name: &str, value: u64) -> &mut Self {
        self.add(name, itoa::Buffer::new().format(value))
    }

    /// Appends whole lines taken from other `Lines`.
    pub fn extend(&mut self, lines: &[u8]) -> &mut Self {
        self.0.extend_from_slice(lines);
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter()
            .find(|(ours, _)| ours.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let fields = self.0.split(|&byte| byte == b'\n').filter_map(|line| split_once(line, b':'));
        fields.map(|(name, value)| (name, value.trim_ascii()))
    }
}
