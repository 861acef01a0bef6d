//! Property tests with a fixed seed. Inputs are strung together from the pieces that matter to each parser.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::clock::Date;

fn strung(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

const PATH: &[&str] =
    &["/", "/", "/", ".", "..", "%2e", "%2E", "%2f", "%5c", "\\", "a", "é", "%25", "%00", "%", "?"];
const RULE_PATH: &[&str] = &["/", "a", "*", ":x", "%5c", "%0d%0a"];
const RULE_REST: &[&str] = &[
    "/",
    "/",
    ":x",
    ":splat",
    "q=:x ",
    "https://a.test",
    " 200",
    " 404!",
    " Role=a",
    "\nA: b",
    "\nBasic-Auth: a:b",
];
const FIELD: &[&str] =
    &["\"abc\"", "\"ab", "c\"", "W/", "*", ",", " ", "gzip", "br", ";q=0", ";q=.5", "identity"];
const REQUEST_LINES: &[&str] = &[
    "GET /a HTTP/1.1\r\nHost: x\r\n",
    "HEAD /b?c HTTP/1.1\nHost: [::1]:80\n",
    "\r\nGET http://y HTTP/1.1\r\nHost: x\r\n",
    "GET / HTTP/1.0\r\nConnection: keep-alive\r\n",
];
const FIELD_LINES: &[&str] =
    &["Range: bytes=0-1\r\n", "A: b\n", "A: b\r\n", "Content-Length: 0\r\n"];
const LAST_WORDS: &[&str] = &[
    "",
    "GET / HTTP/1.1\r\n",
    "Host: x\r\n",
    "Content-Length: 1\r\n",
    "\r\n",
    "\r",
    " ",
    "PRI * HTTP/2.0",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_rule_lets_a_request_choose_the_host(
        path in strung(RULE_PATH, 4),
        from in strung(RULE_PATH, 4),
        rest in strung(RULE_REST, 6),
    ) {
        rules_stay_inert(&format!("/{path}?q=/other.test\n/{from} {rest}"));
    }

    #[test]
    fn no_target_leaves_the_root(path in strung(PATH, 12)) {
        target_stays_inside(&format!("/{path}"));
    }

    #[test]
    fn ranges_select_exactly_the_bytes_that_they_name(
        specs in vec((option::of(0..14u64), option::of(0..14u64)), 1..4),
        length in 1..12u64,
    ) {
        let number = |number: Option<u64>| number.map_or(String::new(), |it| it.to_string());
        let members: Vec<_> = specs.iter().map(|&(first, last)| format!("{}-{}", number(first), number(last))).collect();
        let field = format!("bytes={}", members.join(", "));
        ranges_fit(field.as_bytes(), length);

        let names = |spec, position: u64| match spec {
            (None, Some(suffix)) => position + suffix >= length,
            (first, last) => first <= Some(position) && last.is_none_or(|last| position <= last),
        };
        let named: Vec<_> = specs.iter().flat_map(|&spec| (0..length).filter(move |&at| names(spec, at))).collect();
        let is_malformed = specs.iter().any(|&(first, last)| (first, last) == (None, None) || last.is_some() && first > last);
        let selected = match range::select(field.as_bytes(), length) {
            Selection::Whole => None,
            Selection::Unsatisfiable => Some(Vec::new()),
            Selection::One(range) => Some(range.collect()),
            Selection::Many(ranges) => Some(ranges.into_iter().flatten().collect()),
        };
        prop_assert_eq!(selected, (!is_malformed && named.len() as u64 <= length).then_some(named));
    }

    #[test]
    fn preconditions_are_weighed_in_the_order_of_the_standard(
        [if_match, if_none_match] in [option::of(select(&["*", "\"x\", \"abc\"", "W/\"abc\"", "\"x\""][..])), option::of(select(&["*", "\"x\", \"abc\"", "W/\"abc\"", "\"x\""][..]))],
        [unmodified_since, modified_since] in [option::of(99..102u64), option::of(99..102u64)],
    ) {
        let [first_date, second_date] = [unmodified_since, modified_since].map(|it| it.map(|it| Date::at(it).text));
        let fields = [
            ("If-Match", if_match.map(str::as_bytes)),
            ("If-None-Match", if_none_match.map(str::as_bytes)),
            ("If-Unmodified-Since", first_date.as_ref().map(|it| &it[..])),
            ("If-Modified-Since", second_date.as_ref().map(|it| &it[..])),
        ];
        let fields: Vec<_> = fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let expected = match (if_match, unmodified_since, if_none_match, modified_since) {
            (Some("\"x\"" | "W/\"abc\""), ..) | (None, Some(99), ..) => Verdict::PreconditionFailed,
            (.., Some("\"x\""), _) | (.., None, None | Some(99 | 101)) => Verdict::Proceed,
            _ => Verdict::NotModified,
        };
        let validators = Validators { etag: "\"abc\"", modified: Some(100) };
        prop_assert_eq!(with_fields(&fields, |request| validators.evaluate(request)), expected);
    }

    #[test]
    fn fields_mean_only_what_they_say(value in strung(FIELD, 8)) {
        fields_are_read_strictly(value.as_bytes());
    }

    #[test]
    fn any_way_of_splitting_the_input_gives_the_same_messages(
        heads in vec((select(REQUEST_LINES), strung(FIELD_LINES, 3)), 0..4),
        last_words in strung(LAST_WORDS, 6),
        sizes in vec(1..40u8, 1..6),
    ) {
        let mut input: String = heads.iter().map(|(line, fields)| format!("{line}{fields}\r\n")).collect();
        prop_assert_eq!(transcript([input.as_bytes()].into_iter(), &[Then::Continue]).len(), heads.len());
        input += &last_words;
        splitting_changes_nothing(input.as_bytes(), &sizes);
    }
}

#[test]
fn oversized_heads_are_refused_alike_however_they_arrive() {
    for length in [8 << 10, 32 << 10, 40 << 10] {
        let long = "a".repeat(length);
        for head in [
            format!("GET /{long} HTTP/1.1\r\nHost: x\r\n\r\n"),
            format!("GET / HTTP/1.1\r\nHost: x\r\nA: {long}\r\n\r\n"),
        ] {
            splitting_changes_nothing(head.as_bytes(), &[1, 255]);
        }
    }
}
